//! Corners that the simulator found and that few of its seeds reach. Each story shows that it has
//! reached its case before it checks what follows.

use std::iter;

use mirrornet_common::{Arrival, Body, Frame, Limits, Verdict, Vote};
use mirrornet_sender::{LaneOptions, SendError};
use mirrornet_world::*;

#[test]
fn a_message_behind_an_older_one_gets_its_whole_timeout() {
    let mut w = ManualWorld::new(1).stalled();
    let alice = w.lane("alice", "bob");
    w.send(alice, "older");
    w.pass(29 * SECOND);
    w.send(alice, "newer");
    w.pass(SECOND);
    assert!(matches!(w[alice].error(0), SendError::NoQuorum(_)));

    w.pass(29 * SECOND - MILLISECOND);
    assert!(w[alice].outcome(1).is_none());
    w.pass(MILLISECOND);
    assert!(matches!(w[alice].error(1), SendError::NoQuorum(_)));
}

#[test]
fn a_strict_lane_reports_nothing_as_sent_behind_a_failure() {
    for strict in [false, true] {
        let mut w = ManualWorld::new(1);
        w.relays[0].tamper = |frame| match &frame {
            Frame::Stored(round) if round.first.number == 0 => None,
            _ => Some(frame),
        };
        let alice = w.lane_with("alice", "bob", LaneOptions::default().strict(strict), None);
        w.send(alice, "never confirmed");
        w.send(alice, "stored behind it");
        w.pass(60 * SECOND);
        assert_eq!(w.relays[0].disk.len(), 2);
        assert!(matches!(w[alice].error(0), SendError::NoQuorum(_)));
        if strict {
            assert!(matches!(w[alice].error(1), SendError::LaneFailed));
        } else {
            assert_eq!(w[alice].report(1).stored(), 1);
        }
    }
}

#[test]
fn a_carrier_that_votes_again_still_offers_the_body() {
    let mut w = ManualWorld::new(1);
    w.relays[0].disk_hangs = true;
    let vote = round(fields("alice", 1, 0), &["settled", "not settled"]);
    let bob = w.dial("bob", 0);
    w.say(bob, Frame::Subscribe { inbox: None, consumer: 1 });
    w.put(&vote);
    let heard = w.say(bob, Frame::Receipt(receipt(&vote, 0..1, Verdict::Accepted)));
    assert!(matches!(heard[..], [Frame::Vote(_)]), "it has voted once");

    w.put(&vote);
    assert_eq!(w.listen(bob), [Frame::Vote(Vote { body: Body::Stored, ..vote })]);
}

#[test]
fn a_resent_round_is_answered_whichever_of_its_connections_the_sender_has_kept() {
    for order in [[0, 1, 2], [2, 1, 0]] {
        let mut w = ManualWorld::new(1);
        w.relays[0].disk_hangs = true;
        let vote = round(fields("alice", 1, 0), &["m"]);
        let bob = w.dial("bob", 0);
        let alices = [(); 3].map(|()| w.dial("alice", 0));
        for conn in order.into_iter().flat_map(|nth| [alices[nth]; 2]) {
            assert_eq!(w.say(conn, Frame::Put(vote.clone())), []);
        }
        let receipt = Frame::Receipt(receipt(&vote, 0..1, Verdict::Accepted));
        w.say(bob, receipt.clone());
        for kept in alices {
            assert_eq!(w.listen(kept).first(), Some(&receipt), "{order:?} {kept}");
        }
    }
}

#[test]
fn a_straggler_is_still_late_after_a_restart() {
    let mut w = ManualWorld::new(1).stalled();
    let bob = w.inbox("bob");
    assert!(give(&mut w, bob, &nth(1)).is_empty());
    w.pass(GAP_WAIT);
    assert!(give(&mut w, bob, &nth(0))[1].is_late());

    let bob = w.restart(bob);
    assert!(give(&mut w, bob, &nth(0))[0].is_late());
}

#[test]
fn a_round_passed_over_for_want_of_its_body_is_late_after_a_restart() {
    let mut w = ManualWorld::new(1).stalled();
    let bob = w.inbox("bob");
    w.vote(0, bob, &nth(0).witnessed());
    w.vote(0, bob, &nth(1));
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w.texts(bob), ["1"]);

    let bob = w.restart(bob);
    assert!(give(&mut w, bob, &nth(0))[0].is_late());
}

