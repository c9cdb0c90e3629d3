//! Requests on the lane that calls share: their deadlines, their order, and withdrawing them.

use std::time::Duration;

use mirrornet_common::{CallHeader, Content, Frame, LaneId, Payload, Vote};
use mirrornet_sender::{LaneOptions, LaneOptionsExt, SendError, Wait};
use mirrornet_world::*;

const LONG: Duration = Duration::from_secs(600);

#[test]
fn a_request_that_is_withdrawn_before_it_leaves_never_comes_and_the_rest_of_its_round_does() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let calls = w.lane_with("alice", "bob", shared(), None);
    let alone = ask(&mut w, calls, "alone", LONG);
    assert!(!withdraw(&mut w, calls, alone));
    let [first, second] = ["first", "second"].map(|text| ask(&mut w, calls, text, LONG));
    assert!(!withdraw(&mut w, calls, second));
    ask(&mut w, calls, "third", LONG);
    assert_eq!(w.texts(bob), ["first", "third"]);
    assert!(w[calls].report(first).delivered());
    assert!(w[calls].outcome(alone).is_none() && w[calls].outcome(second).is_none());
    assert_eq!(w.backlogs(), [0, 0, 0]);
}

#[test]
fn a_request_that_is_withdrawn_on_its_way_to_its_one_honest_carrier_holds_up_no_other() {
    for (liar, slow) in [(0, 1), (1, 2), (2, 0)] {
        let mut w = ManualWorld::new(3);
        let bob = w.inbox("bob");
        let calls = w.lane_with("alice", "bob", shared(), None);
        w.relays[liar].tamper = |frame| match frame {
            Frame::Vote(vote) => Some(Frame::Vote(vote.witnessed())),
            other => Some(other),
        };
        w.relays[slow].stalled = true;
        let first = ask(&mut w, calls, "first", LONG);
        w.run();
        assert!(withdraw(&mut w, calls, first));
        w.relays[slow].stalled = false;
        ask(&mut w, calls, "second", LONG);
        assert_eq!(w.texts(bob).last().unwrap(), "second");
        assert!(w[calls].outcome(first).is_none());
    }
}

#[test]
fn a_request_expires_at_its_own_deadline_and_the_rest_of_its_round_comes() {
    let mut w = ManualWorld::new(3);
    let calls = w.lane_with("alice", "bob", shared(), None);
    let hurried = ask(&mut w, calls, "hurried", SECOND);
    ask(&mut w, calls, "patient", LONG);
    w.pass(2 * SECOND);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["patient"]);
    assert!(matches!(w[calls].error(hurried), SendError::Expired));
}

#[test]
fn a_request_on_a_shared_lane_follows_the_plain_messages_sent_before_it() {
    let mut w = ManualWorld::new(3).stalled();
    let bob = w.inbox("bob");
    let plain = w.lane("alice", "bob");
    let calls = Lane { id: LaneId(1), ..plain };
    w[calls].sender.open_lane(calls.id, "bob".parse().unwrap(), shared(), None).unwrap();
    w.submit(plain, "plain");
    assert!(!w[calls].sender.catch_up(calls.id, plain.id), "it has no round to name yet");
    let plain_round = next_round(&mut w, plain);
    assert!(w[calls].sender.catch_up(calls.id, plain.id));
    for text in ["first", "second"] {
        ask(&mut w, calls, text, LONG);
        let round = next_round(&mut w, calls);
        (0..2).for_each(|relay| w.vote(relay, bob, &round));
    }
    assert!(w.texts(bob).is_empty());
    (0..2).for_each(|relay| w.vote(relay, bob, &plain_round));
    assert_eq!(w.texts(bob), ["plain", "first", "second"]);
}

#[test]
fn a_request_follows_plain_messages_though_an_earlier_one_waits_for_a_busy_server() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let plain = w.lane("alice", "bob");
    let calls = Lane { id: LaneId(1), ..plain };
    let options = shared().unhurried();
    w[calls].sender.open_lane(calls.id, "bob".parse().unwrap(), options, None).unwrap();
    ask(&mut w, calls, "earlier", LONG);
    for text in ["one", "two", "three"] {
        w.submit(plain, text);
        w.run();
    }
    assert!(w[calls].sender.catch_up(calls.id, plain.id));
    ask(&mut w, calls, "later", LONG);
    w.run();
    assert_eq!(w.texts(bob).last().unwrap(), "later");
}

#[test]
fn calls_that_are_expected_leave_together_and_one_that_never_comes_holds_them_only_briefly() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let calls = w.lane_with("alice", "bob", shared().unhurried(), None);
    ask(&mut w, calls, "alone", LONG);
    assert_eq!(w.texts(bob), ["alone"]);

    let now = w.now.tick;
    w[calls].sender.expect(now, 2);
    ask(&mut w, calls, "first", LONG);
    assert!(w.texts(bob).is_empty());
    ask(&mut w, calls, "second", LONG);
    assert_eq!(w.texts(bob), ["first", "second"]);

    w[calls].sender.expect(now, 2);
    ask(&mut w, calls, "left waiting", LONG);
    w.pass(Duration::from_millis(2));
    assert_eq!(w.texts(bob), ["left waiting"]);
}

#[test]
fn an_unhurried_round_is_written_late_and_is_not_said_to_be_stored_until_then() {
    let mut w = ManualWorld::new(3);
    let _bob = w.inbox("bob");
    let replies = w.lane_with("alice", "bob", LaneOptions::default().unhurried(), None);
    let number = w.submit(replies, "unread");
    w.pass(Duration::from_millis(200));
    assert!(w[replies].outcome(number).is_none());
    w.pass(Duration::from_millis(100));
    assert_eq!(w[replies].report(number).stored(), 3);
}

fn shared() -> LaneOptions {
    LaneOptions::default().unordered().wait(Wait::Delivered).timeout(Duration::MAX)
}

/// Queues a request without letting the network run, and returns its number.
fn ask(w: &mut ManualWorld, lane: Lane, text: &str, timeout: Duration) -> u64 {
    let now = w.now;
    let call = CallHeader::Request { deadline: now.wall + timeout, timeout, is_streamed: false };
    let request = Content { call: Some(call), ..Payload::from(text).into() };
    w[lane].sender.submit(now, lane.id, &request).unwrap()
}

/// Says whether the request may have left.
fn withdraw(w: &mut ManualWorld, lane: Lane, number: u64) -> bool {
    let now = w.now.tick;
    w[lane].sender.withdraw(now, lane.id, number)
}

/// Takes a sender's next frame for each relay, and returns a carrier's copy.
fn next_round(w: &mut ManualWorld, lane: Lane) -> Vote {
    let now = w.now;
    let keys = w.network.relay_keys.clone();
    let frames: Vec<_> = keys.into_iter().map(|key| w[lane].sender.poll_frame(now, key)).collect();
    let carried = frames.into_iter().find_map(|frame| match frame {
        Some(Frame::Put(vote)) if vote != vote.witnessed() => Some(vote),
        _ => None,
    });
    carried.expect("it has a round to send")
}
