//! Senders and receivers whose route sets change under them. Each story speaks for the relays.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Arrival, Body, Frame, HeaderFields, LaneId, Network, Now, Payload, Receipt, RelayIndex,
    Timestamp, Verdict, Vote,
    frame::{Code, Reason, SubscriptionState, backlog::Backlog},
};
use mirrornet_receiver::Receiver;
use mirrornet_sender::{LaneOptions, Report, SendError, Sender, Wait};

use crate::world::{GAP_WAIT, GRACE, SECOND, START, after, fields, network, round};

const DEADLINE: Timestamp = Timestamp(START.0 + 60_000);
const LANE: LaneId = LaneId(1);

#[test]
fn two_liars_from_each_set_are_no_majority() {
    let mut bob = Node::receiver(sets(&[3, 4, 5, 6, 7], &[1, 2, 3, 4, 5]));
    bob.votes(&[1, 2, 6, 7], &message("alice", 0, "forged"));
    assert!(bob.next().is_none());
    bob.votes(&[3, 4, 5], &message("alice", 0, "true"));
    assert_eq!(bob.next().unwrap().envelope().dissented, ["r6", "r7", "r1", "r2"]);
}

#[test]
fn the_previous_set_delivers_until_its_deadline_and_never_after() {
    let mut bob = Node::receiver(sets(&[2, 3, 4], &[1, 2, 3]));
    bob.votes(&[1, 2], &message("alice", 0, "in time"));
    assert!(bob.next().is_some());

    bob.votes(&[1], &message("alice", 1, "half in time"));
    bob.now.wall = DEADLINE;
    bob.votes(&[2], &message("alice", 1, "half in time"));
    bob.now.wall = START;
    bob.votes(&[1, 2], &message("alice", 2, "after the clock stepped back"));
    assert!(bob.next().is_none());
}

#[test]
fn the_previous_set_counts_again_if_only_a_wrong_clock_had_reached_its_deadline() {
    let mut bob = Node::receiver(sets(&[2, 3, 4], &[1, 2, 3]));
    for relay in [3, 4].map(|relay| bob.seat(relay)) {
        let answer = Backlog { clock: Some(START), ..Backlog::default() };
        bob.machine.handle_frame(bob.now, relay, Frame::Backlog(answer.into()));
    }
    for (wall, is_delivered) in [(DEADLINE, false), (START, true)] {
        bob.now.wall = wall;
        bob.votes(&[1, 2], &message("alice", 0, "m"));
        assert_eq!(bob.next().is_some(), is_delivered);
    }
}

#[test]
fn the_previous_set_raises_no_alarm_after_its_deadline() {
    for (wall, alarms) in [(START, 1), (DEADLINE, 0)] {
        let mut bob = Node::receiver(sets(&[2, 3, 4], &[1, 2, 3]));
        bob.now.wall = wall;
        for relay in [1, 2].map(|relay| bob.seat(relay)) {
            let shared = Frame::Subscription { inbox: None, state: SubscriptionState::Shared };
            bob.machine.handle_frame(bob.now, relay, shared);
        }
        assert_eq!(bob.machine.poll_notices().len(), alarms);
    }
}

#[test]
fn a_relay_inherits_no_vote_with_its_index() {
    let mut bob = Node::receiver(sets(&[1, 2, 3], &[]));
    let seat = bob.seat(1);
    bob.votes(&[1], &message("alice", 0, "forged"));
    assert_eq!(bob.reseat(sets(&[2, 3, 4], &[])), [seat]);
    bob.machine.handle_network(bob.now, bob.network.clone());
    bob.votes(&[2], &message("alice", 0, "forged"));
    assert!(bob.next().is_none());

    bob.machine.handle_up(bob.now, seat);
    bob.votes(&[3, 4], &message("alice", 0, "true"));
    assert_eq!(bob.next().unwrap().envelope().dissented, ["r2"]);
}

