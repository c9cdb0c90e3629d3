//! Senders and receivers whose route sets change under them. Each story speaks for the relays.

use std::sync::Arc;

use mirrornet_common::{
    Arrival, Body, Content, Frame, HeaderFields, Network, OriginalMessage, Payload, Timestamp,
    Verdict, Vote, body,
    frame::{Code, Reason, SubscriptionState, backlog::Backlog},
};
use mirrornet_sender::{LaneOptions, Report, SendError, Wait};
use mirrornet_world::*;

const DEADLINE: Timestamp = Timestamp(START.0 + 60_000);

#[test]
fn two_liars_from_each_set_are_no_majority() {
    let mut bob = Bob::on(sets(&[3, 4, 5, 6, 7], &[1, 2, 3, 4, 5]));
    bob.votes(&[1, 2, 6, 7], &message("alice", 0, "forged"));
    assert!(bob.next().is_none());
    bob.votes(&[3, 4, 5], &message("alice", 0, "true"));
    assert_eq!(bob.next().unwrap().envelope().dissented, ["r6", "r7", "r1", "r2"]);
}

#[test]
fn the_previous_set_delivers_until_its_deadline_and_never_after() {
    let mut bob = Bob::on(sets(&[2, 3, 4], &[1, 2, 3]));
    bob.votes(&[1, 2], &message("alice", 0, "in time"));
    assert!(bob.next().is_some());

    bob.votes(&[1], &message("alice", 1, "half in time"));
    bob.w.now.wall = DEADLINE;
    bob.votes(&[2], &message("alice", 1, "half in time"));
    bob.w.now.wall = START;
    bob.votes(&[1, 2], &message("alice", 2, "after the clock stepped back"));
    assert!(bob.next().is_none());
}

#[test]
fn the_previous_set_counts_again_if_only_a_wrong_clock_had_reached_its_deadline() {
    let mut bob = Bob::on(sets(&[2, 3, 4], &[1, 2, 3]));
    bob.hears(
        &[3, 4],
        &Frame::Backlog(Backlog { clock: Some(START), ..Backlog::default() }.into()),
    );
    for (wall, is_delivered) in [(DEADLINE, false), (START, true)] {
        bob.w.now.wall = wall;
        bob.votes(&[1, 2], &message("alice", 0, "m"));
        assert_eq!(bob.next().is_some(), is_delivered);
    }
}

#[test]
fn the_previous_set_cannot_report_another_consumer_after_its_deadline() {
    for (wall, is_believed) in [(START, true), (DEADLINE, false)] {
        let mut bob = Bob::on(sets(&[2, 3, 4], &[1, 2, 3]));
        bob.w.now.wall = wall;
        bob.hears(&[1, 2], &Frame::Subscription { inbox: None, state: SubscriptionState::Shared });
        let presence = bob.process().receiver.presence();
        assert_eq!(presence.sets.is_met_by(presence.shared), is_believed);
    }
}

#[test]
fn relays_that_join_bring_a_new_consumer_nothing_that_the_old_ones_saw_settled() {
    for relays_hear_first in [true, false] {
        let mut w = ManualWorld::new(7);
        let rotated = Arc::new(sets(&[4, 5, 6], &[1, 2, 3]));
        let tell_relays = |w: &mut ManualWorld| {
            for relay in 0..6 {
                w.call_relay(relay, |it, _| it.handle_network(rotated.clone()));
            }
        };
        if relays_hear_first {
            tell_relays(&mut w);
        }
        w.network = Arc::new(sets(&[1, 2, 3], &[]));
        let behind = w.inbox("bob");
        // Only the relays' memory of an overlap reaches back over so many receipts.
        let count = if relays_hear_first { 100 } else { 10 };
        for number in 0..count {
            w.put(&message("alice", number, "settled"));
            assert_eq!(w.texts(behind), ["settled"]);
            w.run();
        }
        w.stop(behind);
        tell_relays(&mut w);
        w.put(&message("alice", count, "new"));

        w.network = rotated.clone();
        let address = "bob".parse().unwrap();
        let next = w.add_agent("bob".parse().unwrap());
        let process = ConsumerProcess::new(w.now, rotated.clone(), address, 1 << 64, false, None);
        w.start_agent(next, process);
        w.pass(3 * SECOND);
        let poll = |it: &mut ConsumerProcess, now| it.call(now, |pool, to| pool.poll_task(now, to));
        let first = (0..2 * count).find_map(|_| {
            w.run();
            w.call(next, poll).flatten()
        });
        assert_eq!(first.unwrap().arrival.number(), count);
    }
}

