//! The receiver's state machine for one address: its inputs, its outputs and its timers.

use std::{mem, ops::Range, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, Arrival, Frame, Keyring, LaneKey, MessageId, MessageRef, Name, Network, NetworkId,
    Now, Receipt, RelayIndex, RelaySet, Tick, Timestamp, Verdict, Vote,
    protection::{Purge, SigningIdentity},
};

use crate::{
    delivery::{Delivery, assemblies::Assemblies, context::DeliveryContext, elsewhere},
    dissent::Dissent,
    earlier::EarlierVerdicts,
    home::{Home, presence::Presence},
    ledger::{
        Commit, Ledger,
        lanes::Archive,
        marks::Mark,
        record::{Record, UsedKey},
    },
    notice::Notice,
    observations::Observations,
    receipts::Receipts,
    voting::{
        Voting,
        vote::{LateVote, ReceivedVote},
    },
};

/// The longest time between two searches for what has expired or stalled.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The receiving half of an agent, for one address. It has no sockets, clock or disk. After every
/// call, its driver reads `poll_wake`, `poll_commit`, `poll_notices` and `poll_timeout`.
#[derive(Debug)]
pub struct Receiver {
    home: Home,
    voting: Voting,
    assemblies: Assemblies,
    delivery: Delivery,
    earlier: EarlierVerdicts,
    ledger: Ledger,
    receipts: Receipts,
    /// The driver adds notices, takes the counts, and restores and writes the record of dissent.
    pub(crate) observations: Observations,
    max_age: Option<Duration>,
    sweep_at: Tick,
    /// When unconfirmed rounds may next be reported, and stale subscriptions renewed.
    renew_at: Tick,
}

/// The messages that were delivered and have no verdict.
pub type Delivered = Vec<(LaneKey, Range<u64>)>;

/// What a receiver holds in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Votes on rounds that have no majority yet.
    pub undecided_votes: u64,
    /// Rounds that have a majority, and have not been opened into messages.
    pub decided_rounds: u64,
    /// Bodies sent unasked, and memory reserved for those being fetched.
    pub body_bytes: usize,
}

impl Receiver {
    /// `run` is a random id for this run alone. Relays know the receiver by it, unless a
    /// [`Record::Consumer`] is restored.
    pub fn new(
        network: Arc<Network>,
        address: Address,
        run: u128,
        max_age: Option<Duration>,
    ) -> Self {
        Self {
            observations: Observations::new(&network),
            home: Home::new(network, address, run),
            voting: Voting::default(),
            assemblies: Assemblies::default(),
            delivery: Delivery::default(),
            earlier: EarlierVerdicts::default(),
            ledger: Ledger::default(),
            receipts: Receipts::default(),
            max_age,
            sweep_at: Tick::ZERO,
            renew_at: Tick::ZERO,
        }
    }

    /// Lets the receiver keep only `runs_in_memory` of each sender's runs at hand, and read the
    /// others back. Without an archive it forgets them. This comes before `restore`.
    pub fn set_archive(&mut self, archive: Box<dyn Archive>, runs_in_memory: usize) {
        self.ledger.set_archive(archive, runs_in_memory);
    }

    /// Takes back a record that was read from disk at start.
    pub fn restore(&mut self, record: Record) {
        match record {
            Record::Consumer(id) => self.set_consumer(Some(id)),
            Record::Forgotten(sender, mark) => self.ledger.restore_forgotten(sender, mark),
            Record::Lane(lane, record) => self.ledger.restore_lane(&lane, record),
            Record::Key(..) => {}
            Record::KeyExpiry(key) => self.ledger.keys.restore(key),
        }
    }

    /// Gives the receiver its own keys, which `signed` and `sealed` need, and a secret random
    /// `seed`. Call it again whenever they or the network's keys have changed: rounds that failed
    /// are then asked for again.
    pub fn set_keys(&mut self, keys: &Keyring, seed: [u8; 32]) {
        self.receipts.set_identity(SigningIdentity::new(keys, seed));
        if self.voting.forget_checks() {
            self.subscribe(self.connected());
        }
    }

    // Its place among the consumers of the address.

    /// Has the relays know the receiver by `id`, or else by its run. A subscription replaces any
    /// that has the same id.
    pub fn set_consumer(&mut self, id: Option<u128>) {
        if self.home.subscriptions.set_consumer(id) {
            self.subscribe(self.connected());
        }
    }

