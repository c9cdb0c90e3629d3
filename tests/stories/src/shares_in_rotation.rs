//! A sealed round whose route set changes while it is being sent.
//!
//! Unless a story says otherwise, r4 takes the place of r1, and r2 and r3 stay.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Frame, Home, Homes, Network, Protection::Sealed, Timestamp};
use mirrornet_sender::{LaneOptions, Wait};
use mirrornet_world::*;

const OLD: [usize; 3] = [1, 2, 3];
const NEW: [usize; 3] = [2, 3, 4];
const R1: RelayId = 0;
const R2: RelayId = 1;
const R3: RelayId = 2;
const R4: RelayId = 3;

#[test]
fn a_relay_that_stays_gets_a_second_share_and_keeps_its_first() {
    let (mut w, lane) = stored_by_r2_alone("ship it");
    w.relays[R1].stalled = false;
    w.relays[R3].stalled = false;
    rotate(&mut w, lane);
    let last = |relay: RelayId| &w.relays[relay].puts.last().unwrap().0.shares;
    let polynomials = |relay| last(relay).iter().map(|it| it.polynomial).collect::<Vec<_>>();
    assert_eq!([R1, R2, R3, R4].map(polynomials), [vec![0], vec![0, 1], vec![0, 1], vec![1]]);
    assert_eq!(w.relays[R2].puts[0].0.shares, last(R2)[..1]);

    // Either set opens it by itself.
    w.kill(R3);
    for set in [OLD, NEW] {
        w.network = Arc::new(sets(&set, &[]));
        let bob = w.inbox("bob");
        assert_eq!(w.next(bob).unwrap().payload().as_str(), Some("ship it"));
        w.stop(bob);
    }
}

#[test]
fn a_relay_that_stays_counts_only_once_its_second_share_is_on_its_disk() {
    let large = "0123456789".repeat(60_000);
    for text in ["ship it", &large] {
        let (mut w, lane) = stored_by_r2_alone(text);
        w.relays[R2].disk_hangs = true;
        rotate(&mut w, lane);
        assert_unsent(&mut w, lane);
        w.relays[R2].disk_hangs = false;
        assert_opens_from_r2_and_r4(&mut w, lane, text);
    }
}

#[test]
fn an_answer_to_the_first_copy_does_not_count_for_the_second_share() {
    let (mut w, lane) = on_old_set();
    w.relays[R2].tamper = |frame| Some(frame).filter(|frame| !matches!(frame, Frame::Stored(_)));
    w.send(lane, "ship it");
    w.relays[R2].disk_hangs = true;
    rotate(&mut w, lane);
    w.relays[R2].tamper = Some;
    let first = w.relays[R2].puts[0].0.header.round();
    w.answer(R2, lane, Frame::Stored(first));
    assert_unsent(&mut w, lane);
    w.relays[R2].disk_hangs = false;
    assert_opens_from_r2_and_r4(&mut w, lane, "ship it");
}

#[test]
fn a_second_share_that_comes_while_the_first_is_being_written_is_written_too() {
    let (mut w, lane) = on_old_set();
    w.relays[R2].disk_hangs = true;
    w.send(lane, "ship it");
    assert!(w.relays[R2].is_writing());
    rotate(&mut w, lane);
    // The sender waits for an answer to the first copy, unless it has to connect again.
    let conn = w.connections_of(R2)[0];
    w.break_connection(conn);
    w.run();
    w.revive(R2);
    assert_eq!(w.relays[R2].puts.last().unwrap().0.shares.len(), 2);

    w.relays[R2].disk_hangs = false;
    let life = w.relays[R2].life();
    w.perform(Task::FinishWrite(R2, life));
    w.relays[R2].disk_hangs = true;
    assert_eq!(w.relays[R2].written, 1);
    assert_unsent(&mut w, lane);
    w.relays[R2].disk_hangs = false;
    assert_opens_from_r2_and_r4(&mut w, lane, "ship it");
}

#[test]
fn a_second_share_that_the_disk_fails_to_take_is_written_when_it_recovers() {
    let (mut w, lane) = stored_by_r2_alone("ship it");
    w.relays[R2].disk_fails = true;
    rotate(&mut w, lane);
    assert_unsent(&mut w, lane);
    w.relays[R2].disk_fails = false;
    assert_opens_from_r2_and_r4(&mut w, lane, "ship it");
}

#[test]
fn a_second_share_that_a_restart_loses_is_sent_again() {
    let (mut w, lane) = stored_by_r2_alone("ship it");
    w.relays[R2].disk_hangs = true;
    rotate(&mut w, lane);
    w.kill(R2);
    w.revive(R2);
    assert_unsent(&mut w, lane);
    w.relays[R2].disk_hangs = false;
    assert_opens_from_r2_and_r4(&mut w, lane, "ship it");
}