#[test]
fn a_relay_inherits_no_vote_with_its_index() {
    let mut bob = Bob::on(sets(&[1, 2, 3], &[]));
    bob.votes(&[1], &message("alice", 0, "forged"));
    // The newcomer does not connect at first, since that would withdraw its index's votes anyway.
    bob.w.kill(3);
    assert_eq!(bob.change(sets(&[2, 3, 4], &[])), 1);
    bob.votes(&[2], &message("alice", 0, "forged"));
    assert!(bob.next().is_none());

    bob.w.revive(3);
    bob.votes(&[3, 4], &message("alice", 0, "true"));
    assert_eq!(bob.next().unwrap().envelope().dissented, ["r2"]);
}

#[test]
fn a_relay_inherits_no_blame_with_its_index_and_those_that_left_are_still_named() {
    let mut bob = Bob::on(sets(&[1, 2, 3], &[]));
    bob.votes(&[1], &message("alice", 0, "forged"));
    bob.votes(&[2, 3], &message("alice", 0, "true"));
    assert_eq!(bob.change(sets(&[3, 4, 5], &[])), 2);
    let delivered = bob.next().unwrap();
    assert_eq!(delivered.envelope().agreed, ["r3", "r2"]);
    assert_eq!(delivered.envelope().dissented, ["r1"]);
    assert_eq!(bob.process().receiver.dissent(), []);
}

#[test]
fn a_sender_that_leaves_has_nothing_more_delivered_until_it_returns() {
    let listed = sets(&[1, 2, 3], &[]);
    let mut unlisted = listed.clone();
    Arc::make_mut(&mut unlisted.agents).retain(|agent| *agent != "alice");
    let mail = [round(fields("alice", 1, 0), &["a", "b"]), message("alice", 2, "c")];

    let mut bob = Bob::on(listed.clone());
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(bob.text().unwrap(), "a");
    bob.change(unlisted);
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(bob.text(), None);

    let subscribes = |bob: &mut Bob| {
        let frames = std::iter::from_fn(|| bob.process().receiver.poll_frame(0));
        frames.filter(|frame| matches!(frame, Frame::Subscribe { .. })).count()
    };
    // What was queued before the change would otherwise pass for a new subscription.
    subscribes(&mut bob);
    bob.change(listed);
    assert_eq!(subscribes(&mut bob), 1);
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(std::iter::from_fn(|| bob.text()).collect::<Vec<_>>(), ["b", "c"]);
}

#[test]
fn a_dead_letter_that_a_change_has_dropped_comes_again_under_the_id_of_its_copy() {
    let listed = sets(&[1, 2, 3], &[]);
    let mut unlisted = listed.clone();
    Arc::make_mut(&mut unlisted.agents).retain(|agent| *agent != "bob");
    let first = message("alice", 0, "b");
    let original = OriginalMessage {
        id: first.header.round().first,
        inbox: None,
        sent_at: START,
        digest: first.body_hash,
        attempts: 5,
        reason: String::new(),
    };
    let mut body = body::Builder::with_capacity(0);
    body.push(&Payload::from("a").into());
    body.push(&Content { original: Some(original.into()), ..Payload::from("b").into() });
    let copies = Vote::carrying(HeaderFields { count: 2, ..fields("bob", 2, 0) }, body.finish());

    let mut bob = Bob::on(listed.clone());
    bob.votes(&[1, 2], &copies);
    assert_eq!(bob.text().unwrap(), "a");
    bob.change(unlisted);
    bob.change(listed);
    bob.votes(&[1, 2], &copies);
    assert_eq!(bob.text().unwrap(), "b");
}

