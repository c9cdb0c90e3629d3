//! What an address's consumers need of the route: leases, handovers and signals.

use mirrornet_common::frame::SubscriptionState;

use super::*;

const QUESTION: Frame = Frame::BacklogQuery { histogram_end: None };
const OPENED: Frame = Frame::Subscription { inbox: None, state: SubscriptionState::Unknown };

#[test]
fn subscription_is_answered_after_the_stored_receipts_and_claims_nothing_about_others() {
    let mut bob = subscribed();
    let vote = round(0, 3);
    let settled = Frame::Settled(receipt(&vote.header, 0..2));
    announce(&mut bob, 1, "alice", &vote);
    announce_frame(&mut bob, 2, "bob", &settled);
    announce_frame(&mut bob, 3, "carol", &Frame::Settled(receipt(&vote.header, 2..3)));
    assert_eq!(frames(&mut bob)[1..], [settled]);
    assert_eq!(finish_scans(&mut bob), ["delete 3"]);
    assert_eq!(frames(&mut bob), [OPENED]);

    settle(&mut bob, &vote.header, 2..3);
    assert_eq!(deleted(&mut bob), [1, 2]);
}

#[test]
fn question_is_answered_only_once_the_receipts_before_it_have_taken_effect() {
    let mut bob = opened();
    announce(&mut bob, 1, "alice", &round(0, 1));
    announce(&mut bob, 2, "alice", &round(1, 2));
    finish_scans(&mut bob);
    frames(&mut bob);
    bob.handle_frame(NOW, Frame::Receipt(receipt(&round(0, 1).header, 0..2)));
    bob.handle_frame(NOW, Frame::Unsubscribe { inbox: None });
    bob.handle_frame(NOW, QUESTION);
    for step in
        [&["put.receipts.alice.bob"][..], &["put.mail.bob.bob", "delete.mail"], &["info.mail"]]
    {
        assert_eq!(bob.poll_frame(), None);
        let requests = asked(&mut bob, "");
        assert_eq!(Vec::from_iter(requests.iter().map(|(_, it)| &it.subject[8..])), step);
        for (id, _) in requests {
            assert_eq!(bob.poll_request(), None);
            answer(&mut bob, id, r#"{"seq":7,"state":{}}"#);
        }
    }
    assert!(matches!(frames(&mut bob)[..], [Frame::Backlog(_)]));
}

#[test]
fn question_gets_no_answer_but_from_a_leader_that_was_asked_after_it() {
    let mut bob = open("bob");
    bob.handle_frame(NOW, QUESTION);
    let (id, _) = asked(&mut bob, "info").remove(0);
    answer(&mut bob, id, r#"{"state":{},"cluster":{}}"#);
    (0..15).for_each(|_| bob.handle_echo(NOW));
    assert_eq!(bob.poll_frame(), None);

    let (id, _) = asked(&mut bob, "info").pop().unwrap();
    bob.handle_frame(NOW, QUESTION);
    assert_eq!(asked(&mut bob, "info"), []);
    answer(&mut bob, id, WORKING);
    assert_eq!((frames(&mut bob).len(), asked(&mut bob, "info").len()), (1, 1));
}

#[test]
fn receipt_of_a_consumer_that_stands_by_is_carried_out_by_the_one_that_reads() {
    let vote = round(0, 1);
    let mut standby = open("bob");
    standby.handle_frame(NOW, Frame::Receipt(receipt(&vote.header, 0..1)));
    let (_, stored) = asked(&mut standby, "put.mail.bob.bob").remove(0);

    let mut leader = opened();
    announce(&mut leader, 1, "alice", &vote);
    let message = NodeMessage { seq: Some(2), frame: stored.frame, ..NodeMessage::default() };
    leader.handle_announced(NOW, "mirror1.new.mail.bob.bob", message);
    assert_eq!(deleted(&mut leader), [1, 2]);
}

#[test]
fn signals_to_other_consumers_are_deleted_only_if_a_scan_finds_them_expired() {
    let mut bob = open("bob");
    let inbox = |id: u128| format!("consumer.{id:032x}").parse().ok();
    bob.handle_frame(NOW, Frame::Subscribe { inbox: inbox(1), consumer: 1 });
    assert!(matches!(bob.poll_frame(), Some(Frame::Subscription { .. })));
    let signal = altered(&round(0, 1), |it| {
        it.flags = Flags::VOLATILE;
        it.lane.sender = it.to.agent.clone();
        it.to.inbox = inbox(2);
    });
    (1..100).for_each(|seq| announce(&mut bob, seq, "bob", &signal));
    finish_scans(&mut bob);

    let later = Now { wall: NOW.wall + Duration::from_secs(400), ..at(400) };
    bob.sweep(later);
    assert_eq!(finish_scans(&mut bob), [""; 0]);
    assert_eq!(bob.cursors.of(StreamKind::Volatile).next(), 1);
    assert!(!bob.cursors.of(StreamKind::Mail).is_following());
}

fn opened() -> Session {
    let mut bob = subscribed();
    finish_scans(&mut bob);
    assert_eq!(frames(&mut bob), [OPENED]);
    bob
}

/// Answers that the streams have no more, and returns the deletions that were asked for meanwhile.
fn finish_scans(bob: &mut Session) -> Vec<String> {
    let mut deletions = Vec::new();
    while let Some((id, request)) = bob.poll_request() {
        match request.subject.starts_with("mirror1.get") {
            true => status(bob, id, 404),
            false => deletions.push(format!("delete {}", ApiAnswer::parse(&request.payload).seq)),
        }
    }
    deletions
}

fn announce_frame(bob: &mut Session, seq: u64, from: &str, frame: &Frame) {
    let frame = Some(layout::pack(frame));
    let message = NodeMessage { seq: Some(seq), frame, ..NodeMessage::default() };
    bob.handle_announced(NOW, &format!("mirror1.new.mail.bob.{from}"), message);
}
