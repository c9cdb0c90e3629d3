//! Padding, jitter and cover traffic, as a relay sees them.

use std::{collections::BTreeSet, time::Duration};

use mirrornet_common::{Cloak, Frame, HeaderFields, Limits, Network, Protection, Verdict};
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_world::*;

const SLOT: Duration = Duration::from_millis(100);
const COVER: Cloak = Cloak { padding: 1024, jitter: Duration::ZERO, cover: Some(SLOT) };

#[test]
fn bodies_are_padded_to_their_class_and_the_largest_message_still_fits() {
    let limits = Limits { max_message: 300_000, ..Limits::default() };
    let cloak = Cloak { padding: 1024, ..Cloak::default() };
    let mut w = ManualWorld::of(Network { limits, cloak, ..protected(1, Protection::Sealed) });
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    let texts = [0, 1013, 1014, 200_000, 300_000].map(|len| "x".repeat(len));
    texts.iter().for_each(|text| _ = w.send(lane, text.as_str()));
    assert!(w.texts(bob) == texts);
    let sizes = w.relays[0].puts.iter().map(|(vote, _)| vote.header.body_len >> 10);
    assert_eq!(Vec::from_iter(sizes), [1, 1, 2, 256, 258, 64]);
}

#[test]
fn jitter_holds_each_round_back_for_a_random_time_within_its_limit() {
    let mut w = sealed_with(Cloak { jitter: SLOT, ..Cloak::default() });
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    let mut waits = BTreeSet::new();
    for number in 0..40 {
        let submitted = w.now.wall;
        w.send(lane, number.to_string());
        w.pass(SLOT);
        waits.insert(w.relays[0].puts[number].0.header.sent_at.0 - submitted.0);
    }
    assert!(waits.len() > 20 && waits.first() < Some(&25) && waits.last() > Some(&75), "{waits:?}");
    assert_eq!(w.texts(bob), Vec::from_iter((0..40).map(|n| n.to_string())));
}

#[test]
fn a_relay_sees_the_same_whether_a_lane_is_idle_or_busy() {
    let idle = watch(&[]);
    assert_eq!((idle.0.len(), idle.1.len()), (21, 20));
    assert_eq!(watch(&[(3, 1), (4, 1), (9, 4), (17, 1)]), idle);
}

#[test]
fn every_round_names_its_predecessor_however_soon_that_was_acknowledged() {
    let mut w = sealed_with(Cloak { jitter: SLOT, ..COVER });
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(lane, "first");
    for _ in 0..200 {
        w.pass(SLOT / 10);
        w.texts(bob);
    }
    let later = &w.relays[0].puts[1..];
    assert!(later.len() > 15 && later.iter().all(|(vote, _)| vote.header.after.is_some()));
}

#[test]
fn cover_reaches_no_application_and_leaves_the_relays_empty() {
    let mut w = sealed_with(COVER);
    let lane = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
    w.send(lane, "first");
    w.pass(10 * SLOT + MILLISECOND);
    let number = w.send(lane, "");
    w[lane].sender.close_lane(lane.id);
    w.pass(10 * SLOT);
    assert_eq!((number, w.backlogs()), (11, vec![12; 3]));

    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["first", ""]);
    w.pass(SLOT);
    let told = w[lane].outcomes.iter().flat_map(|outcome| outcome.numbers.clone());
    assert_eq!(Vec::from_iter(told), [0, 11]);
    assert_eq!((w[bob].notices(), w.backlogs()), (vec![], vec![0; 3]));
    assert_eq!(w[lane].sender.poll_timeout(), None);
}

#[test]
fn a_message_that_would_stand_out_from_cover_is_refused() {
    let mut w = sealed_with(COVER);
    let lane = w.lane("alice", "bob");
    let now = w.now;
    let payload = mirrornet_common::Payload::from("x".repeat(1014));
    let error = w[lane].sender.submit(now, lane.id, &payload.into()).unwrap_err();
    assert!(matches!(error, SendError::TooLargeForCover { size: 1014, limit: 1013, .. }));
}

#[test]
fn cover_does_not_pile_up_while_the_relays_are_away() {
    let mut w = sealed_with(COVER);
    let lane = w.lane("alice", "bob");
    w.send(lane, "first");
    w.pass(SLOT / 2);
    (0..3).for_each(|relay| w.kill(relay));
    w.pass(100 * SLOT);
    (0..3).for_each(|relay| w.revive(relay));
    w.pass(SLOT / 2);
    assert_eq!(w.backlogs(), [2; 3]);
}

fn sealed_with(cloak: Cloak) -> ManualWorld {
    ManualWorld::of(Network { cloak, ..protected(3, Protection::Sealed) })
}

/// Each round's header and frame size, and each receipt's time, numbers, status and frame size.
type RelayView = (Vec<(HeaderFields, usize)>, Vec<(Duration, u64, u64, u8, usize)>);

/// All that a relay sees of 20 slots, but for ciphertext and signatures. After the first message,
/// alice sends so many in each of the `busy` slots. Bob takes his time, and rejects some. The relay
/// asks for each receipt early, in case that shows something.
fn watch(busy: &[(u32, usize)]) -> RelayView {
    let mut w = sealed_with(COVER);
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(lane, "first");
    let mut taken = 0;
    for slot in 0..20 {
        let message = w.next(bob);
        let newest = w.relays[0].puts.last().unwrap().0.witnessed();
        w.pass(SLOT / 4);
        w.vote(0, bob, &newest);
        w.pass(SLOT / 4);
        if let Some(message) = message {
            taken += 1;
            let verdict = if taken % 2 == 0 { Verdict::rejected("no") } else { Verdict::Accepted };
            w.settle(bob, &message, verdict);
        }
        let count = busy.iter().find(|(at, _)| *at == slot).map_or(0, |(_, count)| *count);
        (0..count).for_each(|nth| _ = w.send(lane, "x".repeat(300 * nth)));
        w.pass(SLOT / 2);
    }
    assert_eq!(taken, 1 + busy.iter().map(|(_, count)| count).sum::<usize>());
    let rounds = (w.relays[0].puts.iter()).map(|(vote, len)| {
        (HeaderFields { extensions: Vec::new(), ..vote.header.fields().clone() }, *len)
    });
    let receipts = w.relays[0].receipts.iter().map(|(at, receipt)| {
        let len = Frame::Receipt(receipt.clone()).encode().to_vec().len();
        (*at, receipt.numbers.start, receipt.numbers.end, receipt.verdict.to_parts().0, len)
    });
    (rounds.collect(), receipts.collect())
}
