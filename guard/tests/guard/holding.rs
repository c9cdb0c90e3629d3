use std::{fs, path::Path, sync::Arc, time::SystemTime};

use mirrornet_common::{
    Flags, HeaderFields, Network, Payload,
    guard::{Arrival, Context, Finding, QuarantineRules, Rules, Tier},
};
use mirrornet_guard::{Outcome, Quarantine, QuarantineError};
use serde_json::Value;
use tempfile::TempDir;

use crate::{arrival, guard, network, screen};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/guard-v1");
const ID: &str = "alice:101112131415161718191a1b1c1d1e1f:7";

#[test]
fn a_message_held_by_the_first_release_still_opens() {
    let (held, payload) = Quarantine::open(FIXTURES).show(ID).unwrap();
    assert_eq!((held.to.to_string(), held.tier), ("bob/jobs".into(), Tier::Sandboxed));
    assert_eq!(held.findings, [Finding::new("hold_up_to", "sandboxed messages wait for approval")]);
    let sent = labelled().content.payload;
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
        Outcome::Held(_)
    ));
    // Each time it is a new process, whose topology would let the message through.
    let is_known = async || {
        let guard = guard(dir.path(), Vec::new());
        let network = network(Rules::NONE);
        guard.prepare(network.clone()).await.unwrap();
        matches!(screen(&guard, &network, labelled()).await, Outcome::Known)
    };
    let quarantine = Quarantine::open(dir.path());
    let id = labelled().id();
    assert!(is_known().await);
    quarantine.release(&id).unwrap();
    assert!(is_known().await);
    let guard = guard(dir.path(), Vec::new());
    let inbox = &labelled().header.to.clone();
    let path = guard.shelves().released(&id, inbox);
    assert!(guard.shelves().settle(&id, &path, SystemTime::now()).unwrap());
    assert!(is_known().await);
    assert_eq!(quarantine.list().unwrap(), []);
}

#[tokio::test]
async fn a_full_share_defers_its_own_sender_alone_until_there_is_room() {
    for network in [approving(2, 1 << 20), approving(100, 1500)] {
        let dir = TempDir::new().unwrap();
        let guard = guard(dir.path(), Vec::new());
        let send = async |from, n| screen(&guard, &network, arrival(from, n, vec![0; 500])).await;
        assert!(matches!(send("alice", 0).await, Outcome::Held(_)));
        assert!(matches!(send("alice", 1).await, Outcome::Held(_)));
        let Outcome::Deferred(entry, _) = send("alice", 2).await else { panic!("there is room") };
        assert!(matches!(send("carol", 0).await, Outcome::Held(_)));
        guard.quarantine().discard(arrival("alice", 0, "").id()).unwrap();
        assert!(matches!(guard.resume(&network, *entry).await, Outcome::Held(_)));
    }
}

#[tokio::test]
async fn a_strict_lanes_message_is_rejected_rather_than_held() {
    let dir = TempDir::new().unwrap();
    let mut strict = labelled();
    strict.header =
        HeaderFields { flags: Flags::STRICT, ..strict.header.fields().clone() }.encode();
    let outcome = screen(&guard(dir.path(), Vec::new()), &approving(10, 1000), strict).await;
    assert!(matches!(outcome, Outcome::Rejected(refusal) if refusal.reason.contains("strict")));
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