#[test]
fn a_receiver_that_lacks_a_share_of_the_new_set_is_sent_it_unasked() {
    let (mut w, lane) = stored_by_r2_alone("ship it");
    w.network = Arc::new(sets(&NEW, &[]));
    let bob = w.inbox("bob");
    w.relays[R2].stalled = true;
    rotate(&mut w, lane);
    assert!(w.texts(bob).is_empty());
    w.relays[R2].stalled = false;
    assert_eq!(w.texts(bob), ["ship it"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_sender_that_stops_halfway_through_a_change_with_no_previous_set_loses_nothing() {
    let (mut w, lane) = on_old_set();
    w.relays[R3].stalled = false;
    w.send(lane, "ship it");
    w.pass(2 * SECOND);
    assert!(w[lane].outcome(0).unwrap().is_ok());
    w.kill(R3);
    w.kill(R4);
    let now = w.now;
    w[lane].change_network(now, &sets(&NEW, &[]));
    w.run();
    assert_eq!(w.relays[R2].puts.last().unwrap().0.shares[0].polynomial, 1);
    w.exit(lane);

    w.revive(R3);
    w.network = Arc::new(sets(&NEW, &[]));
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["ship it"]);
}

#[test]
fn mail_follows_its_recipient_to_another_home_with_shares_for_that_one() {
    let home = |set: &str, previous: Option<&str>| Home {
        set: set.parse().unwrap(),
        previous: previous.map(|it| it.parse().unwrap()),
    };
    let homes = |bob: Home| {
        let of = [("alice", home("east", None)), ("bob", bob.clone())];
        let of = Arc::new(BTreeMap::from(of.map(|(name, home)| (name.parse().unwrap(), home))));
        let at = |here, network| Network { homes: Some(Homes { here, of: of.clone() }), ..network };
        let east = at(home("east", None), sets(&OLD, &[]));
        let moving = bob.previous.is_some().then(|| at(bob, sets(&[4, 5, 6], &OLD)));
        [east].into_iter().chain(moving).map(Arc::new).collect::<Vec<_>>()
    };
    let mut w = ManualWorld::of(protected(7, Sealed));
    w.network = homes(home("east", None)).remove(0);
    let lane = w.lane("alice", "bob");
    w.relays[R1].stalled = true;
    w.relays[R3].stalled = true;
    w.send(lane, "ship it");
    let now = w.now;
    w[lane].change_networks(now, homes(home("west", Some("east"))));
    w.pass(2 * SECOND);
    assert!(w[lane].outcome(0).unwrap().is_ok());
    let polynomial = |relay: RelayId| w.relays[relay].puts[0].0.shares[0].polynomial;
    assert_eq!([R2, 3, 4, 5].map(polynomial), [0, 1, 1, 1]);

    w.relays[R4].tamper = spoil;
    w.network = Arc::new(sets(&[4, 5, 6], &[]));
    let bob = w.inbox("bob");
    assert_eq!(w.next(bob).unwrap().envelope().dissented, ["r4"]);
}

/// Alice has a lane to bob, and of the old set only r2 answers.
fn on_old_set() -> (ManualWorld, Lane) {
    let mut w = ManualWorld::of(protected(5, Sealed));
    w.network = Arc::new(sets(&OLD, &[]));
    let lane = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Stored), None);
    w.relays[R1].stalled = true;
    w.relays[R3].stalled = true;
    (w, lane)
}

fn stored_by_r2_alone(text: &str) -> (ManualWorld, Lane) {
    let (mut w, lane) = on_old_set();
    w.send(lane, text);
    assert!(w.relays[R2].written > 0 && w[lane].outcome(0).is_none());
    (w, lane)
}

fn rotate(w: &mut ManualWorld, lane: Lane) {
    let now = w.now;
    w[lane].change_network(now, &sets(&NEW, &OLD));
    w.run();
}

/// R4 has stored it, so r2 would make a majority.
#[track_caller]
fn assert_unsent(w: &mut ManualWorld, lane: Lane) {
    w.pass(2 * SECOND);
    assert!(w.relays[R4].written > 0);
    assert!(w[lane].outcome(0).is_none());
}

/// The send succeeds. With the sender gone, r2 started again from its disk and r3 lying, the new set
/// delivers it.
#[track_caller]
fn assert_opens_from_r2_and_r4(w: &mut ManualWorld, lane: Lane, text: &str) {
    w.pass(3 * SECOND);
    assert!(w[lane].outcome(0).unwrap().is_ok());
    w.relays[R3].stalled = false;
    w.relays[R3].tamper = spoil;
    w.run();
    w.exit(lane);
    w.kill(R2);
    w.revive(R2);
    w.network = Arc::new(sets(&NEW, &[]));
    let bob = w.inbox("bob");
    assert!(w.texts(bob) == [text]);
    assert_eq!(w[bob].named(), ["r3"]);
}

fn spoil(mut frame: Frame) -> Option<Frame> {
    if let Frame::Vote(vote) = &mut frame {
        vote.shares.iter_mut().for_each(|share| share.value[0] ^= 1);
    }
    Some(frame)
}

/// A sealed network of the relays with these numbers.
fn sets(current: &[usize], previous: &[usize]) -> Network {
    let previous = (!previous.is_empty()).then_some((previous, Timestamp(START.0 + 60_000)));
    protected(1, Sealed).with_sets(current, previous).unwrap()
}
