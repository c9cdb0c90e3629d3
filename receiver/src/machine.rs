//! The receiver's state machine for one address: its inputs, its outputs and its timers.
//! What it does with a vote is in `votes`, how it keeps order in `order`, how a unit ends in
//! `exits`, and its periodic work in `sweep`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, Frame, Name, Network, Now, RelayIndex, RelaySet, RouteSets, Tick, Verdict,
    frame::backlog::Backlog, protection::SigningIdentity,
};

use crate::{
    Archive, Commit, Counts, Dissent, Message, Notice,
    ballots::Ballots,
    catch_up::CatchUp,
    clocks::Clocks,
    dissent::Evidence,
    dossier::Keeper,
    feeds::Feeds,
    ledger::Ledger,
    notice::Notices,
    order::Order,
    queues::{Parts, Queues},
    receipts::Receipts,
    record::Record,
    unit::Units,
    vetting::Vetting,
};

/// How often expiries and stalled fetches are looked for, at the most.
const SWEEP: Duration = Duration::from_secs(1);

/// The receiving half of an agent, for one address. It has no sockets, clock or disk. After every
/// call, its driver reads `poll_wake`, `poll_commit`, `poll_notices` and `poll_timeout`.
#[derive(Debug)]
pub struct Receiver {
    pub(crate) network: Arc<Network>,
    /// The network's route sets, less a previous one that has lapsed.
    pub(crate) sets: RouteSets,
    pub(crate) address: Address,
    pub(crate) max_age: Option<Duration>,
    pub(crate) feeds: Feeds,
    pub(crate) catch_up: CatchUp,
    pub(crate) clocks: Clocks,
    pub(crate) ballots: Ballots,
    pub(crate) units: Units,
    pub(crate) order: Order,
    pub(crate) queues: Queues,
    pub(crate) ledger: Ledger,
    pub(crate) evidence: Evidence,
    pub(crate) keeper: Keeper,
    pub(crate) notices: Notices,
    /// What it has seen since its driver last took these.
    pub(crate) counts: Counts,
    pub(crate) identity: Option<SigningIdentity>,
    pub(crate) vetting: Vetting,
    pub(crate) receipts: Receipts,
    /// The rest of the unit that the application is taking.
    pub(crate) opened: VecDeque<Message>,
    /// Whether that waits for the relays to say if it has expired.
    pub(crate) opened_in_doubt: bool,
    /// Rounds to report as unconfirmed, and their voters.
    pub(crate) unconfirmed: (u64, RelaySet),
    /// Whether a decided round has been turned away since the last sweep, for want of room.
    pub(crate) crowded: bool,
    second_consumer: bool,
    sweep_at: Tick,
    /// When unconfirmed rounds may next be reported, and stale subscriptions renewed.
    pub(crate) slow_sweep_at: Tick,
}

