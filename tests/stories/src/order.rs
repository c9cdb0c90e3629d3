//! Order within a lane and across lanes: gaps, stragglers, expiry and strict lanes.

use mirrornet_common::{Frame, Payload};
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_world::*;

#[test]
fn rounds_decided_out_of_order_are_delivered_in_order() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    [3, 1, 2].into_iter().for_each(|number| w.put(&nth(number)));
    assert!(w.texts(bob).is_empty());
    w.put(&nth(0));
    assert_eq!(w.texts(bob), ["0", "1", "2", "3"]);
    w.pass(2 * GAP_WAIT);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_straggler_does_not_overtake_the_lane_that_it_follows() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&round(after(2, 0, fields("alice", 2, 1)), &["past the gap"]));
    w.pass(GAP_WAIT);
    (0..4).for_each(|number| w.put(&nth(number)));
    w.put(&round(after(1, 3, fields("alice", 2, 0)), &["straggler"]));
    let mut texts = w.texts(bob);
    texts.retain(|text| text != "past the gap");
    assert_eq!(texts, ["0", "1", "2", "3", "straggler"]);
}

#[test]
fn a_gap_is_reported_after_gap_wait_and_its_straggler_comes_once_marked_late() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    [0, 3, 4].into_iter().for_each(|number| w.put(&nth(number)));
    w.pass(GAP_WAIT - MILLISECOND);
    assert_eq!(w.texts(bob), ["0"]);
    w.pass(MILLISECOND);
    assert!(
        w.messages(bob).iter().map(|m| (m.id().number, m.is_late())).eq([(3, false), (4, false)])
    );
    assert_eq!(w[bob].notices(), ["gap 1..3"]);

    let bob = w.restart(bob);
    w.put(&nth(2));
    assert!(w.messages(bob).iter().map(|m| (m.id().number, m.is_late())).eq([(2, true)]));
    (0..3).for_each(|relay| w.vote(relay, bob, &nth(2)));
    assert!(w.texts(bob).is_empty());
}

#[test]
fn a_gap_holds_up_no_other_lane() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&nth(1));
    w.put(&round(fields("alice", 2, 0), &["another lane"]));
    assert_eq!(w.texts(bob), ["another lane"]);
}

#[test]
fn time_without_a_majority_of_relays_does_not_count_towards_a_gap() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&nth(1));
    (0..2).for_each(|relay| w.kill(relay));
    w.pass(5 * GAP_WAIT);
    (0..2).for_each(|relay| w.revive(relay));
    w.pass(GAP_WAIT / 2);
    w.put(&nth(0));
    assert_eq!(w.texts(bob), ["0", "1"]);
}

#[test]
fn a_lane_goes_on_past_a_body_that_nobody_gives_and_takes_it_when_it_comes() {
    let mut w = ManualWorld::new(5);
    w.put(&nth(0));
    (2..5).for_each(|relay| drop(w.put_at(relay, &nth(1))));
    (0..2).for_each(|relay| w.kill(relay));
    let body = w.relays[2].disk.get_mut(&0).unwrap().body.take();
    assert!(body.is_some());
    let bob = w.inbox("bob");
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w.texts(bob), ["1"]);
    assert_eq!(w[bob].notices(), ["gap 0..1"]);

    w.revive(0);
    assert!(w.messages(bob).iter().map(|m| (m.id().number, m.is_late())).eq([(0, true)]));
}

#[test]
fn an_expired_message_is_reported_at_both_ends_and_never_delivered() {
    let mut w = ManualWorld::new(3);
    let options = LaneOptions::default().ttl(5 * SECOND).wait(Wait::Delivered);
    let alice = w.lane_with("alice", "bob", options, None);
    w.send(alice, "stale");
    w.pass(4 * SECOND);
    w.send(alice, "fresh");
    w.pass(SECOND);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["fresh"]);
    assert_eq!(w[bob].notices(), ["expired 0..1"]);
    assert!(matches!(w[alice].error(0), SendError::Expired));
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn a_message_that_expires_while_the_application_is_busy_is_not_handed_over() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let alice = w.lane_with("alice", "bob", LaneOptions::default().ttl(5 * SECOND), None);
    w.submit(alice, "taken");
    w.send(alice, "in the same round");
    w.send(alice, "in the next");
    assert!(w.next(bob).is_some());
    w.pass(5 * SECOND);
    assert!(w.texts(bob).is_empty());
    let mut notices = w[bob].notices();
    notices.sort();
    assert_eq!(notices, ["expired 1..2", "expired 2..3"]);
}

