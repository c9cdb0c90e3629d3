//! What reaches a relay's disk, and what is said about it.

use mirrornet_common::{Frame, Limits, frame::Code};
use mirrornet_sender::{LaneOptions, SendError};
use mirrornet_world::*;

#[test]
fn a_round_is_forwarded_before_the_sync_and_called_stored_only_after_it() {
    let mut w = ManualWorld::new(1);
    let bob = w.inbox("bob");
    let vote = round(fields("alice", 1, 0), &["m"]);
    w.relays[0].disk_hangs = true;
    assert_eq!(w.put_at(0, &vote), []);
    assert!(w.next(bob).is_some());
    w.pass(GAP_WAIT);
    // Putting it again is no short cut.
    let alice = w.dial("alice", 0);
    assert_eq!(w.say(alice, Frame::Put(vote.clone())), []);

    w.relays[0].disk_hangs = false;
    assert_eq!(w.listen(alice), [Frame::Stored(vote.header.round())]);
    assert_eq!(w.relays[0].disk.len(), 1);
}

#[test]
fn what_was_reported_as_sent_survives_the_death_of_every_process() {
    let mut w = ManualWorld::new(5);
    let alice = w.lane("alice", "bob");
    let texts = ["a", "b", "c"];
    for text in texts {
        let number = w.send(alice, text);
        assert_eq!(w[alice].report(number).stored(), 5);
    }
    w.exit(alice);
    (0..5).for_each(|relay| w.kill(relay));
    (2..5).for_each(|relay| w.revive(relay));
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), texts);
}

#[test]
fn a_round_acknowledged_before_the_flush_never_touches_the_disk() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(alice, "m");
    assert_eq!(w.texts(bob), ["m"]);
    w.pass(SECOND);
    assert!(w[alice].report(0).delivered());
    assert!(w.relays.iter().all(|host| host.written == 0));
}

#[test]
fn a_round_acknowledged_during_its_sync_is_deleted_after_it() {
    let mut w = ManualWorld::new(1);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.relays[0].disk_hangs = true;
    w.send(alice, "m");
    w.pass(SECOND);
    assert_eq!(w.texts(bob), ["m"]);
    w.relays[0].disk_hangs = false;
    w.pass(SECOND);
    assert_eq!((w.relays[0].written, w.relays[0].disk.len()), (1, 0));
}

#[test]
fn a_relay_that_is_stopping_writes_at_once_what_was_waiting_for_a_receipt() {
    let mut w = ManualWorld::new(1);
    let alice = w.lane("alice", "bob");
    let _bob = w.inbox("bob");
    w.send(alice, "m");
    assert!(w.relays[0].disk.is_empty());
    w.relays[0].machine().handle_stop();
    w.run();
    assert_eq!(w.relays[0].disk.len(), 1);
}

#[test]
fn a_failed_write_gives_refusals_and_service_resumes() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    w.send(alice, "before");
    w.relays.iter_mut().for_each(|host| host.disk_fails = true);
    let lost = w.send(alice, "lost");
    let error = w[alice].error(lost);
    assert!(matches!(error, SendError::Refused(report) if report.stored() == 0));
    assert!(error.to_string().contains("r1 refused it: the relay's disk is full"), "{error}");
    let answers = w.put_at(0, &round(fields("carol", 1, 0), &["m"]));
    assert!(matches!(&answers[..], [Frame::Refused(_, why)] if why.code == Code::DISK));

    w.relays.iter_mut().for_each(|host| host.disk_fails = false);
    w.pass(SECOND);
    let after = w.send(alice, "after");
    assert_eq!(w[alice].report(after).stored(), 3);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["before", "after"]);
}

#[test]
fn a_relay_that_returns_or_finds_room_is_filled_in() {
    let mut w = ManualWorld::new(5);
    let alice = w.lane("alice", "bob");
    w.kill(3);
    w.relays[4].disk_fails = true;
    w.send(alice, "m");
    w.pass(GRACE);
    assert_eq!(w[alice].report(0).stored(), 3);

    w.revive(3);
    w.relays[4].disk_fails = false;
    w.pass(5 * SECOND);
    assert_eq!(w.backlogs(), [1; 5]);
    (0..2).for_each(|relay| w.kill(relay));
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["m"]);
}

#[test]
fn a_volatile_round_is_never_written_and_dies_with_the_relays() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane_with("alice", "bob", LaneOptions::default().volatile(true), None);
    w.send(alice, "kept");
    w.pass(GAP_WAIT);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["kept"]);
    w.send(alice, "lost");
    assert_eq!(w[alice].report(1).stored(), 3);
    assert_eq!(w[alice].anchor(), None);

    w.exit(alice);
    (0..3).for_each(|relay| w.kill(relay));
    (0..3).for_each(|relay| w.revive(relay));
    assert_eq!(w.backlogs(), [0; 3]);
    assert!(w.relays.iter().all(|host| host.written == 0));
}

#[test]
fn space_comes_back_max_skew_after_expiry() {
    let mut w = ManualWorld::with_limits(3, Limits { max_skew: 5 * SECOND, ..Limits::default() });
    let alice = w.lane_with("alice", "bob", LaneOptions::default().ttl(10 * SECOND), None);
    w.send(alice, "m");
    w.pass(15 * SECOND);
    assert_eq!(w.backlogs(), [1; 3]);
    w.pass(2 * SECOND);
    assert_eq!(w.backlogs(), [0; 3]);
    assert!(w.relays.iter().all(|host| host.disk.is_empty()));
}

#[test]
fn a_relay_whose_disk_lags_stops_reading_from_the_senders_that_fill_it() {
    let mut w = ManualWorld::new(1);
    w.relays[0].disk_hangs = true;
    let lanes = [(); 3].map(|()| w.lane("alice", "dave"));
    for lane in lanes {
        w.send(lane, vec![0; 15 << 20]);
    }
    assert!((32 << 20..33 << 20).contains(&w.relays[0].backlog().bytes));
    let carol = w.lane("carol", "bob");
    let bob = w.inbox("bob");
    w.send(carol, "m");
    assert_eq!(w.texts(bob), ["m"]);

    w.relays[0].disk_hangs = false;
    w.run();
    assert!(lanes.into_iter().all(|lane| w[lane].report(0).stored() == 1));
}

#[test]
fn rounds_behind_a_failed_write_are_refused_and_the_disk_is_left_alone() {
    let mut w = ManualWorld::new(1);
    let alice = w.dial("alice", 0);
    w.relays[0].disk_hangs = true;
    w.relays[0].disk_fails = true;
    for first in 0..3 {
        assert_eq!(w.say(alice, Frame::Put(round(fields("alice", 1, first), &["m"]))), []);
    }
    w.relays[0].disk_hangs = false;
    let refused =
        |frame: &&Frame| matches!(frame, Frame::Refused(_, why) if why.code == Code::DISK);
    assert_eq!(w.listen(alice).iter().filter(refused).count(), 3);
    assert_eq!(w.relays[0].backlog().rounds, 0);
}