    /// Leaves the address to another consumer. It forgets every message that has no verdict, as a
    /// restart would, and from now on it only tells the time and sends receipts.
    pub fn stand_by(&mut self, now: Now) -> Delivered {
        let (delivery, cx) = &mut self.delivery(now);
        delivery.clear(cx);
        let delivered = self.ledger.released();
        delivered.iter().for_each(|(lane, run)| self.ledger.unrelease(lane, run.clone()));
        self.voting = Voting::default();
        self.earlier = EarlierVerdicts::default();
        self.home.stand_by();
        delivered
    }

    /// Receives at the address after standing by, and delivers nothing that another has settled.
    pub fn take_over(&mut self, now: Now) {
        self.earlier = EarlierVerdicts::default();
        self.home.take_over(now);
    }

    /// Whether it has heard from enough relays what earlier consumers have settled.
    pub fn is_handed_over(&self) -> bool {
        self.home.is_handed_over()
    }

    /// Exchanges its memory for that of a receiver that has only been restored, or is new. It must
    /// be standing by, with no commit under way.
    pub fn replace_ledger(&mut self, other: &mut Self) {
        other.ledger.succeed(&self.ledger);
        mem::swap(&mut self.ledger, &mut other.ledger);
    }

    /// The idempotency keys that were used up last, for the next consumer.
    pub fn recent_keys(&self) -> Vec<UsedKey> {
        self.ledger.keys.recent()
    }

    /// Takes the [`recent_keys`](Self::recent_keys) of the consumer before it.
    pub fn inherit_keys(&mut self, keys: Vec<UsedKey>) {
        self.ledger.keys.inherit(keys);
    }

    /// Asks every relay a question, behind the receipts so far. [`Presence`] shows who has answered.
    pub fn ask_relays(&mut self, now: Now) {
        self.home.ask_all(now);
    }

    /// How its subscription stands at the relays.
    pub fn presence(&self) -> Presence {
        self.home.presence()
    }

    // Inputs from the links, the disk and the clock.

    /// A relay has a new connection, on which it will send every vote again.
    pub fn handle_up(&mut self, now: Now, relay: RelayIndex) {
        self.subscribe(RelaySet::only(relay));
        self.home.handle_up(now, relay);
    }

    /// A relay's connection has ended, and the frames that were waiting for it are dropped.
    pub fn handle_down(&mut self, relay: RelayIndex) {
        self.home.handle_down(relay);
    }

    /// Takes a frame from a relay. One that is not for a receiver is ignored.
    pub fn handle_frame(&mut self, now: Now, relay: RelayIndex, frame: Frame) {
        self.follow_deadline(now);
        match frame {
            Frame::Backlog(answer) => self.handle_clock(now, relay, answer.clock),
            _ if self.home.subscriptions.is_standing_by() => {}
            Frame::Vote(vote) => self.handle_vote(now, relay, vote),
            Frame::Settled(receipt) => self.handle_settled(relay, receipt),
            Frame::Purge(purge) => self.handle_purge(now, relay, &purge),
            Frame::Subscription { state, .. } => {
                self.home.subscriptions.note_state(now.tick, relay, state);
                self.home.advance_handover(now.tick);
            }
            Frame::Pong(token) => {
                self.home.subscriptions.note_pong(relay, token);
                self.advance_catch_up(now);
            }
            _ => {}
        }
    }

    /// Takes a network that is [numbered after](Network::numbered_after) the running one. What is
    /// decided stays decided, unless its sender or key has left. Every other vote is asked for again
    /// and judged afresh, so it makes no difference which came first, the vote or the change.
    pub fn handle_network(&mut self, now: Now, network: Arc<Network>) {
        let old = self.home.network();
        let gone = old.sets().members() - old.shared_with(&network);
        gone.iter().for_each(|relay| self.voting.undecided.withdraw(relay));
        self.voting.forget_checks();
        self.assemblies.forget_relays(gone, old);
        self.observations.forget_relays(gone, old, &network);
        self.receipts.handle_network(gone);
        self.earlier.forget_relays(gone);
        self.home.handle_network(now, network, gone);
        let (delivery, cx) = &mut self.delivery(now);
        delivery.drop_unlisted(cx);
        self.subscribe(self.connected());
    }

    /// The commit from `poll_commit` is synced, so its receipts can go out.
    pub fn handle_commit(&mut self) {
        for (lane, numbers, verdict) in self.ledger.finish_commit() {
            self.receipts.announce(&lane, numbers, &verdict, &self.ledger, &mut self.home);
        }
    }