#[test]
fn new_mail_waits_for_as_long_as_the_previous_set_is_handing_over_its_backlog() {
    let mut bob = Bob::on(sets(&[4, 5, 6], &[1, 2, 3]));
    bob.votes(&[4, 5], &round(after(1, 0, fields("alice", 1, 1)), &["second"]));
    for number in 0..8 {
        bob.w.pass(GAP_WAIT / 2);
        bob.votes(&[1, 2], &message("carol", number, "ahead in the backlog"));
        assert_eq!(bob.text().unwrap(), "ahead in the backlog");
        assert_eq!(bob.text(), None);
    }
    bob.votes(&[1, 2], &message("alice", 0, "first"));
    assert_eq!([bob.text().unwrap(), bob.text().unwrap()], ["first", "second"]);
}

#[test]
fn a_gap_is_not_held_open_by_live_traffic_a_minority_or_a_set_that_is_past_it() {
    // Who votes for the round that waits, who for other mail, and whether that is fresh.
    let cases: [(&[usize], &[usize], bool); 4] = [
        (&[4, 5], &[1, 2], true),
        (&[4, 5], &[1], false),
        (&[4, 5], &[1, 4, 5], false),
        (&[4, 5, 1, 2], &[1, 2], false),
    ];
    for (voters, others, fresh) in cases {
        let mut bob = Bob::on(sets(&[4, 5, 6], &[1, 2, 3]));
        bob.w.pass(GAP_WAIT);
        bob.votes(voters, &round(after(1, 0, fields("alice", 1, 1)), &["second"]));
        bob.w.pass(GAP_WAIT / 2);
        let sent_at = if fresh { bob.w.now.wall } else { START };
        bob.votes(others, &round(HeaderFields { sent_at, ..fields("carol", 1, 0) }, &["other"]));
        assert_ne!(bob.text().as_deref(), Some("second"));
        bob.w.pass(GAP_WAIT / 2);
        assert_eq!(bob.text().as_deref(), Some("second"), "{voters:?} {others:?}");
    }
}

#[test]
fn a_full_new_home_fails_no_send_that_the_old_one_may_still_deliver() {
    for old_is_full in [false, true] {
        let mut alice = Alice::on(sets(&[4, 5, 6], &[1, 2, 3]), Wait::Stored);
        alice.submit().unwrap();
        alice.refuses(&[4, 5, 6], Code::MAILBOX_FULL);
        assert!(alice.outcome().is_none());
        if old_is_full {
            alice.refuses(&[1, 2], Code::MAILBOX_FULL);
            assert!(matches!(alice.outcome(), Some(Err(SendError::Refused(_)))));
        } else {
            alice.answers(&[1, 2], accepted);
            assert!(alice.outcome().unwrap().unwrap().delivered());
        }
    }
    let mut alice = Alice::on(sets(&[4, 5, 6], &[1, 2, 3]), Wait::Stored);
    alice.submit().unwrap();
    alice.refuses(&[4, 5], Code::NOT_ALLOWED);
    assert!(matches!(alice.outcome(), Some(Err(SendError::Refused(_)))));
}

#[test]
fn each_set_gets_carriers_of_its_own() {
    let current = [3, 4, 5, 6, 7];
    let previous = [1, 2, 3];
    let mut alice = Alice::on(sets(&current, &previous), Wait::Stored);
    for _ in 0..20 {
        alice.submit().unwrap();
        let carriers: Vec<_> = (1..=7).filter(|&r| alice.put(r).body != Body::Absent).collect();
        let among = |set: &[usize]| carriers.iter().filter(|relay| set.contains(relay)).count();
        assert!(among(&current) >= 3 && among(&previous) >= 2, "{carriers:?}");
    }
}

