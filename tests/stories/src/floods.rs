//! The receiver's and the relay's caps under a flood.

use mirrornet_common::{Frame, HeaderFields, Limits, Verdict, Vote, frame::Code};
use mirrornet_transport::Flow;
use mirrornet_world::*;

const MIB: usize = 1 << 20;

#[test]
fn a_flood_of_votes_fills_only_its_relays_cap_and_is_logged_sparingly() {
    let limits = Limits { mailbox_rounds: 50, relay_rounds: 120, ..Limits::default() };
    let mut w = ManualWorld::with_limits(3, limits);
    let bob = w.inbox("bob");
    for (sender, votes) in [("alice", 50), ("carol", 100), ("dave", 120)] {
        (1..=500).for_each(|lane| w.vote(0, bob, &round(fields(sender, lane, 0), &["junk"])));
        assert_eq!(w[bob].receiver.usage().undecided_votes, votes);
    }
    let alice = w.lane("alice", "bob");
    w.send(alice, "m");
    assert_eq!(w.texts(bob), ["m"]);
    w.pass(3 * GAP_WAIT);
    let notices = w[bob].notices();
    assert!((1..=3).contains(&notices.len()), "{notices:?}");
    assert!(notices.iter().all(|notice| notice.ends_with("unconfirmed from r1")), "{notices:?}");
}

#[test]
fn a_flood_of_bodies_fills_only_its_relays_budget_and_is_let_go() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let junk = round(fields("alice", 1, 0), &[&"x".repeat(MIB / 2)]);
    for first in 0..40 {
        let header = HeaderFields { first, ..junk.header.fields().clone() }.encode();
        w.vote(0, bob, &Vote { header, ..junk.clone() });
    }
    assert!((7 * MIB..=8 * MIB).contains(&w[bob].receiver.usage().body_bytes));
    let alice = w.lane("alice", "bob");
    w.send(alice, vec![1; MIB]);
    assert_eq!(w.messages(bob).len(), 1);
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w[bob].receiver.usage().body_bytes, 0);
    w.pass(3600 * SECOND);
    assert_eq!(w[bob].receiver.usage(), Default::default());
}

#[test]
fn full_mailboxes_in_opposite_orders_do_not_deadlock() {
    let mut w = ManualWorld::with_limits(3, Limits { mailbox_rounds: 40, ..Limits::default() });
    let large = "x".repeat(MIB / 2);
    let rounds: Vec<_> = (1..=40).map(|lane| round(fields("alice", lane, 0), &[&large])).collect();
    w.kill(2);
    let bob = w.inbox("bob");
    rounds.iter().for_each(|vote| drop(w.put_at(0, vote)));
    assert!(w[bob].receiver.usage().body_bytes <= 8 * MIB);
    rounds.iter().rev().for_each(|vote| drop(w.put_at(1, &vote.witnessed())));
    assert_eq!(w.messages(bob).len(), 40);
}

#[test]
fn an_application_that_takes_nothing_leaves_the_backlog_with_the_relays() {
    let mut w = ManualWorld::new(1);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    for _ in 0..200 {
        w.send(alice, vec![0; MIB / 4]);
        w.pass(SECOND);
    }
    // The relay's 8 MiB, and one sender's half of the 32 MiB for fetching.
    assert!(w[bob].receiver.usage().body_bytes <= 24 * MIB);
    assert!(w.messages(bob).iter().map(|message| message.id().number).eq(0..200));
    assert!(w[bob].notices().is_empty());
}

#[test]
fn even_a_hostile_majority_cannot_pile_up_decided_rounds_or_notices() {
    let mut w = ManualWorld::with_limits(3, Limits { mailbox_rounds: 10, ..Limits::default() });
    let bob = w.inbox("bob");
    let mut flood = |fields: &dyn Fn(u128) -> HeaderFields| {
        for lane in 1..=2000 {
            (0..2).for_each(|relay| w.vote(relay, bob, &round(fields(lane), &["junk"])));
        }
    };
    flood(&|lane| fields("alice", lane, 0));
    flood(&|lane| HeaderFields { suite: 9, ..fields("carol", lane, 0) });
    assert_eq!(w[bob].receiver.usage().decided_rounds, 30);
    let notices = w[bob].notices();
    assert_eq!(notices.len(), 1025);
    assert_eq!(notices[1024], "976 more notices were dropped");
}

#[test]
fn a_relay_ends_a_connection_that_never_reads_its_answers() {
    let mut w = ManualWorld::new(1);
    let carol = w.dial("carol", 0);
    let refused = Frame::Put(round(fields("alice", 1, 0), &["m"]));
    for _ in 0..=16_384 {
        assert_eq!(w.relays[0].machine().flow(carol), Flow::Open);
        w.write_raw(carol, &refused);
    }
    assert!(
        matches!(w.relays[0].machine().flow(carol), Flow::Close(why) if why.code == Code::BACKLOG)
    );
}

#[test]
fn no_agent_can_end_anothers_connection_by_repeating_itself() {
    let mut w = ManualWorld::new(1);
    w.relays[0].disk_hangs = true;
    let alice = w.dial("alice", 0);
    let bob = w.dial("bob", 0);
    w.write_raw(bob, &Frame::Subscribe { inbox: None, consumer: 0 });
    let vote = round(fields("alice", 1, 0), &["settled", "not settled"]);
    let half = Frame::Receipt(receipt(&vote, 0..1, Verdict::Accepted));
    let put = Frame::Put(vote);
    w.write_raw(alice, &put);

    (0..20_000).for_each(|_| w.write_raw(bob, &half));
    assert_eq!((w.relays[0].machine().flow(alice), w.listen(alice).len()), (Flow::Open, 8192));
    (0..20_000).for_each(|_| w.write_raw(alice, &put));
    // Bob is told that he is subscribed, and is sent the vote and that vote once more.
    assert_eq!((w.relays[0].machine().flow(bob), w.listen(bob).len()), (Flow::Open, 3));
}