    /// Does whatever is due by now. Calling it before `poll_timeout` does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.receipts.end_delays(now.tick, &self.ledger, &mut self.home);
        self.home.advance_handover(now.tick);
        self.advance_catch_up(now);
        let (delivery, cx) = &mut self.delivery(now);
        delivery.end_overdue_waits(cx);
        if self.sweep_at <= now.tick {
            self.sweep_at = now.tick + SWEEP_INTERVAL.min(self.home.limits().gap_wait / 4);
            self.sweep(now);
        }
    }

    // Outputs to the links, the disk and the clock.

    /// The links that have something to send.
    pub fn poll_wake(&self) -> RelaySet {
        self.home.subscriptions.with_frames()
    }

    /// The next frame for a relay, once its link can take one.
    pub fn poll_frame(&mut self, relay: RelayIndex) -> Option<Frame> {
        self.home.subscriptions.poll_frame(relay)
    }

    /// Whether `poll_commit` has something to give.
    pub fn wants_commit(&self) -> bool {
        self.ledger.wants_commit()
    }

    /// What to write next. There is no other until `handle_commit`.
    pub fn poll_commit(&mut self) -> Option<Commit> {
        self.ledger.start_commit()
    }

    /// When to call `handle_timeout`. An idle receiver needs no call.
    pub fn poll_timeout(&self) -> Option<Tick> {
        let needs_sweep = !self.voting.undecided.is_empty()
            || self.assemblies.rounds() > 0
            || self.needs_renewal()
            || self.delivery.repeats.has_waiting()
            || !self.ledger.is_empty();
        let timeouts = [
            self.delivery.order.next_timeout(&self.home),
            self.receipts.next_delay_end(),
            self.home.catch_up_deadline(),
            needs_sweep.then_some(self.sweep_at),
        ];
        timeouts.into_iter().flatten().min()
    }

    // The application's messages and verdicts.

    /// Whether `poll_message` is worth calling.
    pub fn has_message(&self) -> bool {
        self.home.is_handed_over() && self.delivery.has_message()
    }

    /// The next message, if the application wants one.
    pub fn poll_message(&mut self, now: Now) -> Option<Arrival> {
        self.home.is_handed_over().then_some(())?;
        let (delivery, cx) = &mut self.delivery(now);
        delivery.poll_message(cx)
    }

    /// Whether every message that was waiting at the start has been handed out, settled, reported
    /// missing or found to be a repeat. That stays so until it stands by.
    pub fn poll_caught_up(&mut self) -> bool {
        self.delivery.poll_caught_up(&self.home, &self.assemblies)
    }

    /// Opens no more of a sender's rounds until [`resume`](Self::resume). The rest of one that is
    /// open still comes, and its messages still expire.
    pub fn pause(&mut self, now: Now, sender: &Name) {
        let (delivery, cx) = &mut self.delivery(now);
        delivery.queues.pause(sender, cx);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&mut self, now: Now, sender: &Name) {
        let (delivery, cx) = &mut self.delivery(now);
        delivery.queues.resume(sender, cx);
    }

    /// Gives a delivered message its verdict, unless it has one. The verdict is on disk once
    /// `durable_epoch` reaches the number returned.
    pub fn settle(&mut self, now: Now, message: &Arrival, verdict: Verdict) -> u64 {
        let header = message.header();
        let numbers = message.number()..message.number() + 1;
        let settled = self.ledger.settle(&header.lane, numbers, verdict.clone(), header.into());
        self.observations.count_verdict(&verdict, settled.len() as u64);
        let (delivery, cx) = &mut self.delivery(now);
        delivery.release_key(message, &verdict, cx);
        self.ledger.epoch()
    }

    /// The same for a message that another consumer had, or this one before it stood by.
    pub fn settle_elsewhere(&mut self, now: Now, message: &MessageRef, verdict: Verdict) -> u64 {
        if !self.home.subscriptions.is_standing_by() {
            self.earlier.add_verdict(&message.id, verdict.clone());
        }
        let (delivery, cx) = &mut self.delivery(now);
        elsewhere::record(message, verdict, cx);
        cx.ledger.note_inherited(&message.id.lane);
        delivery.pass_over(&message.id, cx);
        self.ledger.epoch()
    }

    /// Whether a message is known to have a verdict.
    pub fn is_settled(&self, id: &MessageId) -> bool {
        self.ledger.marks(&id.lane).get(id.number).is_some_and(Mark::is_settled)
            || self.earlier.verdict(self.home.sets(), id).is_some()
    }

    /// Whether an earlier consumer is known to have got as far as a message. Relays keep no receipt
    /// for a round that has gone, so it may be settled though that is not known.
    pub fn may_be_settled(&self, id: &MessageId) -> bool {
        self.earlier.reaches(self.home.sets(), id)
    }

    /// Settles a message that has expired or been purged, or whose strict lane has failed, since it
    /// was taken. So too one that another consumer has turned out to have settled.
    pub fn has_lapsed(&mut self, now: Now, message: &Arrival) -> bool {
        let (delivery, cx) = &mut self.delivery(now);
        delivery.refuse_if_lapsed(message, cx)
    }

    /// A message was rejected before the application saw it, which fails a strict lane.
    pub fn fail_strict_lane(&mut self, now: Now, message: &Arrival) {
        if message.is_strict() {
            let (delivery, cx) = &mut self.delivery(now);
            delivery.fail_lane_at(&message.id(), message.header(), cx);
        }
    }

    /// Whether a message is with the application or on its way there, and has no verdict yet.
    pub fn is_released(&self, id: &MessageId) -> bool {
        self.ledger.marks(&id.lane).get(id.number).is_some_and(Mark::is_released)
    }

    /// The number of the commit that holds every verdict given so far.
    pub fn epoch(&self) -> u64 {
        self.ledger.epoch()
    }

    /// The number of the last commit that is on disk.
    pub fn durable_epoch(&self) -> u64 {
        self.ledger.durable_epoch()
    }

    /// Sends the receipts that cover traffic is delaying, for an inbox that is closing.
    pub fn release_receipts(&mut self) {
        self.receipts.end_delays(Tick::MAX, &self.ledger, &mut self.home);
    }

    // What it has seen.

    /// The network in force.
    pub fn network(&self) -> &Network {
        self.home.network()
    }

    /// Whether `moment` has come. `None` means that the relays have yet to say, and are asked.
    pub fn has_passed(&mut self, now: Now, moment: Timestamp) -> Option<bool> {
        self.home.has_passed(now, moment)
    }

    /// A time that has come by the local clock and by a majority of relays, or 0.
    pub fn confirmed_time(&self, now: Now) -> Timestamp {
        self.home.confirmed_time(now)
    }

    /// What has gone wrong since the last call.
    pub fn poll_notices(&mut self) -> Vec<Notice> {
        self.observations.notices.take()
    }

    /// Each relay in a route set that has contradicted a majority since this receiver started.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.observations.dissent.since_opened(self.home.network())
    }

    /// How much it holds, for checking its limits.
    pub fn usage(&self) -> Usage {
        Usage {
            undecided_votes: self.voting.undecided.votes(),
            decided_rounds: self.assemblies.rounds(),
            body_bytes: self.home.subscriptions.pushed_bytes()
                + self.delivery.queues.reserved_bytes(),
        }
    }

    /// Whose state it keeps.
    pub(crate) fn owner(&self) -> (&Address, NetworkId) {
        (self.home.address(), self.home.network().id)
    }

    /// A receiver for the same address that knows nothing yet.
    pub(crate) fn blank(&self) -> Self {
        Self::new(self.home.shared_network(), self.home.address().clone(), 0, None)
    }

    pub(crate) fn connected(&self) -> RelaySet {
        self.home.subscriptions.connected()
    }

    // The steps that these are made of.

    fn handle_vote(&mut self, now: Now, relay: RelayIndex, vote: Vote) {
        if !self.home.sets().members().contains(relay) {
            return;
        }
        let vote = ReceivedVote::new(relay, vote, &mut self.home.subscriptions);
        match self.assemblies.compare_late_vote(&vote) {
            None => self.handle_undecided_vote(now, vote),
            Some(LateVote::Agrees) => {
                let Self { home, voting, assemblies, ledger, receipts, observations, .. } = self;
                if voting.is_spoiled(&vote, receipts.identity()) && assemblies.add_dissent(&vote) {
                    observations.note_false_share(now, home.network(), relay, &vote.round.first);
                }
                receipts.answer_vote(now.tick, relay, &vote.header, ledger, home);
                let (delivery, cx) = &mut self.delivery(now);
                delivery.add_agreement(vote, cx);
            }
            Some(LateVote::Dissents { accepted }) => {
                let network = self.home.network();
                let first = &vote.round.first;
                self.observations.note_dissent(now, network, relay, first, vote.digest, accepted);
            }
            Some(LateVote::DissentsAgain) => {}
        }
    }

    fn handle_settled(&mut self, relay: RelayIndex, receipt: Receipt) {
        let marks = self.ledger.marks(&receipt.lane);
        let is_news = marks
            .pieces(receipt.numbers.clone())
            .any(|(_, mark)| !mark.is_some_and(Mark::is_settled));
        if is_news && receipt.to == *self.home.address() {
            self.earlier.add_receipt(self.home.network(), relay, receipt);
        }
    }

    fn handle_purge(&mut self, now: Now, relay: RelayIndex, purge: &Purge) {
        if purge.mailbox().to != *self.home.address() {
            return;
        }
        for receipt in self.earlier.add_purge(self.home.network(), relay, purge) {
            let (delivery, cx) = &mut self.delivery(now);
            delivery.drop_purged(&receipt, cx);
            let Receipt { lane, numbers, verdict, .. } = &receipt;
            let Self { home, voting, receipts, .. } = self;
            // A new subscription takes back the votes that these relays have cast.
            for voter in voting.undecided.voted_on(lane, numbers.clone()).iter() {
                receipts.answer_purged(now.tick, voter, lane, numbers.clone(), verdict, home);
                home.subscriptions.mark_stale(voter);
            }
        }
    }

    fn handle_undecided_vote(&mut self, now: Now, mut vote: ReceivedVote) {
        let Self { home, voting, earlier, ledger, receipts, observations, .. } = self;
        let header = &vote.header;
        if !home.expects(header) {
            return observations.note_unconfirmed(1, RelaySet::only(vote.relay));
        }
        let has_due = receipts.answer_vote(now.tick, vote.relay, &vote.header, ledger, home);
        if let Some(verdict) = earlier.purge_of_all(header).filter(|_| has_due) {
            return receipts.answer_purged(
                now.tick,
                vote.relay,
                &header.lane,
                header.numbers(),
                verdict,
                home,
            );
        }
        if has_due
            && let Some(round) =
                voting.cast(now, &mut vote, home, receipts.identity(), observations)
        {
            let (delivery, cx) = &mut self.delivery(now);
            delivery.add_round(&vote.header, round, cx);
        }
    }

    fn handle_clock(&mut self, now: Now, relay: RelayIndex, clock: Option<Timestamp>) {
        if self.home.clocks.note_answer(now, relay, clock) {
            self.follow_deadline(now);
            self.home.advance_handover(now.tick);
            let (delivery, cx) = &mut self.delivery(now);
            delivery.handle_time(cx);
        }
    }

    fn sweep(&mut self, now: Now) {
        self.follow_deadline(now);
        self.home.ask_the_time(now);
        self.voting.sweep(now, &self.home, &mut self.observations);
        let (delivery, cx) = &mut self.delivery(now);
        delivery.sweep(cx);
        // Relays keep a round for `max_skew` past its expiry, by clocks that may be that far off.
        let margin = Timestamp(0) + 2 * self.home.limits().max_skew;
        let confirmed = self.confirmed_time(now);
        self.ledger.forget(Timestamp(confirmed.0.saturating_sub(margin.0)));
        self.ledger.keys.sweep(confirmed);
        if self.renew_at <= now.tick && self.needs_renewal() {
            self.renew_at = now.tick + self.home.limits().gap_wait;
            self.subscribe(self.home.subscriptions.stale());
            self.observations.report_unconfirmed(self.home.network());
        }
    }

    fn needs_renewal(&self) -> bool {
        self.observations.has_unconfirmed() || !self.home.subscriptions.stale().is_empty()
    }

    fn advance_catch_up(&mut self, now: Now) {
        if self.home.advance_catch_up(now.tick, !self.voting.undecided.is_empty()) {
            let (delivery, cx) = &mut self.delivery(now);
            delivery.advance_all(cx);
        }
    }

    fn follow_deadline(&mut self, now: Now) {
        let returned = self.home.follow_deadline(now);
        self.subscribe(returned);
    }

    /// Has relays vote again on all that they hold. Their earlier votes are forgotten, since those
    /// on rounds that they no longer hold would count against their limit until they expire.
    fn subscribe(&mut self, relays: RelaySet) {
        for relay in relays.iter() {
            self.voting.undecided.withdraw(relay);
            self.assemblies.forget_holder(relay);
            self.home.subscriptions.subscribe(relay);
        }
    }

    fn delivery(&mut self, now: Now) -> (&mut Delivery, DeliveryContext<'_>) {
        let Self {
            home,
            voting,
            assemblies,
            delivery,
            earlier,
            ledger,
            receipts,
            observations,
            ..
        } = self;
        let max_age = self.max_age;
        let cx = DeliveryContext {
            now,
            max_age,
            home,
            voting,
            assemblies,
            earlier,
            ledger,
            receipts,
            observations,
        };
        (delivery, cx)
    }
}
