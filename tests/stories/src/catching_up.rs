//! A receiver that starts, and finds out when it has seen all that was waiting.

use mirrornet_common::Frame;

use crate::world::*;

fn without_pongs(frame: Frame) -> Option<Frame> {
    (!matches!(frame, Frame::Pong(_))).then_some(frame)
}

#[test]
fn a_receiver_has_caught_up_once_it_has_handed_out_what_was_waiting() {
    let mut w = World::new(3);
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
    let mut w = World::new(3);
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
    let mut w = World::new(3);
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
