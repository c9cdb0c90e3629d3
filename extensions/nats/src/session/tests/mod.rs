//! One session, against a cluster that is played by hand, and the golden vectors.

mod clocks;
mod consumers;
mod mail;
mod requests;
mod shares;

use std::time::Duration;

use bytes::Bytes;
use mirrornet_common::{
    Body, Header, HeaderFields, LaneId, LaneKey, NetworkId, PublicKey, Tick, Timestamp, Verdict,
    frame::Code,
};
use mirrornet_transport::Cause;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::certificate;

const NOW: Now = Now { wall: Timestamp(1_800_000_000_000), tick: Tick::ZERO };
/// A stream that has had 50 messages, at a node whose clock is [`NOW`].
const WORKING: &str = r#"{"state":{"last_seq":50},"ts":"2027-01-15T08:00:00Z"}"#;
const BODY: &[u8] = b"\0\0\0\x0c\x01\0\0\0\0\0\x05hello";

#[test]
fn round_is_deleted_only_when_each_of_its_messages_has_a_receipt() {
    let mut bob = subscribed();
    let vote = round(0, 3);
    announce(&mut bob, 1, "alice", &vote);
    assert_eq!(bob.poll_frame(), Some(Frame::Vote(Vote { body: Body::Stored, ..vote.clone() })));
    for (numbers, deletions) in [(0..1, 0), (2..3, 0), (1..2, 1)] {
        settle(&mut bob, &vote.header, numbers);
        assert_eq!(asked(&mut bob, "delete").len(), deletions);
    }
}

#[test]
fn round_is_deleted_when_its_last_message_is_covered_whatever_the_receipts() {
    for seed in 0..50 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut bob = subscribed();
        let vote = round(100, rng.random_range(1..300));
        announce(&mut bob, 1, "alice", &vote);
        let mut left = Vec::from_iter(vote.header.numbers());
        while !left.is_empty() {
            let start = rng.random_range(0..450);
            let numbers = start..start + rng.random_range(1..140);
            left.retain(|number| !numbers.contains(number));
            settle(&mut bob, &vote.header, numbers);
            assert_eq!(deleted(&mut bob).is_empty(), !left.is_empty(), "seed {seed}");
        }
    }
}

#[test]
fn round_that_is_seen_after_its_receipt_is_deleted_and_still_voted_on() {
    let mut bob = subscribed();
    let vote = round(0, 1);
    settle(&mut bob, &vote.header, 0..1);
    announce(&mut bob, 1, "alice", &vote);
    assert_eq!(asked(&mut bob, "delete").len(), 1);
    assert!(matches!(bob.poll_frame(), Some(Frame::Vote(_))));
    assert!(!bob.is_flushed());
}

#[test]
fn body_is_asked_for_again_when_a_replica_lags() {
    let mut bob = subscribed();
    let vote = round(0, 1);
    announce(&mut bob, 1, "alice", &vote);
    bob.poll_frame();
    asked(&mut bob, "get");
    bob.handle_frame(NOW, Frame::Fetch(vote.header.round()));
    let id = asked(&mut bob, "get")[0].0;
    status(&mut bob, id, 404);
    assert_eq!(asked(&mut bob, "get")[0].0, id);
    bob.handle_answer(NOW, id, stored(1, &vote));
    assert_eq!(bob.poll_frame(), Some(Frame::Vote(vote)));
}

#[test]
fn round_in_another_agents_name_gets_no_vote() {
    let mut bob = subscribed();
    announce(&mut bob, 1, "carol", &round(0, 1));
    assert_eq!((bob.poll_frame(), asked(&mut bob, "delete").len()), (None, 1));
}

#[test]
fn receipt_counts_only_from_the_agent_that_the_round_was_for() {
    let mut alice = open("alice");
    let receipt = Frame::Receipt(receipt(&round(0, 1).header, 0..1));
    for (from, heard) in [("carol", None), ("bob", Some(receipt.clone()))] {
        let frame = Some(layout::pack(&receipt));
        let message = NodeMessage { seq: Some(51), frame, ..NodeMessage::default() };
        alice.handle_announced(NOW, &format!("mirror1.new.receipts.alice.{from}"), message);
        assert_eq!(alice.poll_frame(), heard);
    }
}

