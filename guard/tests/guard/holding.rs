use std::{fs, path::Path, sync::Arc};

use mirrornet_common::{
    Arrival, Content, Flags, Network, OriginalMessage, Payload,
    labels::{Context, Tier},
    policy::{QuarantineRules, Rules},
};
use mirrornet_guard::{Decision, Incoming, Quarantine, QuarantineError, Requirements};
use serde_json::Value;
use tempfile::TempDir;

use crate::{arrival, arrival_with, guard, network, screen, shown};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/guard-v1");
const ID: &str = "alice:101112131415161718191a1b1c1d1e1f:7";

#[test]
fn a_message_held_by_the_first_release_still_opens() {
    let (held, payload) = Quarantine::open(FIXTURES).show(ID).unwrap();
    assert_eq!((held.to.to_string(), held.tier), ("bob/jobs".into(), Tier::Sandboxed));
    assert_eq!(shown(&held.findings), ["hold_up_to: sandboxed messages wait for approval"]);
    let sent = labelled().content().payload;
    assert_eq!((payload.kind(), payload.context()), (sent.kind(), sent.context()));
    assert_eq!((payload.sources(), &payload), (sent.sources(), &sent));
}

#[tokio::test]
async fn the_audit_log_is_written_as_the_first_release_wrote_it() {
    let dir = TempDir::new().unwrap();
    let guard = guard(dir.path(), Vec::new());
    screen(&guard, &approving(10, 1000), labelled()).await;
    guard.quarantine().release(ID).unwrap();
    guard.quarantine().discard(ID).unwrap();
    let records = |dir: &Path| -> Vec<Value> {
        let log = fs::read_to_string(dir.join("audit.jsonl")).unwrap();
        let timeless = |line| {
            let mut record: Value = serde_json::from_str(line).unwrap();
            humantime::parse_rfc3339(record["time"].take().as_str().unwrap()).unwrap();
            record
        };
        log.lines().map(timeless).collect()
    };
    assert_eq!(records(dir.path()), records(FIXTURES.as_ref()));
}

#[tokio::test]
async fn a_message_that_comes_again_is_never_held_or_delivered_twice() {
    let dir = TempDir::new().unwrap();
    assert!(matches!(
        screen(&guard(dir.path(), Vec::new()), &approving(10, 1000), labelled()).await,
        Decision::Held
    ));
    // Each time it is a new process, whose topology would let the message through.
    let is_known = async || {
        let guard = guard(dir.path(), Vec::new());
        let network = network(Rules::NONE);
        guard.prepare(network.clone()).await.unwrap();
        matches!(screen(&guard, &network, labelled()).await, Decision::AlreadyHeld)
    };
    let quarantine = Quarantine::open(dir.path());
    let id = labelled().id();
    assert!(is_known().await);
    quarantine.release(&id).unwrap();
    assert!(is_known().await);
    let guard = guard(dir.path(), Vec::new());
    let releases = guard.releases(labelled().to().clone());
    let file = releases.list().await.unwrap().remove(0);
    assert!(releases.take(file).await.unwrap().unwrap().was_held());
    assert!(releases.settle(&id).unwrap());
    assert!(is_known().await);
    assert_eq!(quarantine.list().unwrap(), []);
}

#[tokio::test]
async fn a_full_share_defers_its_own_sender_alone_until_there_is_room() {
    for network in [approving(2, 1 << 20), approving(100, 1500)] {
        let dir = TempDir::new().unwrap();
        let guard = guard(dir.path(), Vec::new());
        let send = async |from, n| screen(&guard, &network, arrival(from, n, vec![0; 500])).await;
        assert!(matches!(send("alice", 0).await, Decision::Held));
        assert!(matches!(send("alice", 1).await, Decision::Held));
        let mut third = Incoming::new(arrival("alice", 2, vec![0; 500]));
        let none = Requirements::default();
        assert!(matches!(guard.screen(&network, &none, &mut third).await, Decision::Defer(_)));
        assert!(matches!(send("carol", 0).await, Decision::Held));
        guard.quarantine().discard(arrival("alice", 0, "").id()).unwrap();
        assert!(matches!(guard.screen(&network, &none, &mut third).await, Decision::Held));
    }
}

#[tokio::test]
async fn a_strict_lanes_message_is_rejected_rather_than_held() {
    let dir = TempDir::new().unwrap();
    let strict = arrival_with("alice", 7, labelled().content(), Flags::STRICT);
    let outcome = screen(&guard(dir.path(), Vec::new()), &approving(10, 1000), strict).await;
    assert!(matches!(outcome, Decision::Reject(refusal) if refusal.reason.contains("strict")));
}

#[tokio::test]
async fn a_damaged_message_cannot_be_released_and_can_be_discarded() {
    let dir = TempDir::new().unwrap();
    let guard = guard(dir.path(), Vec::new());
    screen(&guard, &approving(10, 1000), labelled()).await;
    let path = dir.path().join("quarantine/held/alice").join(ID.replace(':', "@"));
    let mut file = fs::read(&path).unwrap();
    let in_payload = file.len() - 35;
    file[in_payload] ^= 1;
    fs::write(&path, file).unwrap();
    let quarantine = guard.quarantine();
    assert!(quarantine.release(ID).unwrap_err().to_string().contains("checksum"));
    quarantine.discard(ID).unwrap();
    for id in [ID, "", "../lock", "alice/..:1:1"] {
        assert!(matches!(quarantine.discard(id), Err(QuarantineError::NotHeld(_))), "{id}");
    }
}

#[tokio::test]
async fn a_retried_dead_letter_that_is_refused_is_never_rejected() {
    let dir = TempDir::new().unwrap();
    let first = labelled();
    let original = OriginalMessage {
        id: first.id(),
        inbox: first.to().inbox.clone(),
        sent_at: first.sent_at(),
        digest: first.first_digest(),
        attempts: 5,
        reason: "it failed".into(),
    };
    let content = Content { original: Some(original.into()), ..first.content() };
    let letter = arrival_with("bob", 0, content, Flags::default());
    let guard = guard(dir.path(), Vec::new());
    let network = network(Rules { min_tier: Tier::Internal, ..Rules::NONE });
    assert!(matches!(screen(&guard, &network, first).await, Decision::Reject(_)));
    assert!(matches!(screen(&guard, &network, letter).await, Decision::ReturnToDeadLetters(_)));
}

fn approving(max_messages: u64, max_bytes: u64) -> Arc<Network> {
    let hold_up_to = Some(Tier::Supervisor);
    let rules = QuarantineRules { hold_up_to, max_messages, max_bytes, ..Default::default() };
    network(Rules { quarantine: Some(rules), ..Rules::NONE })
}

fn labelled() -> Arrival {
    let payload = Payload::json(r#"{"text":"hello"}"#).unwrap();
    let payload = payload.with_kind("summary/2".parse().unwrap()).with_context(Context::of("chat"));
    arrival("alice", 7, payload.with_source("a page", Tier::Sandboxed))
}