#[test]
fn a_relay_inherits_no_blame_with_its_index_and_those_that_left_are_still_named() {
    let mut bob = Node::receiver(sets(&[1, 2, 3], &[]));
    bob.votes(&[1], &message("alice", 0, "forged"));
    bob.votes(&[2, 3], &message("alice", 0, "true"));
    bob.change(sets(&[3, 4, 5], &[]));
    let delivered = bob.next().unwrap();
    assert_eq!(delivered.envelope().agreed, ["r3", "r2"]);
    assert_eq!(delivered.envelope().dissented, ["r1"]);
    assert_eq!(bob.machine.dissent(), []);
}

#[test]
fn a_sender_that_leaves_has_nothing_more_delivered_until_it_returns() {
    let listed = sets(&[1, 2, 3], &[]);
    let mut unlisted = listed.clone();
    Arc::make_mut(&mut unlisted.agents).retain(|agent| *agent != "alice");
    let mail = [round(fields("alice", 1, 0), &["a", "b"]), message("alice", 2, "c")];

    let mut bob = Node::receiver(listed.clone());
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(bob.text().unwrap(), "a");
    bob.change(unlisted);
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(bob.text(), None);

    bob.change(listed);
    let mut frames = std::iter::from_fn(|| bob.machine.poll_frame(0));
    assert!(frames.any(|frame| matches!(frame, Frame::Subscribe { .. })));
    mail.iter().for_each(|vote| bob.votes(&[1, 2], vote));
    assert_eq!(std::iter::from_fn(|| bob.text()).collect::<Vec<_>>(), ["b", "c"]);
}

#[test]
fn new_mail_waits_for_as_long_as_the_previous_set_is_handing_over_its_backlog() {
    let mut bob = Node::receiver(sets(&[4, 5, 6], &[1, 2, 3]));
    bob.votes(&[4, 5], &round(after(1, 0, fields("alice", 1, 1)), &["second"]));
    for number in 0..8 {
        bob.pass(GAP_WAIT / 2);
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
        let mut bob = Node::receiver(sets(&[4, 5, 6], &[1, 2, 3]));
        bob.pass(GAP_WAIT);
        bob.votes(voters, &round(after(1, 0, fields("alice", 1, 1)), &["second"]));
        bob.pass(GAP_WAIT / 2);
        let sent_at = if fresh { bob.now.wall } else { START };
        bob.votes(others, &round(HeaderFields { sent_at, ..fields("carol", 1, 0) }, &["other"]));
        assert_ne!(bob.text().as_deref(), Some("second"));
        bob.pass(GAP_WAIT / 2);
        assert_eq!(bob.text().as_deref(), Some("second"), "{voters:?} {others:?}");
    }
}

#[test]
fn a_full_new_home_fails_no_send_that_the_old_one_may_still_deliver() {
    for old_is_full in [false, true] {
        let mut alice = Node::sender(sets(&[4, 5, 6], &[1, 2, 3]), Wait::Stored);
        alice.submit().unwrap();
        alice.refuses(&[4, 5, 6], Code::MAILBOX_FULL);
        assert!(alice.outcome().is_none());
        if old_is_full {
            alice.refuses(&[1, 2], Code::MAILBOX_FULL);
            assert!(matches!(alice.outcome(), Some(Err(SendError::Refused(_)))));
        } else {
            alice.receipts(&[1, 2]);
            assert!(alice.outcome().unwrap().unwrap().delivered());
        }
    }
    let mut alice = Node::sender(sets(&[4, 5, 6], &[1, 2, 3]), Wait::Stored);
    alice.submit().unwrap();
    alice.refuses(&[4, 5], Code::NOT_ALLOWED);
    assert!(matches!(alice.outcome(), Some(Err(SendError::Refused(_)))));
}

#[test]
fn each_set_gets_carriers_of_its_own() {
    let current = [3, 4, 5, 6, 7];
    let previous = [1, 2, 3];
    let mut alice = Node::sender(sets(&current, &previous), Wait::Stored);
    for _ in 0..20 {
        alice.submit().unwrap();
        let carriers: Vec<_> = (1..=7).filter(|&r| alice.put(r).body != Body::Absent).collect();
        let among = |set: &[usize]| carriers.iter().filter(|relay| set.contains(relay)).count();
        assert!(among(&current) >= 3 && among(&previous) >= 2, "{carriers:?}");
    }
}