#[test]
fn new_connection_reads_the_receipts_that_the_last_one_missed() {
    for (resume, from) in [(None, 51), (Some(40), 40), (Some(90), 1)] {
        let mut alice = open("alice");
        let mut resume_state = ResumeState::default();
        resume_state.next_receipt = resume;
        alice.resume(NOW, resume_state);
        let scans = asked(&mut alice, "get.receipts");
        assert_eq!(scans[0].1.payload, format!(r#"{{"seq":{from},"next_by_subj":">"}}"#));
    }
}

#[test]
fn lost_put_is_sent_again_and_at_last_refused() {
    let mut alice = open("alice");
    let vote = round(0, 1);
    alice.handle_frame(NOW, Frame::Put(vote.clone()));
    let mut puts = Vec::new();
    for _ in 0..15 {
        assert_eq!(alice.poll_frame(), None);
        puts.extend(asked(&mut alice, "put"));
        alice.handle_echo(NOW);
    }
    assert!(puts.len() == 5 && puts.iter().all(|put| *put == puts[0]));
    assert!(matches!(alice.poll_frame(), Some(Frame::Refused(_, why)) if why.code.is_temporary()));
}

#[test]
fn stored_round_is_put_again_only_after_a_long_outage() {
    for (seconds, puts) in [(100, 0), (130, 1)] {
        let mut first = open("alice");
        let mut second = open("alice");
        let put = Frame::Put(round(0, 1));
        first.handle_frame(NOW, put.clone());
        let id = asked(&mut first, "put")[0].0;
        answer(&mut first, id, r#"{"seq":7}"#);
        second.resume(at(seconds), first.into_resume_state());
        second.handle_frame(NOW, put);
        assert_eq!(asked(&mut second, "put").len(), puts);
        assert_eq!(matches!(second.poll_frame(), Some(Frame::Stored(_))), puts == 0);
    }
}

#[test]
fn only_an_answer_with_a_place_in_the_stream_means_stored() {
    let mut alice = open("alice");
    let vote = round(0, 1);
    alice.handle_frame(NOW, Frame::Put(vote.clone()));
    let id = asked(&mut alice, "put")[0].0;
    for (json, frame) in [
        ("nonsense", None),
        (r#"{"seq":0,"duplicate":true}"#, None),
        (r#"{"seq":7}"#, Some(Frame::Stored(vote.header.round()))),
        (r#"{"seq":7}"#, None),
    ] {
        answer(&mut alice, id, json);
        assert_eq!(alice.poll_frame(), frame);
    }
}

#[test]
fn node_that_is_silent_or_has_no_leader_is_left() {
    let mut bob = open("bob");
    assert!(bob.handle_timeout(at(9), bob.network.clone()).is_ok());
    assert_eq!(
        bob.handle_timeout(at(11), bob.network.clone()).unwrap_err().text,
        "stopped answering"
    );
    bob.handle_echo(at(19));
    assert!(bob.handle_timeout(at(19), bob.network.clone()).is_ok());
    assert!(
        bob.handle_timeout(at(21), bob.network.clone()).unwrap_err().text.contains("no leader")
    );
}

#[test]
fn pause_of_this_process_is_not_put_down_to_the_node() {
    let mut bob = open("bob");
    let later = at(25);
    bob.handle_echo(later);
    let outage = bob.handle_timeout(later, bob.network.clone()).unwrap_err();
    assert!(outage.cause == Cause::Lost && outage.text.contains("paused"), "{outage}");
}

#[test]
fn messages_and_certificates_are_the_manuals() {
    let manual = include_str!("../../../../../tests/vectors/nats.md");
    let block = |name: &str| -> String {
        let lines = manual.lines().skip_while(|line| *line != format!("```text {name}")).skip(1);
        let lines = lines.take_while(|line| *line != "```");
        lines.flat_map(|line| line.split('#').next()).flat_map(str::split_whitespace).collect()
    };
    assert_eq!(hex::encode(certificate::login(PublicKey([0xaa; 32]))), block("login"));
    let alice = "alice".parse().unwrap();
    let bob = "bob".parse().unwrap();
    let vote = layout::unpack_round(&block("nats-round"), &alice, &bob).unwrap();
    let receipt = layout::unpack_receipt(&block("nats-receipt"), &bob, &alice).unwrap();
    assert_eq!((&vote.body, receipt.numbers.clone()), (&Body::Stored, 7..9));

    let mut sender = open("alice");
    let mut receiver = open("bob");
    receiver.handle_frame(NOW, Frame::Subscribe { inbox: receipt.to.inbox.clone(), consumer: 1 });
    sender.handle_frame(NOW, Frame::Put(Vote::carrying(vote.header.fields().clone(), BODY.into())));
    receiver.handle_frame(NOW, Frame::Receipt(receipt));
    for (mut session, subject, name, payload) in [
        (sender, "mirror1.put.mail.bob.alice", "nats-round", BODY),
        (receiver, "mirror1.put.receipts.alice.bob", "nats-receipt", b""),
    ] {
        let (_, put) = asked(&mut session, "put").remove(0);
        assert_eq!((&*put.subject, &put.payload[..]), (subject, payload));
        assert_eq!(put.frame, Some(block(name)));
    }
    assert_eq!(StreamKind::Mail.stream(&"Eu.bob".parse().unwrap()), "mirror1_mail_Eu~bob");
}

fn at(seconds: u64) -> Now {
    Now { tick: Duration::from_secs(seconds), ..NOW }
}

fn new_session(name: &str) -> Session {
    let network = Network::numbered("example", 3, &["alice", "bob", "carol"]).unwrap();
    Session::new(NOW, name.parse().unwrap(), network.into())
}

/// A session whose streams have each had 50 messages.
fn open(name: &str) -> Session {
    let mut session = new_session(name);
    asked(&mut session, "info").into_iter().for_each(|(id, _)| answer(&mut session, id, WORKING));
    assert!(session.is_open());
    session
}

fn subscribed() -> Session {
    let mut bob = open("bob");
    bob.handle_frame(NOW, Frame::Subscribe { inbox: None, consumer: 1 });
    bob
}

/// Takes the session's requests, and returns those with this verb.
fn asked(session: &mut Session, verb: &str) -> Vec<(u64, Request)> {
    let requests = std::iter::from_fn(|| session.poll_request());
    requests.filter(|(_, it)| it.subject.starts_with(&format!("mirror1.{verb}"))).collect()
}

/// The numbers of the messages that the session asks to have deleted.
fn deleted(session: &mut Session) -> Vec<u64> {
    asked(session, "delete").iter().map(|(_, it)| ApiAnswer::parse(&it.payload).seq).collect()
}

fn frames(session: &mut Session) -> Vec<Frame> {
    std::iter::from_fn(|| session.poll_frame()).collect()
}

fn answer(session: &mut Session, id: u64, json: &'static str) {
    session.handle_answer(NOW, id, NodeMessage { payload: json.into(), ..NodeMessage::default() });
}

fn status(session: &mut Session, id: u64, status: u16) {
    session.handle_answer(NOW, id, NodeMessage { status: Some(status), ..NodeMessage::default() });
}

/// Gives a receipt, which the cluster stores.
fn settle(bob: &mut Session, header: &Header, numbers: std::ops::Range<u64>) {
    bob.handle_frame(NOW, Frame::Receipt(receipt(header, numbers)));
    let requests = std::iter::from_fn(|| bob.poll_request());
    let (id, _) = { requests }.find(|(_, it)| it.subject.contains("put.receipts")).unwrap();
    answer(bob, id, r#"{"seq":7}"#);
}

fn altered(vote: &Vote, change: impl FnOnce(&mut HeaderFields)) -> Vote {
    let mut fields = vote.header.fields().clone();
    change(&mut fields);
    Vote::carrying(fields, BODY.into())
}

fn announce(bob: &mut Session, seq: u64, from: &str, vote: &Vote) {
    let kind = if vote.header.flags.has(Flags::VOLATILE) { "volatile" } else { "mail" };
    let frame = Some(layout::pack_round(vote).0);
    let message = NodeMessage { seq: Some(seq), frame, ..NodeMessage::default() };
    bob.handle_announced(NOW, &format!("mirror1.new.{kind}.bob.{from}"), message);
}

/// A round from alice, as a node returns it from bob's stream.
fn stored(seq: u64, vote: &Vote) -> NodeMessage {
    let (frame, payload) = layout::pack_round(vote);
    let subject = Some("mirror1.put.mail.bob.alice".into());
    NodeMessage { subject, seq: Some(seq), frame: Some(frame), payload, status: None }
}

/// From alice to bob, with a minute to live.
fn round(first: u64, count: u32) -> Vote {
    let fields = HeaderFields {
        flags: Flags(0),
        suite: 0,
        key_id: 0,
        network: NetworkId::of("example"),
        lane: LaneKey { id: LaneId(1), sender: "alice".parse().unwrap() },
        to: "bob".parse().unwrap(),
        first,
        count,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: NOW.wall,
        expires_at: NOW.wall + Duration::from_secs(60),
        after: None,
        extensions: Vec::new(),
    };
    Vote::carrying(fields, BODY.into())
}

fn receipt(header: &Header, numbers: std::ops::Range<u64>) -> Receipt {
    Receipt::covering(&header.lane, &header.to, numbers, &Verdict::Accepted).next().unwrap()
}
