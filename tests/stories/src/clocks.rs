//! Nothing expires, and nothing is forgotten, on one clock's word.

use std::time::Duration;

use mirrornet_common::{Frame, HeaderFields, Limits, Timestamp, Vote, frame::backlog::Backlog};
use mirrornet_receiver::record::{Forgotten, Record};
use mirrornet_world::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const TWO_DAYS_MS: i64 = 2 * DAY.as_millis() as i64;

/// A message that is sent now, on a lane of its own.
fn living(w: &ManualWorld, lane: u128, ttl: Duration, text: &str) -> Vote {
    let sent_at = w.now.wall;
    round(HeaderFields { sent_at, expires_at: sent_at + ttl, ..fields("alice", lane, 0) }, &[text])
}

fn claiming(frame: Frame, clock: Timestamp) -> Option<Frame> {
    let Frame::Backlog(backlog) = frame else { return Some(frame) };
    Some(Frame::Backlog(Backlog { clock: Some(clock), ..*backlog }.into()))
}

#[test]
fn a_clock_that_jumps_ahead_while_connected_expires_and_forgets_nothing() {
    let mut w = ManualWorld::new(3);
    w.relays[0].tamper = |frame| claiming(frame, Timestamp(u64::MAX));
    let bob = w.inbox_with("bob", Default::default(), Some(DAY));
    w.put(&living(&w, 1, DAY, "taken"));
    assert_eq!(w.texts(bob), ["taken"]);
    w.put(&living(&w, 2, DAY, "waiting"));

    w.clock(bob).set(TWO_DAYS_MS);
    w.pass(GAP_WAIT);
    w.put(&living(&w, 3, 5 * SECOND, "during"));
    assert_eq!(w.texts(bob), ["waiting", "during"]);
    w.clock(bob).set(0);
    w.put(&living(&w, 4, 5 * SECOND, "after"));
    assert_eq!(w.texts(bob), ["after"]);
    assert!(w[bob].notices().is_empty());
    assert_eq!(w[bob].disk.rows().len(), 4, "each lane has its record, and the sender has none");
}

#[test]
fn a_message_that_only_the_local_clock_calls_expired_waits_for_the_relays() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&round(fields("alice", 1, 0), &["taken", "in the same round"]));
    w.put(&round(after(1, 1, fields("alice", 1, 2)), &["in the next"]));
    assert!(w.next(bob).is_some());
    (0..3).for_each(|relay| w.kill(relay));
    w.clock(bob).set(TWO_DAYS_MS);
    w.pass(GAP_WAIT);
    assert!(w.texts(bob).is_empty());

    w.clock(bob).set(0);
    w.pass(SECOND);
    assert!(w[bob].receiver.has_message());
    assert_eq!(w.texts(bob), ["in the same round", "in the next"]);
}

#[test]
fn a_clock_that_is_ahead_within_max_skew_expires_a_request_only_when_the_relays_do() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.clock(bob).set(240_000);
    w.put(&living(&w, 1, 5 * SECOND, "in time"));
    assert_eq!(w.texts(bob), ["in time"]);
    w.put(&living(&w, 2, 5 * SECOND, "too late"));
    w.pass(6 * SECOND);
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["expired 0..1"]);
}

#[test]
fn a_message_that_expired_while_the_machine_slept_is_not_delivered() {
    let mut w = ManualWorld::new(3);
    w.relays[0].tamper = |frame| claiming(frame, Timestamp(1));
    let bob = w.inbox("bob");
    w.put(&living(&w, 1, 5 * SECOND, "stale"));
    // The monotonic clock stands still meanwhile.
    w.now.wall = w.now.wall + 60 * SECOND;
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["expired 0..1"]);
}

#[test]
fn a_majority_that_turns_its_clocks_back_revives_no_old_mail() {
    let mut w = ManualWorld::new(3);
    let old = living(&w, 1, 5 * SECOND, "old");
    w.relays.iter_mut().for_each(|host| host.tamper = |frame| claiming(frame, START));
    w.pass(DAY);
    let bob = w.inbox("bob");
    for vote in [old, living(&w, 2, 5 * SECOND, "new")] {
        (0..3).for_each(|relay| w.vote(relay, bob, &vote));
    }
    assert_eq!(w.texts(bob), ["new"]);
}

#[test]
fn a_mark_that_the_first_release_pushed_into_the_future_expires_nothing() {
    let mut w = ManualWorld::new(3);
    w.put(&living(&w, 1, DAY / 2, "waiting"));
    let mark = Record::Forgotten("alice".parse().unwrap(), Forgotten::Unconfirmed(START + DAY));
    let bob = w.inbox_with("bob", [mark.encode()].into(), None);
    assert_eq!(w.texts(bob), ["waiting"]);
    w.pass(2 * SECOND);
    let bob = w.restart(bob);
    w.put(&living(&w, 2, 5 * SECOND, "a request"));
    assert_eq!(w.texts(bob), ["a request"]);
}

#[test]
fn mail_that_is_sent_after_every_clock_has_been_wrong_together_is_delivered() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    w.put(&living(&w, 1, DAY, "taken"));
    assert_eq!(w.texts(bob), ["taken"]);
    assert_eq!(w[bob].disk.lane_count(), 1);
    w.now.wall = START + 2 * DAY;
    w.pass(5 * SECOND);
    assert_eq!(w[bob].disk.lane_count(), 0, "the lane's record is forgotten");

    w.now.wall = START + 5 * SECOND;
    w.put(&living(&w, 2, 5 * SECOND, "a request"));
    assert_eq!(w.texts(bob), ["a request"]);
}

#[test]
fn a_relay_expires_mail_by_a_clock_that_an_agent_has_shared_or_by_time_that_it_has_counted() {
    let mut w = ManualWorld::with_limits(1, Limits { max_skew: SECOND, ..Limits::default() });
    w.put(&living(&w, 1, 10 * SECOND, "brief"));
    w.put(&living(&w, 2, DAY, "lasting"));
    w.kill(0);
    w.now.wall = START + 2 * DAY;
    w.revive(0);
    w.pass(5 * SECOND);
    assert_eq!(w.backlogs(), [2]);
    w.pass(10 * SECOND);
    assert_eq!(w.backlogs(), [1]);

    // Neither does a monotonic clock that leaps count for much.
    w.now.tick += 2 * DAY;
    w.fire_timers();
    assert_eq!(w.backlogs(), [1]);
    w.dial("bob", 0);
    w.pass(SECOND);
    assert_eq!(w.backlogs(), [0]);
}