#[test]
fn max_age_expires_a_message_sooner_than_its_sender_asked() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
    w.send(alice, "too old");
    w.pass(MILLISECOND);
    w.send(alice, "just young enough");
    w.pass(5 * SECOND);
    let bob = w.inbox_with("bob", Default::default(), Some(5 * SECOND));
    assert_eq!(w.texts(bob), ["just young enough"]);
    assert!(matches!(w[alice].error(0), SendError::Expired));
}

#[test]
fn a_strict_lane_fails_for_good_rather_than_skip() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    [0, 2].into_iter().for_each(|number| w.put(&strict_nth(number)));
    w.pass(GAP_WAIT);
    assert_eq!(w.texts(bob), ["0"]);
    assert_eq!(w[bob].notices(), ["lane failed at 1"]);

    let bob = w.restart(bob);
    [1, 3].into_iter().for_each(|number| w.put(&strict_nth(number)));
    assert!(w.texts(bob).is_empty());
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn a_strict_lane_takes_no_more_once_a_send_has_failed() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane_with("alice", "bob", LaneOptions::default().strict(true), None);
    w.relays.iter_mut().for_each(|host| host.disk_hangs = true);
    w.send(alice, "lost");
    w.pass(SECOND);
    w.send(alice, "behind it");
    w.pass(29 * SECOND);
    assert!(matches!(w[alice].error(0), SendError::NoQuorum(_)));
    assert!(matches!(w[alice].error(1), SendError::LaneFailed));
    let now = w.now;
    let next = w[alice].sender.submit(now, alice.id, &Payload::from("m").into());
    assert!(matches!(next, Err(SendError::LaneFailed)));
}

#[test]
fn one_shot_sends_keep_their_order_however_the_relays_replay_them() {
    let mut w = ManualWorld::new(3);
    let mut anchor = None;
    let texts = ["a", "b", "c", "d"];
    for text in texts {
        let alice = w.lane_with("alice", "bob", LaneOptions::default(), anchor);
        w.send(alice, text);
        anchor = w[alice].anchor();
        w.exit(alice);
    }
    w.relays.iter_mut().for_each(|host| host.stalled = true);
    let bob = w.inbox("bob");
    for at in [3, 1, 2, 0] {
        assert!(w.texts(bob).is_empty());
        for relay in 0..3 {
            let (vote, _) = w.relays[relay].puts[at].clone();
            w.vote(relay, bob, &vote);
        }
    }
    assert_eq!(w.texts(bob), texts);
}

#[test]
fn a_one_shot_send_waits_for_a_lost_predecessor_but_not_for_an_expired_one() {
    for (ttl, waits) in [(3600 * SECOND, true), (SECOND, false)] {
        let mut w = ManualWorld::new(3);
        let first = w.lane_with("alice", "bob", LaneOptions::default().ttl(ttl), None);
        let bob = w.inbox("bob");
        w.send(first, "taken");
        assert_eq!(w.texts(bob), ["taken"]);
        w.stop(bob);
        w.send(first, "lost");
        w.exit(first);
        for relay in 0..3 {
            w.kill(relay);
            w.relays[relay].disk.clear();
            w.revive(relay);
        }
        w.pass(SECOND);
        let second = w.lane_with("alice", "bob", LaneOptions::default(), w[first].anchor());
        let bob = w.restart(bob);
        w.send(second, "m");
        if waits {
            assert!(w.texts(bob).is_empty());
            w.pass(GAP_WAIT);
        }
        assert_eq!(w.texts(bob), ["m"]);
        assert_eq!(w[bob].notices(), [if waits { "gap 1..2" } else { "expired 1..2" }]);
    }
}

#[test]
fn a_receiver_with_new_state_does_not_wait_for_what_the_old_one_acknowledged() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(alice, "a");
    assert_eq!(w.texts(bob), ["a"]);
    assert_eq!(w[alice].anchor(), None);
    w.stop(bob);
    let bob = w.inbox("bob");
    w.send(alice, "b");
    assert_eq!(w.texts(bob), ["b"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_predecessor_is_always_the_same_senders() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    // Carol copies the id of alice's lane, and gives up on its first messages.
    w.put(&round(after(1, 5, fields("carol", 2, 0)), &["carol's"]));
    w.pass(GAP_WAIT);
    assert_eq!(w.texts(bob), ["carol's"]);
    w.put(&round(fields("carol", 1, 0), &["carol's too"]));
    assert_eq!(w.texts(bob), ["carol's too"]);
    let answers = w.put_at(0, &nth(0));
    assert!(!answers.iter().any(|frame| matches!(frame, Frame::Receipt(_) | Frame::Refused(..))));
    w.put(&nth(0));
    assert!(
        w.messages(bob).iter().map(|m| (m.sender().as_str(), m.is_late())).eq([("alice", false)])
    );
}