#[test]
fn receipts_are_not_pooled_across_sets() {
    for wait in [Wait::Stored, Wait::Delivered] {
        let mut alice = Alice::on(sets(&[2, 3, 4], &[1, 2, 3]), wait);
        alice.submit().unwrap();
        alice.answers(&[1, 4], accepted);
        alice.w.pass(GRACE);
        assert!(alice.outcome().is_none());
        alice.answers(&[2], accepted);
        assert!(alice.outcome().unwrap().unwrap().delivered());
    }
}

#[test]
fn stored_is_not_pooled_across_sets() {
    let mut alice = Alice::on(sets(&[2, 3, 4], &[1, 2, 3]), Wait::Stored);
    alice.submit().unwrap();
    alice.answers(&[1, 4], stored);
    alice.w.pass(2 * GRACE);
    assert!(alice.outcome().is_none());
    alice.answers(&[3], stored);
    alice.w.pass(GRACE);
    assert_eq!(alice.outcome().unwrap().unwrap().stored(), 2);
}

#[test]
fn a_receipt_through_the_previous_set_counts_only_until_its_deadline() {
    for (wall, counts) in [(START, true), (DEADLINE, false)] {
        let network = sets(&[3, 4, 5], &[1, 2, 3]);
        let mut alice = Alice::on(network, Wait::Delivered);
        alice.submit().unwrap();
        let put = alice.put(1);
        alice.w.now.wall = wall;
        [1, 2].into_iter().for_each(|relay| alice.says(relay, accepted(&put)));
        assert_eq!(alice.outcome().is_some(), counts);
    }
}

#[test]
fn a_retired_relay_that_is_silent_gets_grace_and_fails_no_send() {
    for wait in [Wait::Stored, Wait::All] {
        let mut alice = Alice::on(sets(&[2, 3, 4], &[1, 2, 3]), wait);
        alice.submit().unwrap();
        alice.answers(&[2, 3, 4], stored);
        assert!(alice.outcome().is_none());
        alice.w.pass(GRACE);
        let report = alice.outcome().unwrap().unwrap();
        assert_eq!((report.stored(), report.routes().len()), (3, 3));
    }
}

#[test]
fn a_round_in_flight_is_carried_by_the_newcomer_which_inherits_no_answer() {
    let mut alice = Alice::on(sets(&[1, 2, 3], &[]), Wait::Stored);
    alice.submit().unwrap();
    alice.answers(&[1, 2], stored);
    alice.change(sets(&[2, 3, 4], &[]));
    alice.w.pass(GRACE);
    assert!(alice.outcome().is_none());

    let put = alice.put(4);
    assert_ne!(put.body, Body::Absent);
    alice.says(4, stored(&put));
    alice.w.pass(GRACE);
    assert_eq!(alice.outcome().unwrap().unwrap().stored(), 2);
}

#[test]
fn a_send_fails_if_a_smaller_set_has_too_few_of_its_carriers() {
    let mut alice = Alice::on(sets(&[1, 2, 3, 4, 5], &[]), Wait::Stored);
    alice.submit().unwrap();
    let (mut kept, carriers): (Vec<_>, Vec<_>) =
        (1..=5).partition(|&relay| alice.put(relay).body == Body::Absent);
    kept.push(carriers[0]);
    alice.change(sets(&kept, &[]));
    assert!(matches!(alice.outcome(), Some(Err(SendError::NoQuorum(_)))));
}

#[test]
fn a_newcomer_inherits_no_receipt() {
    let mut alice = Alice::on(sets(&[1, 2, 3], &[]), Wait::Delivered);
    alice.submit().unwrap();
    alice.answers(&[1], accepted);
    alice.change(sets(&[2, 3, 4], &[]));
    alice.answers(&[2], accepted);
    assert!(alice.outcome().is_none());
    alice.answers(&[4], accepted);
    assert!(alice.outcome().unwrap().unwrap().delivered());
}

#[test]
fn an_open_lane_takes_no_more_for_a_recipient_that_has_left() {
    let mut network = sets(&[1, 2, 3], &[]);
    let mut alice = Alice::on(network.clone(), Wait::Stored);
    Arc::make_mut(&mut network.agents).retain(|agent| *agent != "bob");
    alice.change(network);
    assert!(matches!(alice.submit(), Err(SendError::UnknownAgent(_))));
}

