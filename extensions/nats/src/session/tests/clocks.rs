//! A wrong clock on this machine, and how the cluster's is found.

use super::*;

const TWO_DAYS: Duration = Duration::from_secs(2 * 24 * 60 * 60);
/// From version 2.9, whose last message came a day before [`NOW`].
const UNTIMED: &str = r#"{"state":{"last_seq":50,"last_ts":"2027-01-14T08:00:00.5Z"}}"#;

#[test]
fn nothing_is_deleted_when_only_this_machines_clock_has_moved_on() {
    let mut bob = subscribed();
    let wrong = Now { wall: NOW.wall + TWO_DAYS, tick: Duration::from_secs(60) };
    announce(&mut bob, 1, "alice", &round(0, 1));
    bob.sweep(wrong);
    let frame = Some(layout::pack_round(&round(1, 1)).0);
    let message = NodeMessage { seq: Some(2), frame, ..NodeMessage::default() };
    bob.handle_announced(wrong, "mirror1.new.mail.bob.alice", message);
    assert!(deleted(&mut bob).is_empty());
    assert_eq!(frames(&mut bob).len(), 2);
}

#[test]
fn agent_whose_clock_is_too_far_off_is_refused() {
    let bob = open("bob");
    assert_eq!(bob.check_clock(Now { wall: Timestamp(NOW.wall.0 - 700), ..NOW }), Ok(Some(700)));
    let outage = bob.check_clock(Now { wall: NOW.wall + TWO_DAYS, ..NOW }).unwrap_err();
    assert_eq!(outage.refusal, Some(Code::CLOCK));
    assert!(outage.text.contains("2days from bob's"), "{outage}");
}

#[test]
fn older_server_gives_the_time_by_storing_a_stamp() {
    let (mut bob, stamp) = stamping();
    answer(&mut bob, stamp, r#"{"seq":51}"#);
    assert!(!bob.is_open());
    let (id, _) = asked(&mut bob, "info.receipts").remove(0);
    answer(&mut bob, id, r#"{"state":{"last_seq":51,"last_ts":"2027-01-15T08:00:01Z"}}"#);
    assert!(bob.is_open());
    assert_eq!(deleted(&mut bob), [51]);
    assert_eq!(bob.check_clock(NOW), Ok(Some(1000)));
}

#[test]
fn route_that_is_too_full_for_a_stamp_can_still_be_read_and_claims_no_time() {
    let (mut bob, stamp) = stamping();
    answer(&mut bob, stamp, r#"{"error":{"err_code":10002}}"#);
    assert!(bob.is_open());
    assert_eq!(bob.check_clock(NOW), Ok(None));
    bob.handle_frame(NOW, Frame::BacklogQuery { histogram_end: None });
    let (id, _) = asked(&mut bob, "info").remove(0);
    answer(&mut bob, id, UNTIMED);
    assert!(matches!(bob.poll_frame(), Some(Frame::Backlog(answer)) if answer.clock.is_none()));
}

/// A new session with an older server, and the number of its request to store a stamp.
fn stamping() -> (Session, u64) {
    let mut bob = new_session("bob");
    asked(&mut bob, "info").into_iter().for_each(|(id, _)| answer(&mut bob, id, UNTIMED));
    assert!(!bob.is_open());
    let (id, _) = asked(&mut bob, "put.receipts.bob.bob").remove(0);
    (bob, id)
}
