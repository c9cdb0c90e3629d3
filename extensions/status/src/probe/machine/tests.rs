use mirrornet_common::{
    Digest, Keyring, LaneId, Network, SecretKey, Timestamp,
    frame::{Code, backlog::BacklogSize},
};

use super::*;

const DEADLINE: u64 = 5000;

fn at(millis: u64) -> Now {
    Now { wall: Timestamp(1_000_000 + millis), tick: Duration::from_millis(millis) }
}

fn canaries(seed: u8) -> CanaryFactory {
    let network = Network::numbered("test", 1, &["alice"]).unwrap();
    let keys = Keyring { current: SecretKey::from_seed([1; 32]), earlier: Vec::new() };
    CanaryFactory::new(&network, &"alice".parse().unwrap(), &keys, [seed; 32])
}

/// A probe whose check has begun, and its first canary.
fn checking() -> (Probe, Vote) {
    let mut probe = Probe::new(canaries(0));
    probe.handle_up(at(0));
    probe.begin(at(0), at(DEADLINE).tick, at(0).wall);
    let canary = put(&mut probe);
    (probe, canary)
}

fn frames(probe: &mut Probe) -> Vec<Frame> {
    std::iter::from_fn(|| probe.poll_frame()).collect()
}

#[track_caller]
fn put(probe: &mut Probe) -> Vote {
    match frames(probe).pop() {
        Some(Frame::Put(vote)) => vote,
        other => panic!("the last frame is {other:?}"),
    }
}

fn stored(canary: &Vote) -> Frame {
    Frame::Stored(canary.header.round())
}

fn receipts(probe: &mut Probe) -> usize {
    frames(probe).iter().filter(|frame| matches!(frame, Frame::Receipt(_))).count()
}

#[test]
fn two_whole_canaries_settle_a_check_and_the_faster_is_the_round_trip() {
    let (mut probe, first) = checking();
    probe.handle_frame(at(90), Frame::Vote(first.clone()));
    assert!(!probe.is_done(false));
    let second = put(&mut probe);
    probe.handle_frame(at(91), Frame::Receipt(probe.canaries.receipt(&first.header.lane)));
    probe.handle_frame(at(100), Frame::Vote(second));
    assert!(probe.is_done(false) && !probe.is_done(true));
    assert_eq!(
        probe.finish(),
        ProbeResult { round_trip: Some(at(10).tick), ..ProbeResult::default() }
    );
    assert_eq!(receipts(&mut probe), 1);
}

#[test]
fn any_change_to_a_canary_is_a_lie() {
    let changes: [fn(&mut Vote); 4] = [
        |vote| vote.body = Body::Absent,
        |vote| vote.body = Body::Attached(vec![0; vote.header.body_len as usize].into()),
        |vote| vote.body_hash = Digest([0; 32]),
        |vote| {
            let mut fields = vote.header.fields().clone();
            fields.to.inbox = None;
            vote.header = fields.encode();
        },
    ];
    for change in changes {
        let (mut probe, mut canary) = checking();
        change(&mut canary);
        probe.handle_frame(at(1), Frame::Vote(canary));
        assert!(probe.is_done(true));
        // Hanging up does not take it back.
        probe.handle_down();
        assert_eq!(probe.finish().lie, Some(Cause::Altered));
    }
}

#[test]
fn a_round_that_nobody_sent_and_a_receipt_that_nobody_gave_are_lies() {
    let (mut probe, canary) = checking();
    probe.handle_frame(at(1), Frame::Receipt(probe.canaries.receipt(&canary.header.lane)));
    assert_eq!(probe.finish().lie, Some(Cause::FalseReceipt));

    let mut fields = canary.header.fields().clone();
    fields.lane.id = LaneId(fields.lane.id.0.wrapping_add(1));
    probe.handle_frame(at(2), Frame::Vote(Vote { header: fields.encode(), ..canary }));
    assert_eq!(probe.finish().lie, Some(Cause::Invented));
}

#[test]
fn a_relay_that_stores_and_then_says_nothing_is_only_silent() {
    let (mut probe, first) = checking();
    probe.handle_frame(at(1000), stored(&first));
    assert_eq!(probe.poll_timeout(), Some(at(3000).tick));
    probe.handle_timeout(at(3000));
    put(&mut probe);
    assert_eq!(probe.finish(), ProbeResult { stored: true, ..ProbeResult::default() });
    assert_eq!(receipts(&mut probe), 2);
}

#[test]
fn one_that_goes_on_answering_has_kept_the_canary_or_its_body() {
    for (votes, cause) in [(false, Cause::NotForwarded), (true, Cause::Withheld)] {
        let (mut probe, first) = checking();
        probe.handle_frame(at(0), stored(&first));
        if votes {
            probe.handle_frame(at(1), Frame::Vote(Vote { body: Body::Stored, ..first.clone() }));
            assert_eq!(frames(&mut probe), [Frame::Fetch(first.header.round())]);
        }
        probe.handle_timeout(at(2499));
        assert_eq!(frames(&mut probe), []);
        probe.handle_timeout(at(2500));
        let second = put(&mut probe);
        probe.handle_frame(at(2501), stored(&second));
        assert_eq!(probe.finish().withheld, Some(cause));
    }
}

#[test]
fn what_an_honest_relay_sends_late_or_twice_is_no_lie() {
    let (mut probe, late) = checking();
    probe.finish();
    probe.begin(at(6000), at(9000).tick, at(6000).wall);
    let canary = put(&mut probe);
    let refusal = Frame::Refused(late.header.round(), Reason::new(Code::RATE, ""));
    let receipt = Frame::Receipt(probe.canaries.receipt(&late.header.lane));
    for frame in [stored(&late), refusal, Frame::Vote(late), receipt] {
        probe.handle_frame(at(6001), frame);
    }
    assert_eq!(receipts(&mut probe), 1);
    probe.handle_frame(at(6002), Frame::Vote(canary.clone()));
    probe.handle_frame(at(6003), Frame::Vote(canary));
    assert_eq!(
        probe.finish(),
        ProbeResult { round_trip: Some(at(2).tick), ..ProbeResult::default() }
    );
}

#[test]
fn a_restart_that_loses_a_stored_canary_starts_the_check_again() {
    let (mut probe, lost) = checking();
    probe.handle_frame(at(1), stored(&lost));
    probe.handle_down();
    probe.handle_up(at(3000));
    let again = put(&mut probe);
    probe.handle_frame(at(3001), stored(&again));
    assert_eq!(probe.finish().withheld, None);
}

#[test]
fn the_clock_is_read_against_the_middle_of_the_round_trip_whatever_it_says() {
    for (clock, millis) in [(at(5050).wall, 5000), (Timestamp(u64::MAX), i64::MAX)] {
        let (mut probe, _) = checking();
        let to = Some(BacklogSize { rounds: 1, bytes: 2 });
        let backlog = Backlog { to, clock: Some(clock), ..Backlog::default() };
        probe.handle_frame(at(100), Frame::Backlog(backlog.clone().into()));
        let seen = probe.finish();
        assert_eq!(seen.backlog, Some(backlog));
        assert_eq!(seen.clock, Some(ClockOffset { millis, error: at(50).tick }));
    }
}

#[test]
fn a_relay_that_reads_nothing_costs_a_bounded_queue() {
    let (mut probe, canary) = checking();
    probe.finish();
    (0..1000).for_each(|_| probe.handle_frame(at(1), Frame::Vote(canary.clone())));
    assert_eq!(frames(&mut probe).len(), MAX_OUTBOX);
}
