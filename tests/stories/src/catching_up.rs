//! A receiver that starts, and finds out when it has seen all that was waiting, with or
//! without a memory of what came before.

use mirrornet_common::{Flags, Frame, HeaderFields, Vote};
use mirrornet_world::*;

fn without_pongs(frame: Frame) -> Option<Frame> {
    (!matches!(frame, Frame::Pong(_))).then_some(frame)
}

#[test]
fn a_receiver_has_caught_up_once_it_has_handed_out_what_was_waiting() {
    let mut w = ManualWorld::new(3);
    w.put(&round(fields("alice", 1, 0), &["a", "b"]));
    w.put(&round(fields("alice", 2, 0), &["c"]));
    let bob = w.inbox("bob");
    for _ in 0..3 {
        assert!(!w[bob].receiver.poll_caught_up());
        assert!(w.next(bob).is_some());
    }
    w.put(&round(fields("alice", 3, 0), &["sent since"]));
    assert!(w[bob].receiver.poll_caught_up());
}

#[test]
fn a_relay_that_never_finishes_is_given_grace_once_a_majority_has() {
    let mut w = ManualWorld::new(3);
    w.relays[0].tamper = without_pongs;
    w.relays[1].stalled = true;
    let bob = w.inbox("bob");
    w.pass(GAP_WAIT);
    w.relays[1].stalled = false;
    w.pass(GRACE - MILLISECOND);
    assert!(!w[bob].receiver.poll_caught_up());
    w.pass(MILLISECOND);
    assert!(w[bob].receiver.poll_caught_up());
}

#[test]
fn a_relay_that_has_yet_to_connect_is_waited_for_only_while_a_vote_is_undecided() {
    let mut w = ManualWorld::new(3);
    w.put(&round(fields("alice", 1, 0), &["m"]));
    w.relays[0].tamper = |frame| (!matches!(frame, Frame::Vote(_))).then_some(frame);
    w.kill(2);
    let empty = w.inbox("bob/empty");
    assert!(w[empty].receiver.poll_caught_up());

    let bob = w.inbox("bob");
    assert!(!w[bob].receiver.poll_caught_up());
    w.revive(2);
    assert_eq!(w.texts(bob), ["m"]);
    assert!(w[bob].receiver.poll_caught_up());
}

fn follower_of(number: u64) -> Vote {
    round(after(1, number, fields("alice", 2, 0)), &["follower"])
}

#[test]
fn a_consumer_with_no_memory_goes_on_at_once_and_the_predecessor_may_still_come() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&follower_of(0));
    assert_eq!(w.texts(bob), ["follower"]);
    w.pass(2 * GAP_WAIT);
    assert!(w[bob].notices().is_empty());
    w.put(&nth(0));
    assert!(w.next(bob).unwrap().is_late());
}

#[test]
fn a_consumer_with_no_memory_takes_what_another_left_of_a_lane_in_order() {
    let mut w = ManualWorld::new(3);
    [nth(5), nth(0), nth(3)].iter().for_each(|vote| w.put(vote));
    let bob = w.inbox("bob");
    w.put(&follower_of(7));
    assert_eq!(w.texts(bob), ["0", "3", "5", "follower"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_liar_cannot_make_a_predecessor_seem_settled() {
    let mut w = ManualWorld::new(3);
    [nth(0), follower_of(0)].iter().for_each(|vote| w.put(vote));
    w.relays[0].tamper = |frame| match &frame {
        Frame::Vote(vote) if vote.header.after.is_none() => None,
        _ => Some(frame),
    };
    w.relays[2].stalled = true;
    let bob = w.inbox("bob");
    w.pass(3 * GRACE);
    assert!(w.texts(bob).is_empty());
    w.relays[2].stalled = false;
    assert_eq!(w.texts(bob), ["0", "follower"]);
}

#[test]
fn a_strict_lane_presumes_nothing() {
    let mut w = ManualWorld::new(3);
    let strict = HeaderFields { flags: Flags::STRICT, ..fields("alice", 1, 1) };
    w.put(&round(after(1, 0, strict), &["second"]));
    let bob = w.inbox("bob");
    w.pass(GAP_WAIT);
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["lane failed at 0"]);
}