#[test]
fn receipts_and_stored_are_not_pooled_across_sets() {
    for wait in [Wait::Stored, Wait::Delivered] {
        let mut alice = Node::sender(sets(&[2, 3, 4], &[1, 2, 3]), wait);
        alice.submit().unwrap();
        alice.receipts(&[1, 4]);
        alice.pass_grace();
        assert!(alice.outcome().is_none());
        alice.receipts(&[2]);
        assert!(alice.outcome().unwrap().unwrap().delivered());
    }
}

#[test]
fn a_receipt_through_the_previous_set_counts_only_until_its_deadline() {
    for (wall, counts) in [(START, true), (DEADLINE, false)] {
        let network = sets(&[3, 4, 5], &[1, 2, 3]);
        let mut alice = Node::sender(network, Wait::Delivered);
        alice.submit().unwrap();
        let put = alice.put(1);
        alice.now.wall = wall;
        [1, 2].into_iter().for_each(|relay| alice.says(relay, receipt(&put)));
        assert_eq!(alice.outcome().is_some(), counts);
    }
}

#[test]
fn a_retired_relay_that_is_silent_gets_grace_and_fails_no_send() {
    for wait in [Wait::Stored, Wait::All] {
        let mut alice = Node::sender(sets(&[2, 3, 4], &[1, 2, 3]), wait);
        alice.submit().unwrap();
        alice.stores(&[2, 3, 4]);
        assert!(alice.outcome().is_none());
        alice.pass_grace();
        let report = alice.outcome().unwrap().unwrap();
        assert_eq!((report.stored(), report.routes().len()), (3, 3));
    }
}

#[test]
fn a_round_in_flight_is_carried_by_the_newcomer_which_inherits_no_answer() {
    let mut alice = Node::sender(sets(&[1, 2, 3], &[]), Wait::Stored);
    alice.submit().unwrap();
    alice.stores(&[1, 2]);
    alice.change(sets(&[2, 3, 4], &[]));
    alice.pass_grace();
    assert!(alice.outcome().is_none());

    let put = alice.put(4);
    assert_ne!(put.body, Body::Absent);
    alice.says(4, Frame::Stored(put.header.round()));
    alice.pass_grace();
    assert_eq!(alice.outcome().unwrap().unwrap().stored(), 2);
}

#[test]
fn a_send_fails_if_a_smaller_set_has_too_few_of_its_carriers() {
    let mut alice = Node::sender(sets(&[1, 2, 3, 4, 5], &[]), Wait::Stored);
    alice.submit().unwrap();
    let (mut kept, carriers): (Vec<_>, Vec<_>) =
        (1..=5).partition(|&relay| alice.put(relay).body == Body::Absent);
    kept.push(carriers[0]);
    alice.change(sets(&kept, &[]));
    assert!(matches!(alice.outcome(), Some(Err(SendError::NoQuorum(_)))));
}

#[test]
fn a_newcomer_inherits_no_receipt() {
    let mut alice = Node::sender(sets(&[1, 2, 3], &[]), Wait::Delivered);
    alice.submit().unwrap();
    alice.receipts(&[1]);
    alice.change(sets(&[2, 3, 4], &[]));
    alice.receipts(&[2]);
    assert!(alice.outcome().is_none());
    alice.receipts(&[4]);
    assert!(alice.outcome().unwrap().unwrap().delivered());
}

