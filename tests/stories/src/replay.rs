//! An acknowledged message never comes again, and an unacknowledged one always does.

use mirrornet_common::{HeaderFields, Limits, Verdict};
use mirrornet_sender::{LaneOptions, Wait};
use mirrornet_world::*;

#[test]
fn taking_one_message_of_a_round_leaves_the_rest() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let alice = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
    for text in ["a", "b", "c"] {
        w.submit(alice, text);
    }
    let first = w.next(bob).unwrap();
    let second = w.next(bob).unwrap();
    w.settle(bob, &first, Verdict::Accepted);
    w.pass(SECOND);
    assert!(w[alice].report(0).delivered());
    assert!(w[alice].outcome(1).is_none());
    assert_eq!(w.backlogs(), [1; 3]);

    // The relays forget which part of the round had a receipt, and the receiver reminds them.
    (0..3).for_each(|relay| w.kill(relay));
    let bob = w.restart(bob);
    (0..3).for_each(|relay| w.revive(relay));
    let ids: Vec<_> = w.messages(bob).iter().map(|message| message.id()).collect();
    assert_eq!(ids, [second.id(), second.id().lane.message(2)]);
    assert!(w[alice].report(2).delivered());
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn acknowledging_a_later_message_says_nothing_of_an_earlier_one() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(alice, "unacknowledged");
    w.send(alice, "acknowledged");
    assert!(w.next(bob).is_some());
    assert_eq!(w.texts(bob), ["acknowledged"]);
    let bob = w.restart(bob);
    assert_eq!(w.texts(bob), ["unacknowledged"]);
}

#[test]
fn no_relay_hears_of_an_acknowledgement_before_it_is_on_disk() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let vote = round(fields("alice", 1, 0), &["m"]);
    w.put(&vote);
    w[bob].disk_hangs = true;
    assert_eq!(w.texts(bob), ["m"]);
    w.vote(0, bob, &vote);
    w.pass(GAP_WAIT);
    assert_eq!(w.backlogs(), [1; 3]);
    let bob = w.restart(bob);
    assert_eq!(w.texts(bob), ["m"]);
}

#[test]
fn a_replay_by_every_relay_after_a_restart_gets_only_the_receipt() {
    let mut w = ManualWorld::new(3);
    w.put(&round(fields("alice", 1, 0), &["pay 10"]));
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["pay 10"]);
    // The relays die before they have deleted it.
    (0..3).for_each(|relay| w.kill(relay));
    assert!(w.relays.iter().all(|host| host.disk.len() == 1));
    let bob = w.restart(bob);
    (0..3).for_each(|relay| w.revive(relay));
    assert!(w.texts(bob).is_empty());
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn a_clock_that_steps_back_reopens_nothing() {
    for restarts in [false, true] {
        let mut w = ManualWorld::with_limits(3, Limits { max_skew: SECOND, ..Limits::default() });
        let mut bob = w.inbox("bob");
        let vote =
            round(HeaderFields { expires_at: START + 5 * SECOND, ..fields("alice", 1, 0) }, &["m"]);
        w.put(&vote);
        assert_eq!(w.texts(bob), ["m"]);
        assert_eq!(w[bob].disk.lane_count(), 1);
        w.pass(10 * SECOND);
        assert_eq!(w[bob].disk.lane_count(), 0, "the lane's record is forgotten");

        w.now.wall = START;
        if restarts {
            bob = w.restart(bob);
        }
        (0..3).for_each(|relay| w.vote(relay, bob, &vote));
        assert!(w.texts(bob).is_empty());
        w.put(&round(fields("alice", 2, 0), &["lives longer"]));
        assert_eq!(w.texts(bob), ["lives longer"]);
    }
}

#[test]
fn a_step_of_the_wall_clock_ends_no_wait() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&round(after(1, 0, fields("alice", 1, 1)), &["second"]));
    w.now.wall = w.now.wall + 10 * GAP_WAIT;
    w.pass(GAP_WAIT / 2);
    w.put(&round(fields("alice", 1, 0), &["first"]));
    assert_eq!(w.texts(bob), ["first", "second"]);
}

#[test]
fn a_sender_restored_from_a_backup_is_not_taken_for_a_replay() {
    let mut w = ManualWorld::new(3);
    let first = w.lane("alice", "bob");
    w.send(first, "same");
    let backup = w[first].anchor();
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["same"]);
    for anchor in [backup, backup, None] {
        let alice = w.lane_with("alice", "bob", LaneOptions::default(), anchor);
        w.send(alice, "same");
        assert_eq!(w.texts(bob), ["same"]);
    }
}