/// What a receiver holds in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub undecided_votes: u64,
    pub decided_rounds: u64,
    /// Bodies sent unasked, and room reserved for those being fetched.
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
            feeds: Feeds::new(address.inbox.clone(), run, network.relays.len()),
            ballots: Ballots::new(network.clone()),
            keeper: Keeper::new(network.id),
            sets: network.sets(),
            network,
            address,
            max_age,
            catch_up: CatchUp::default(),
            clocks: Clocks::default(),
            units: Units::default(),
            order: Order::default(),
            queues: Queues::default(),
            ledger: Ledger::default(),
            evidence: Evidence::default(),
            notices: Notices::default(),
            counts: Counts::default(),
            identity: None,
            vetting: Vetting::default(),
            receipts: Receipts::default(),
            opened: VecDeque::new(),
            unconfirmed: (0, RelaySet::EMPTY),
            opened_in_doubt: false,
            crowded: false,
            second_consumer: false,
            sweep_at: Tick::ZERO,
            slow_sweep_at: Tick::ZERO,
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
            Record::Consumer(id) => self.feeds.consumer = id,
            Record::Forgotten(sender, mark) => self.ledger.restore_forgotten(sender, mark),
            Record::Lane(lane, record) => self.ledger.restore_lane(&lane, record),
        }
    }

    /// A relay has a new connection, on which it will send every vote again.
    pub fn handle_up(&mut self, now: Now, relay: RelayIndex) {
        self.clocks.note_connection(now, relay);
        self.feeds.ask_the_time(relay);
        self.subscribe(relay);
        self.note_connections(now);
    }

    pub fn handle_down(&mut self, relay: RelayIndex) {
        self.feeds.disconnect(relay);
        if !self.sets.is_met_by(self.feeds.up) {
            self.order.connected_at = None;
        }
    }

    pub fn handle_frame(&mut self, now: Now, relay: RelayIndex, frame: Frame) {
        self.follow_deadline(now);
        match frame {
            Frame::Vote(vote) => self.handle_vote(now, relay, vote),
            Frame::Subscription { standing, .. } => {
                let shared = self.sets.is_met_by(self.feeds.note_standing(relay, standing));
                if shared && !self.second_consumer {
                    self.notices.push(Notice::SecondConsumer);
                }
                self.second_consumer = shared;
            }
            Frame::Pong(token) => {
                self.feeds.note_pong(relay, token);
                self.advance_catch_up(now);
            }
            Frame::Ignorable { .. } => {
                Backlog::of(&frame).inspect(|answer| self.handle_clock(now, relay, answer));
            }
            _ => {}
        }
    }

    /// The commit from `poll_commit` is synced, so its receipts can go out.
    pub fn handle_commit(&mut self) {
        for (lane, numbers, verdict) in self.ledger.finish_commit() {
            self.announce(&lane, numbers, &verdict);
        }
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.release_until(now.tick);
        self.advance_catch_up(now);
        self.end_waits(now);
        if self.sweep_at <= now.tick {
            self.sweep_at = now.tick + SWEEP.min(self.network.limits.gap_wait / 4);
            self.sweep(now);
        }
    }

    /// Gives a delivered message its verdict, unless it has one. The verdict is on disk once
    /// `durable_epoch` reaches the number returned.
    pub fn settle(&mut self, message: &Message, verdict: Verdict) -> u64 {
        let header = &message.origin.header;
        let number = message.number;
        let numbers = number..number + 1;
        let settled = self.ledger.settle(&header.lane, numbers, verdict.clone(), header.into());
        self.counts.note_verdict(&verdict, settled.len() as u64);
        self.ledger.epoch()
    }

    /// Opens no more of a sender's units until [`resume`](Self::resume). The rest of one that is
    /// open still comes, and its messages still expire.
    pub fn pause(&mut self, now: Now, sender: &Name) {
        let (queues, mut cx) = self.queues(now);
        queues.pause(sender, &mut cx);
    }

    pub fn resume(&mut self, now: Now, sender: &Name) {
        let (queues, mut cx) = self.queues(now);
        queues.resume(sender, &mut cx);
    }

    /// The epoch that holds every verdict given so far.
    pub fn epoch(&self) -> u64 {
        self.ledger.epoch()
    }

    pub fn durable_epoch(&self) -> u64 {
        self.ledger.durable_epoch()
    }

    /// The next message, if the application wants one.
    pub fn poll_message(&mut self, now: Now) -> Option<Message> {
        loop {
            let Some(message) = self.opened.pop_front() else {
                let id = self.queues.next_ready()?;
                let unit = self.units.get(&id)?;
                if self.expiry_of(now, &unit.header).is_some() {
                    self.open(now, &id);
                } else {
                    self.queues.hold_in_doubt(unit);
                    self.ask_the_time(now);
                }
                continue;
            };
            let header = &message.origin.header;
            match self.expiry_of(now, header) {
                Some(true) => self.opened_in_doubt = false,
                Some(false) => {
                    self.opened_in_doubt = false;
                    self.counts.delivered += 1;
                    self.counts.late += u64::from(message.is_late());
                    return Some(message);
                }
                None => {
                    self.opened.push_front(message);
                    self.opened_in_doubt = true;
                    self.ask_the_time(now);
                    return None;
                }
            }
            let end = self.opened.drain(..).next_back().map_or(message.number, |last| last.number);
            self.turn_down(now, header, message.number..end + 1, &Verdict::Expired);
        }
    }

    /// Whether `poll_message` is worth calling.
    pub fn has_message(&self) -> bool {
        if self.opened.is_empty() { self.queues.has_ready() } else { !self.opened_in_doubt }
    }

    pub fn poll_frame(&mut self, relay: RelayIndex) -> Option<Frame> {
        self.feeds.poll_frame(relay)
    }

    /// The links that have something to send.
    pub fn poll_wake(&self) -> RelaySet {
        self.feeds.with_frames()
    }

    pub fn wants_commit(&self) -> bool {
        self.ledger.wants_commit()
    }

    /// What to write next. There is no other until `handle_commit`.
    pub fn poll_commit(&mut self) -> Option<Commit> {
        self.ledger.start_commit()
    }

    pub fn poll_notices(&mut self) -> Vec<Notice> {
        self.notices.take()
    }

    pub fn poll_timeout(&self) -> Option<Tick> {
        let idle = self.ballots.is_empty()
            && self.units.rounds == 0
            && self.unconfirmed.0 == 0
            && self.feeds.stale.is_empty()
            && self.ledger.is_empty();
        let gap = self.order.oldest().map(|since| since + self.network.limits.gap_wait);
        let release = self.receipts.next_release();
        let catch_up = self.catch_up.deadline(self.network.limits.grace);
        [gap, release, catch_up, (!idle).then_some(self.sweep_at)].into_iter().flatten().min()
    }

    pub fn dissent(&self) -> Vec<Dissent> {
        self.evidence.summary(&self.network)
    }

    pub fn usage(&self) -> Usage {
        Usage {
            undecided_votes: self.ballots.votes(),
            decided_rounds: self.units.rounds,
            body_bytes: self.feeds.pushed_bytes() + self.queues.reserved_bytes(),
        }
    }

    pub(crate) fn subscribe(&mut self, relay: RelayIndex) {
        // Votes that it no longer holds would otherwise fill its cap until they expire.
        self.ballots.withdraw(relay);
        self.feeds.subscribe(relay);
        for part in self.units.iter_mut().flat_map(|(_, unit)| &mut unit.parts) {
            part.holders.remove(relay);
            part.asked.remove(relay);
        }
    }

    pub(crate) fn queues(&mut self, now: Now) -> (&mut Queues, Parts<'_>) {
        (&mut self.queues, Parts { units: &mut self.units, feeds: &mut self.feeds, now: now.tick })
    }
}