#[test]
fn an_open_lane_takes_no_more_for_a_recipient_that_has_left() {
    let mut network = sets(&[1, 2, 3], &[]);
    let mut alice = Node::sender(network.clone(), Wait::Stored);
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

fn receipt(put: &Vote) -> Frame {
    let lane = &put.header.lane;
    let to = &put.header.to;
    let numbers = put.header.numbers();
    Frame::Receipt(Receipt::covering(lane, to, numbers, &Verdict::Accepted).next().unwrap())
}

/// A machine that is connected to every relay of its network.
struct Node<M> {
    machine: M,
    network: Arc<Network>,
    now: Now,
}

impl<M> Node<M> {
    fn new(network: Network, machine: impl FnOnce(Arc<Network>) -> M) -> Self {
        let network = Arc::new(network);
        Self { machine: machine(network.clone()), network, now: Now { wall: START, tick: SECOND } }
    }

    fn seat(&self, number: usize) -> RelayIndex {
        let mut members = self.network.sets().members().iter();
        members.find(|&seat| self.network.relays[seat] == *format!("r{number}")).unwrap()
    }

    /// Takes the next network, and returns the indices of the relays that have joined.
    fn reseat(&mut self, next: Network) -> Vec<RelayIndex> {
        let next = next.seated_after(&self.network);
        let joined = next.sets().members() - next.shared_with(&self.network);
        self.network = Arc::new(next);
        joined.iter().collect()
    }
}

impl Node<Receiver> {
    fn receiver(network: Network) -> Self {
        let mut node = Self::new(network, |n| Receiver::new(n, "bob".parse().unwrap(), 1, None));
        node.network.sets().members().iter().for_each(|r| node.machine.handle_up(node.now, r));
        node
    }

    fn change(&mut self, next: Network) {
        let joined = self.reseat(next);
        self.machine.handle_network(self.now, self.network.clone());
        joined.into_iter().for_each(|relay| self.machine.handle_up(self.now, relay));
    }

    fn votes(&mut self, relays: &[usize], vote: &Vote) {
        for &relay in relays {
            self.machine.handle_frame(self.now, self.seat(relay), Frame::Vote(vote.clone()));
        }
    }

    fn pass(&mut self, span: Duration) {
        self.now = Now { wall: self.now.wall + span, tick: self.now.tick + span };
        self.machine.handle_timeout(self.now);
    }

    fn next(&mut self) -> Option<Arrival> {
        self.machine.poll_message(self.now)
    }

    fn text(&mut self) -> Option<String> {
        Some(self.next()?.payload().as_str()?.to_owned())
    }
}

impl Node<Sender> {
    fn sender(network: Network, wait: Wait) -> Self {
        let mut node = Self::new(network, |network| Sender::new(network, "alice".parse().unwrap()));
        let options = LaneOptions::default().wait(wait);
        node.machine.open_lane(LANE, "bob".parse().unwrap(), options, None).unwrap();
        node.network.sets().members().iter().for_each(|relay| node.machine.handle_up(relay));
        node
    }

    fn change(&mut self, next: Network) {
        let joined = self.reseat(next);
        self.machine.handle_network(self.now, self.network.clone());
        joined.into_iter().for_each(|relay| self.machine.handle_up(relay));
    }

    fn submit(&mut self) -> Result<u64, SendError> {
        self.machine.submit(self.now, LANE, &Payload::from("hello").into())
    }

    /// The next round that a relay is given.
    fn put(&mut self, relay: usize) -> Vote {
        match self.machine.poll_frame(self.now, self.seat(relay)) {
            Some(Frame::Put(vote)) => vote,
            other => panic!("r{relay} was given {other:?}"),
        }
    }

    fn says(&mut self, relay: usize, frame: Frame) {
        self.machine.handle_frame(self.now, self.seat(relay), frame);
    }

    fn stores(&mut self, relays: &[usize]) {
        for &relay in relays {
            let id = self.put(relay).header.round();
            self.says(relay, Frame::Stored(id));
        }
    }

    fn refuses(&mut self, relays: &[usize], code: Code) {
        for &relay in relays {
            let id = self.put(relay).header.round();
            self.says(relay, Frame::Refused(id, Reason::new(code, "no")));
        }
    }

    fn receipts(&mut self, relays: &[usize]) {
        for &relay in relays {
            let put = self.put(relay);
            self.says(relay, receipt(&put));
        }
    }

    fn pass_grace(&mut self) {
        self.now = Now { wall: self.now.wall + GRACE, tick: self.now.tick + GRACE };
        self.machine.handle_timeout(self.now);
    }

    fn outcome(&mut self) -> Option<Result<Report, SendError>> {
        self.machine.poll_outcome().map(|outcome| outcome.result)
    }
}
