//! Requests that the cluster loses, refuses or never answers.

use mirrornet_common::{Home, Homes};

use super::*;

const NO_LEADER: &str = r#"{"error":{"err_code":10008}}"#;

#[test]
fn new_connection_asks_after_each_stream_until_it_answers() {
    for (working, leaderless) in [("mail", "info.receipts"), ("receipts", "info.mail")] {
        let mut bob = opening(working);
        echo(&mut bob, 15);
        asked(&mut bob, "info");
        bob.handle_timeout(at(3), bob.network.clone()).unwrap();
        let (id, _) = asked(&mut bob, leaderless).remove(0);
        answer(&mut bob, id, WORKING);
        assert!(bob.is_open());
        bob.handle_timeout(at(9), bob.network.clone()).unwrap();
    }
}

#[test]
fn node_is_left_if_only_one_of_the_streams_answers() {
    for working in ["mail", "receipts"] {
        let mut bob = opening(working);
        assert!(bob.handle_timeout(at(5), bob.network.clone()).is_err());
    }
}

#[test]
fn round_is_deleted_only_once_the_cluster_has_stored_all_of_its_receipts() {
    let mut bob = subscribed();
    let vote = round(0, 2);
    announce(&mut bob, 1, "alice", &vote);
    bob.handle_frame(NOW, Frame::Receipt(receipt(&vote.header, 0..1)));
    let (id, _) = asked(&mut bob, "put").remove(0);
    settle(&mut bob, &vote.header, 1..2);
    status(&mut bob, id, 503);
    answer(&mut bob, id, NO_LEADER);
    assert!(deleted(&mut bob).is_empty());
    echo(&mut bob, 3);
    assert_eq!(asked(&mut bob, "put")[0].0, id);
    answer(&mut bob, id, r#"{"seq":8}"#);
    assert_eq!(deleted(&mut bob), [1]);
}

#[test]
fn round_is_deleted_when_its_receipt_is_given_up() {
    let mut bob = subscribed();
    let vote = round(0, 1);
    announce(&mut bob, 1, "alice", &vote);
    bob.handle_frame(NOW, Frame::Receipt(receipt(&vote.header, 0..1)));
    for _ in 0..15 {
        assert!(deleted(&mut bob).is_empty());
        bob.handle_echo(NOW);
    }
    assert_eq!(deleted(&mut bob), [1]);
}

#[test]
fn receipts_for_an_agent_with_no_streams_hold_up_no_other_for_long() {
    let mut bob = subscribed();
    let header = round(0, 1).header;
    for second in 0..40 {
        for _ in 0..600 {
            assert!(bob.has_room());
            bob.handle_frame(NOW, Frame::Receipt(receipt(&header, 0..1)));
        }
        if second >= 3 {
            put_is_stored_at_once(&mut bob, second);
        }
        asked(&mut bob, "put");
        bob.handle_echo(NOW);
    }
}

#[test]
fn large_rounds_for_an_agent_with_no_streams_hold_up_no_other_for_long() {
    let mut alice = open("alice");
    let body = Bytes::from(vec![0; 900_000]);
    let large = |first| Vote::carrying(round(first, 1).header.fields().clone(), body.clone());
    (0..16).for_each(|first| alice.handle_frame(NOW, Frame::Put(large(first))));
    asked(&mut alice, "put");
    echo(&mut alice, 3);
    put_is_stored_at_once(&mut alice, 100);

    // An election would be over by now. Only then are rounds refused, which frees the sender's
    // own window.
    echo(&mut alice, 11);
    assert_eq!(frames(&mut alice), []);
    echo(&mut alice, 4);
    assert_eq!(frames(&mut alice).len(), 16);
    (0..16).for_each(|first| alice.handle_frame(NOW, Frame::Put(large(first))));
    let probes = asked(&mut alice, "put");
    assert_eq!((probes.len(), frames(&mut alice).len()), (1, 15));

    answer(&mut alice, probes[0].0, r#"{"seq":1}"#);
    (1..4).for_each(|first| alice.handle_frame(NOW, Frame::Put(large(first))));
    assert_eq!(asked(&mut alice, "put").len(), 3);
}

#[test]
fn cluster_with_no_mailbox_for_an_agent_that_is_moving_says_it_is_not_its_home() {
    for (previous, code) in [(Some("s1"), Code::NOT_HOME), (None, Code::DISK)] {
        let mut alice = open("alice");
        let previous = previous.map(|set| set.parse().unwrap());
        let here = Home { set: "s2".parse().unwrap(), previous };
        let of = Arc::new([("bob".parse().unwrap(), here.clone())].into());
        Arc::make_mut(&mut alice.network).homes = Some(Homes { here, of });
        alice.handle_frame(NOW, Frame::Put(round(0, 1)));
        let (id, _) = asked(&mut alice, "put").remove(0);
        status(&mut alice, id, 503);
        assert!(matches!(alice.poll_frame(), Some(Frame::Refused(_, why)) if why.code == code));
    }
}

#[test]
fn put_is_refused_for_what_the_cluster_said() {
    let too_many = r#"{"error":{"code":429,"err_code":10167,"description":"too many requests"}}"#;
    for (status, payload, code, words) in [
        (Some(429), "", Code::RATE, "too many requests"),
        (None, too_many, Code::RATE, "too many requests"),
        (Some(408), "", Code::DISK, "the status 408"),
        (Some(503), "", Code::DISK, "has no mailbox"),
    ] {
        let mut alice = open("alice");
        alice.handle_frame(NOW, Frame::Put(round(0, 1)));
        let (id, _) = asked(&mut alice, "put").remove(0);
        let message = NodeMessage { status, payload: payload.into(), ..NodeMessage::default() };
        alice.handle_answer(NOW, id, message);
        let Some(Frame::Refused(_, why)) = alice.poll_frame() else { panic!("it was not refused") };
        assert!(why.code == code && code.is_temporary() && why.text.contains(words), "{why}");
    }
}

#[test]
fn receipt_is_sent_again_for_as_long_as_the_cluster_has_too_many_requests() {
    let mut bob = subscribed();
    let vote = round(0, 1);
    announce(&mut bob, 1, "alice", &vote);
    bob.handle_frame(NOW, Frame::Receipt(receipt(&vote.header, 0..1)));
    for _ in 0..40 {
        let (id, _) = asked(&mut bob, "put").remove(0);
        status(&mut bob, id, 429);
        assert!(deleted(&mut bob).is_empty());
        bob.handle_echo(NOW);
    }
    let (id, _) = asked(&mut bob, "put").remove(0);
    answer(&mut bob, id, r#"{"seq":8}"#);
    let (id, _) = asked(&mut bob, "delete").remove(0);
    answer(&mut bob, id, r#"{"error":{"code":429}}"#);
    bob.handle_echo(NOW);
    assert_eq!(deleted(&mut bob), [1]);
}

#[test]
fn node_with_too_many_requests_is_not_said_to_need_a_reload() {
    let mut bob = opening("mail");
    echo(&mut bob, 3);
    let (id, _) = asked(&mut bob, "info").remove(0);
    status(&mut bob, id, 429);
    let outage = bob.handle_timeout(at(5), bob.network.clone()).unwrap_err();
    assert!(outage.text.ends_with("too many requests"), "{outage}");
}

fn echo(session: &mut Session, times: usize) {
    (0..times).for_each(|_| session.handle_echo(NOW));
}

/// A new session of bob's, of whose streams only one has answered.
fn opening(working: &str) -> Session {
    let mut bob = new_session("bob");
    let (id, _) = asked(&mut bob, &format!("info.{working}")).remove(0);
    answer(&mut bob, id, WORKING);
    bob
}

/// Puts a round for carol, whose stream works.
fn put_is_stored_at_once(session: &mut Session, first: u64) {
    let me = session.me.clone();
    let vote = altered(&round(first, 1), |it| {
        it.lane.sender = me;
        it.to = "carol".parse().unwrap();
    });
    session.handle_frame(NOW, Frame::Put(vote.clone()));
    let (id, _) = asked(session, "put.mail.carol").pop().expect("no room in the window");
    answer(session, id, r#"{"seq":7}"#);
    assert_eq!(frames(session), [Frame::Stored(vote.header.round())]);
}