#[test]
fn a_half_acknowledged_round_follows_the_earlier_lane_after_a_restart() {
    let mut w = ManualWorld::new(1).stalled();
    let earlier = nth(0);
    let later = round(after(1, 0, fields("alice", 2, 0)), &["acknowledged", "left"]);
    let bob = w.inbox("bob");
    assert_eq!(give(&mut w, bob, &earlier).len(), 1);
    let messages = give(&mut w, bob, &later);
    w.settle(bob, &messages[0], Verdict::Accepted);

    let bob = w.restart(bob);
    assert!(give(&mut w, bob, &later).is_empty());
    w.vote(0, bob, &earlier);
    assert_eq!(w.texts(bob), ["0", "left"]);
}

#[test]
fn a_strict_lane_does_not_pass_a_message_that_another_lane_skipped() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&strict_nth(0));
    w.put(&round(after(1, 1, fields("alice", 2, 0)), &["follower"]));
    w.pass(GAP_WAIT);
    assert_eq!(w.texts(bob), ["0", "follower"]);
    assert_eq!(w[bob].notices(), ["gap 1..2"]);

    w.put(&strict_nth(2));
    assert!(w.texts(bob).is_empty());
    w.put(&strict_nth(1));
    assert_eq!(w.texts(bob), ["1", "2"]);
}

#[test]
fn a_straggler_waits_for_its_own_predecessor() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&nth(0));
    w.put(&round(after(2, 0, fields("alice", 2, 1)), &["past the gap"]));
    w.pass(GAP_WAIT);
    assert_eq!(w.texts(bob), ["0", "past the gap"]);

    w.put(&round(after(1, 1, fields("alice", 2, 0)), &["straggler"]));
    assert!(w.texts(bob).is_empty());
    w.put(&nth(1));
    let messages = w.messages(bob);
    let came = messages.iter().map(|it| (it.payload().as_str().unwrap(), it.is_late()));
    assert_eq!(Vec::from_iter(came), [("1", false), ("straggler", true)]);
}

#[test]
fn a_vote_that_its_relay_has_dropped_does_not_fill_that_relays_cap() {
    let mut w =
        ManualWorld::with_limits(3, Limits { mailbox_rounds: 1, ..Limits::default() }).stalled();
    let bob = w.inbox("bob");
    let kept = round(fields("alice", 2, 0), &["kept"]);
    // The relay forwards one round, fails to write it, and takes another in its place.
    w.vote(0, bob, &round(fields("alice", 1, 0), &["dropped"]));
    w.vote(0, bob, &kept);
    w.vote(1, bob, &kept);
    assert!(w.texts(bob).is_empty(), "the first relay's cap has turned its second vote away");

    w.pass(SECOND);
    w.vote(0, bob, &kept);
    assert_eq!(w.texts(bob), ["kept"]);
}

#[test]
fn rounds_that_the_relays_have_lost_make_room_for_new_ones() {
    let mut w = ManualWorld::with_limits(1, Limits { mailbox_rounds: 2, ..Limits::default() });
    let bob = w.inbox("bob");
    (1..=2).for_each(|lane| w.put(&round(fields("alice", lane, 0), &["lost"]).witnessed()));
    w.kill(0);
    w.relays[0].disk.clear();
    w.revive(0);
    w.put(&round(fields("alice", 3, 0), &["new"]));
    assert_eq!((w.backlogs(), w[bob].receiver.usage().decided_rounds), (vec![1], 2));
    assert!(w.texts(bob).is_empty(), "the lost rounds have taken all the room");

    w.pass(4 * GAP_WAIT);
    assert_eq!(w.texts(bob), ["new"]);
}

/// Hands over the first relay's vote, and takes every message that is ready without settling it.
fn give(w: &mut ManualWorld, inbox: Inbox, vote: &Vote) -> Vec<Arrival> {
    w.vote(0, inbox, vote);
    iter::from_fn(|| w.next(inbox)).collect()
}