/// A network of the relays with these numbers.
fn sets(current: &[usize], previous: &[usize]) -> Network {
    network(1).with_sets(current, (!previous.is_empty()).then_some((previous, DEADLINE))).unwrap()
}

fn message(sender: &str, number: u64, text: &str) -> Vote {
    round(fields(sender, 1, number), &[text])
}

/// A world of relays `r1` to `r7` that do nothing by themselves. Its agents start on `network`.
fn silent_relays(network: Network) -> ManualWorld {
    let mut w = ManualWorld::new(7).stalled();
    w.network = Arc::new(network);
    w
}

/// A receiver. Its methods name each relay by the number in its name.
struct Bob {
    w: ManualWorld,
    inbox: Inbox,
}

impl Bob {
    fn on(network: Network) -> Self {
        let mut w = silent_relays(network);
        let inbox = w.inbox("bob");
        Self { w, inbox }
    }

    fn process(&mut self) -> &mut ReceiverProcess {
        &mut self.w[self.inbox]
    }

    /// Takes the next network, and returns how many indices pass from one relay to another.
    fn change(&mut self, next: Network) -> usize {
        let now = self.w.now;
        let reused = self.process().change_network(now, &next);
        self.w.run();
        reused.len()
    }

    fn hears(&mut self, relays: &[usize], frame: &Frame) {
        relays.iter().for_each(|relay| self.w.tell(relay - 1, self.inbox, frame.clone()));
    }

    fn votes(&mut self, relays: &[usize], vote: &Vote) {
        self.hears(relays, &Frame::Vote(vote.clone()));
    }

    fn next(&mut self) -> Option<Arrival> {
        self.w.next(self.inbox)
    }

    fn text(&mut self) -> Option<String> {
        Some(self.next()?.payload().as_str()?.to_owned())
    }
}

/// A sender with a lane to bob. Its methods name each relay by the number in its name.
struct Alice {
    w: ManualWorld,
    lane: Lane,
}

impl Alice {
    fn on(network: Network, wait: Wait) -> Self {
        let mut w = silent_relays(network);
        let lane = w.lane_with("alice", "bob", LaneOptions::default().wait(wait), None);
        Self { w, lane }
    }

    fn change(&mut self, next: Network) {
        let now = self.w.now;
        self.w[self.lane].change_network(now, &next);
        self.w.run();
    }

    fn submit(&mut self) -> Result<u64, SendError> {
        let now = self.w.now;
        self.w[self.lane].sender.submit(now, self.lane.id, &Payload::from("hello").into())
    }

    /// The next round that a relay is given.
    fn put(&mut self, relay: usize) -> Vote {
        let now = self.w.now;
        let key = self.w.relays[relay - 1].key;
        match self.w[self.lane].poll_frame(now, key) {
            Some(Frame::Put(vote)) => vote,
            other => panic!("r{relay} was given {other:?}"),
        }
    }

    fn says(&mut self, relay: usize, frame: Frame) {
        self.w.answer(relay - 1, self.lane, frame);
    }

    /// Each relay is given its next round, and answers it.
    fn answers(&mut self, relays: &[usize], answer: impl Fn(&Vote) -> Frame) {
        for &relay in relays {
            let put = self.put(relay);
            self.says(relay, answer(&put));
        }
    }

    fn refuses(&mut self, relays: &[usize], code: Code) {
        self.answers(relays, |put| Frame::Refused(put.header.round(), Reason::new(code, "no")));
    }

    /// What became of the first message, if that is known yet.
    fn outcome(&self) -> Option<Result<Report, SendError>> {
        self.w[self.lane].outcome(0).cloned()
    }
}

fn stored(put: &Vote) -> Frame {
    Frame::Stored(put.header.round())
}

fn accepted(put: &Vote) -> Frame {
    Frame::Receipt(receipt(put, put.header.numbers(), Verdict::Accepted))
}
