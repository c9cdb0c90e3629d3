//! The relay's state machine: what it does with each frame.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, Flags, Frame, Malformed, Name, Network, Now, Receipt, Tick, Timestamp, Vote,
    frame::{Code, Encoded, Reason, SubscriptionState, backlog::BacklogSize},
};
use mirrornet_transport::{ConnId, Flow};

use crate::{
    backlog::BacklogReports,
    connections::Connections,
    context::RelayContext,
    expired::Expired,
    fates::fate_of,
    interface::{DiskDone, DiskJob, RelayMachine, Seq},
    mailboxes::StoredRound,
    metrics::{Counts, RelayStats},
    overlap_receipts::OverlapReceipts,
    purges::Purges,
    queries::Queries,
    receipts::RecentReceipts,
    record::{self, Record},
    rules::check_round,
    storage::Storage,
    subscriptions::Subscriptions,
};

/// How often expired rounds are cleared out.
const SWEEP: Duration = Duration::from_secs(1);

/// An honest relay. It has no sockets, clock or disk: see [`RelayMachine`].
#[derive(Debug)]
pub struct Relay {
    network: Arc<Network>,
    connections: Connections,
    subscriptions: Subscriptions,
    storage: Storage,
    recent_receipts: RecentReceipts,
    overlap_receipts: OverlapReceipts,
    purges: Purges,
    queries: Queries,
    backlog_reports: BacklogReports,
    reads: VecDeque<DiskJob>,
    sweep_at: Tick,
    counts: Counts,
}

impl Relay {
    /// A relay that stores nothing yet.
    pub fn new(network: Arc<Network>) -> Self {
        Self {
            network,
            connections: Connections::default(),
            subscriptions: Subscriptions::default(),
            storage: Storage::default(),
            recent_receipts: RecentReceipts::default(),
            overlap_receipts: OverlapReceipts::default(),
            purges: Purges::default(),
            queries: Queries::default(),
            backlog_reports: BacklogReports::default(),
            reads: VecDeque::new(),
            sweep_at: Tick::ZERO,
            counts: Counts::default(),
        }
    }

    /// Takes back any record that was read from disk at start. They must come in order.
    pub fn restore_record(&mut self, seq: Seq, record: &[u8]) -> Result<(), Malformed> {
        self.storage.restore_seq(seq);
        match record::decode_any(record)? {
            Record::Round(vote) => self.restore(seq, *vote),
            Record::Purge(purge) => {
                let (_, purges, cx) = &mut self.parts();
                purges.add(Tick::ZERO, seq, &purge.into(), cx);
            }
            Record::Progress(round, settled) => self.storage.restore_progress(seq, round, &settled),
        }
        Ok(())
    }

    /// Takes back a round that was read from disk at start. No quota can turn it away.
    pub fn restore(&mut self, seq: Seq, vote: Vote) {
        let header = vote.header.clone();
        if self.storage.restore_round(seq, vote) {
            let (_, purges, cx) = &mut self.parts();
            purges.apply_to_restored(&header, cx);
        }
    }

    /// All that the relay stores, with the bytes that it takes on disk and in memory.
    pub fn backlog(&self) -> BacklogSize {
        let usage = self.storage.mailboxes().quotas().total();
        BacklogSize { rounds: usage.rounds, bytes: usage.disk + usage.memory }
    }

    /// The next frame for a connection: [`RelayMachine::poll_transmit`] before it is encoded.
    pub fn poll_frame(&mut self, conn: ConnId) -> Option<Frame> {
        let connection = self.connections.get_mut(conn)?;
        let mailboxes = self.storage.mailboxes();
        let frame = connection.poll_frame(&mut self.subscriptions, mailboxes, &mut self.reads)?;
        self.counts.votes += u64::from(matches!(frame, Frame::Vote(_)));
        Some(frame)
    }

    fn put(&mut self, now: Now, conn: ConnId, agent: &Name, vote: Vote) -> Result<(), Reason> {
        check_round(&self.network, now.wall, agent, &vote)?;
        if now.wall <= vote.header.sent_at + self.network.limits.max_skew {
            self.storage.confirm_time(now);
        }
        let header = vote.header.clone();
        let mut round = StoredRound::new(vote, Some(conn));
        let mut is_settled = false;
        for receipt in self.recent_receipts.for_round(&header) {
            let fate = fate_of(&self.network, receipt);
            is_settled |= self.storage.settle_new(&mut round, &receipt.numbers, &fate);
            self.connections.answer(conn, Frame::Receipt(receipt.clone()));
        }
        if is_settled {
            self.counts.taken += 1;
            self.storage.count_settled_new();
            return Ok(());
        }
        let (_, purges, cx) = &mut self.parts();
        purges.apply_to_new(conn, &mut round, cx)?;
        if let Some(seq) = self.storage.mailboxes().find(&header.round()) {
            return self.put_again(conn, seq, round.vote());
        }

        let has_reader = self.subscriptions.subscribers(&header.to).next().is_some();
        self.storage.admit(now.tick, &self.network, round, has_reader, &self.recent_receipts)?;
        self.counts.taken += 1;
        for subscriber in self.subscriptions.subscribers(&header.to) {
            self.connections.update(subscriber, |it| it.note_new_vote(&header.to));
        }
        if header.flags.has(Flags::VOLATILE) {
            self.connections.answer(conn, Frame::Stored(header.round()));
        }
        Ok(())
    }

    /// A sender that has reconnected, or whose route set has changed, puts a round that is already stored.
    fn put_again(&mut self, conn: ConnId, seq: Seq, vote: &Vote) -> Result<(), Reason> {
        let needs_revote = self.storage.merge(conn, seq, vote)?;
        if needs_revote {
            for subscriber in self.subscriptions.subscribers(&vote.header.to) {
                self.connections.update(subscriber, |it| it.queue_revote(seq));
            }
        }
        if self.storage.writes().is_current(seq) {
            self.connections.answer(conn, Frame::Stored(vote.header.round()));
        }
        Ok(())
    }

    fn settle(&mut self, now: Now, receipt: Receipt) {
        let origins = self.storage.settle(now.tick, &receipt, &fate_of(&self.network, &receipt));
        self.overlap_receipts.add(now.wall, &self.network, &receipt);
        for conn in origins {
            self.connections.update(conn, |it| it.receipts.push(receipt.clone()));
        }
        if self.network.agents.contains(&receipt.lane.sender) {
            self.recent_receipts.add(now.tick, receipt);
        }
    }

    fn subscribe(&mut self, conn: ConnId, address: &Address, consumer: u128) {
        let changes = match self.connections.get_mut(conn).is_some_and(|it| it.add_inbox(address)) {
            true => self.subscriptions.subscribe(address, conn, consumer),
            false => vec![(conn, SubscriptionState::Refused)],
        };
        if !changes.contains(&(conn, SubscriptionState::Refused)) {
            let settled = self.storage.settled().of(address);
            for receipt in settled.chain(self.overlap_receipts.of(address)) {
                self.connections.answer(conn, Frame::Settled(receipt.clone()));
            }
            self.purges.send_all(conn, address, &mut self.connections);
        }
        self.report_subscriptions(address, changes);
    }

    fn unsubscribe(&mut self, conn: ConnId, address: &Address) {
        let changes = self.subscriptions.unsubscribe(address, conn);
        self.report_subscriptions(address, changes);
    }

    fn report_subscriptions(
        &mut self,
        address: &Address,
        changes: Vec<(ConnId, SubscriptionState)>,
    ) {
        for (conn, state) in changes {
            self.connections
                .answer(conn, Frame::Subscription { inbox: address.inbox.clone(), state });
        }
    }

    fn report_backlog(&mut self, now: Now, conn: ConnId, agent: &Name, end: Option<Timestamp>) {
        let limits = &self.network.limits;
        let mailboxes = self.storage.mailboxes();
        let mut backlog = self.backlog_reports.report(now, agent, mailboxes.quotas(), limits);
        backlog.failing_disk = self.storage.writes().is_failing(now.tick);
        backlog.not_home = self.network.misrouted(agent).is_some();
        // With any end to choose, an agent could find out just when others' old mail was sent.
        let end =
            end.filter(|&end| end.since(now.wall).max(now.wall.since(end)) <= limits.max_skew);
        backlog.histogram = end.map(|end| self.storage.send_times().histogram(end));
        backlog.messages =
            end.map(|_| self.backlog_reports.messages(now, agent, mailboxes.depths()));
        self.connections.answer(conn, Frame::Backlog(backlog.into()));
    }

    fn finish_write(&mut self, now: Tick, result: &Result<(), String>) {
        let (written, rewritten) = self.storage.finish_write(now, result);
        for seq in rewritten {
            self.report_stored(seq);
            self.purges.confirm_write(seq, &mut self.connections);
        }
        for seq in written {
            match result {
                Ok(()) => {
                    self.storage.confirm_write(seq);
                    self.report_stored(seq);
                }
                Err(why) => self.refuse_write(now, seq, why),
            }
        }
        self.resume_if_disk_caught_up();
    }

    /// Tells a round's sender that it is stored, unless its latest shares are not on disk yet.
    fn report_stored(&mut self, seq: Seq) {
        let round = self.storage.mailboxes().get(seq);
        let Some(round) = round.filter(|_| self.storage.writes().is_current(seq)) else { return };
        for conn in round.origins() {
            self.connections.answer(conn, Frame::Stored(round.vote().header.round()));
        }
    }

    /// A round could not be written, so it is refused after all.
    fn refuse_write(&mut self, now: Tick, seq: Seq, why: &str) {
        let Some(round) = self.storage.discard(now, seq) else { return };
        self.counts.note_refusal(Code::DISK);
        let refusal = Frame::Refused(round.vote().header.round(), Reason::new(Code::DISK, why));
        round.origins().for_each(|conn| self.connections.answer(conn, refusal.clone()));
    }

    fn resume_if_disk_caught_up(&mut self) {
        if self.storage.has_caught_up() {
            self.connections.wake_all();
        }
    }

    /// The parts that serve operators, and what those act on.
    fn parts(&mut self) -> (&mut Queries, &mut Purges, RelayContext<'_>) {
        let Self { network, connections, subscriptions, storage, purges, queries, .. } = self;
        (queries, purges, RelayContext { network, connections, subscriptions, storage })
    }
}

impl RelayMachine for Relay {
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name) {
        // Its clock has been checked against this one in the greeting.
        self.storage.confirm_time(now);
        self.connections.open(conn, agent);
    }

    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame) {
        let Some(connection) = self.connections.get_mut(conn) else { return };
        let agent = connection.agent.clone();
        let own = |inbox| Address { agent: agent.clone(), inbox };
        match frame {
            Frame::Put(vote) => {
                let id = vote.header.round();
                if let Err(reason) = self.put(now, conn, &agent, vote) {
                    self.counts.note_refusal(reason.code);
                    self.connections.answer(conn, Frame::Refused(id, reason));
                }
            }
            Frame::Receipt(receipt) if receipt.to.agent == agent => self.settle(now, receipt),
            Frame::Subscribe { inbox, consumer } => {
                self.overlap_receipts.sweep(now.wall, &self.network);
                self.subscribe(conn, &own(inbox), consumer);
            }
            Frame::Unsubscribe { inbox } => {
                let address = own(inbox);
                connection.remove_inbox(&address);
                self.unsubscribe(conn, &address);
            }
            Frame::Credit { inbox, bytes } => {
                if let Some(subscription) = self.subscriptions.get_mut(&own(inbox), conn) {
                    subscription.add_credit(bytes);
                }
            }
            Frame::Fetch(id) => {
                let mailboxes = self.storage.mailboxes();
                if let Some(seq) = mailboxes.find(&id)
                    && mailboxes.get(seq).is_some_and(|it| it.vote().header.to.agent == agent)
                {
                    self.connections.update(conn, |it| it.queue_fetch(seq, mailboxes));
                }
            }
            Frame::Ping(token) => self.connections.update(conn, |it| it.last_ping = Some(token)),
            Frame::BacklogQuery { histogram_end } => {
                self.report_backlog(now, conn, &agent, histogram_end)
            }
            Frame::Query(token, query) => {
                let (queries, purges, cx) = &mut self.parts();
                queries.handle_query(now, conn, token, &query, purges, cx);
            }
            frame if frame.is_skippable() => {}
            _ => self.connections.update(conn, |it| {
                it.close(Code::PROTOCOL, "that frame is not this agent's to send");
            }),
        }
        self.resume_if_disk_caught_up();
    }

    fn handle_close(&mut self, _: Now, conn: ConnId) {
        let Some(connection) = self.connections.close(conn) else { return };
        connection.inboxes.iter().for_each(|address| self.unsubscribe(conn, address));
    }

    fn handle_disk(&mut self, now: Now, done: DiskDone) {
        match done {
            DiskDone::Write(result) => self.finish_write(now.tick, &result),
            DiskDone::Read { conn, bodies } => {
                self.connections.update(conn, |it| it.fetches.finish_read(bodies))
            }
        }
    }

    fn handle_timeout(&mut self, now: Now) {
        self.sweep_at = now.tick + SWEEP;
        self.overlap_receipts.sweep(now.wall, &self.network);
        let time = self.storage.sweep(now, self.network.limits.max_skew);
        let (_, purges, cx) = &mut self.parts();
        purges.sweep(now.tick, time, cx);
        self.resume_if_disk_caught_up();
    }

    fn handle_network(&mut self, network: Arc<Network>) {
        self.network = network;
        // A sender that has yet to hear of these will give their rounds to the relays that join.
        for receipt in self.storage.settled().all().chain(self.recent_receipts.all()) {
            self.overlap_receipts.add(Timestamp(0), &self.network, receipt);
        }
    }

    fn handle_stop(&mut self) {
        self.storage.stop_delaying();
    }

    fn poll_transmit(&mut self, _: Now, conn: ConnId) -> Option<Encoded> {
        self.poll_frame(conn).map(|frame| frame.encode())
    }

    fn poll_wake(&mut self) -> Option<ConnId> {
        self.connections.poll_wake()
    }

    fn poll_disk(&mut self, now: Now) -> Option<DiskJob> {
        let purge = |seq| self.purges.encode(seq);
        self.reads.pop_front().or_else(|| self.storage.start_write(now.tick, purge))
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let has_rounds = self.storage.mailboxes().next_to_expire().is_some();
        let may_expire = has_rounds || !self.purges.is_empty();
        let sweep = may_expire.then_some(self.sweep_at);
        sweep.into_iter().chain(self.storage.writes().next_due()).min()
    }

    fn take_expired(&mut self) -> Expired {
        self.storage.take_expired()
    }

    fn flow(&self, conn: ConnId) -> Flow {
        let Some(connection) = self.connections.get(conn) else { return Flow::Open };
        match &connection.close_reason {
            Some(reason) => Flow::Close(reason.clone()),
            None if self.storage.writes().pauses(&connection.agent) => Flow::Paused,
            None => Flow::Open,
        }
    }

    fn stats(&self) -> RelayStats {
        let mailboxes = self.storage.mailboxes();
        RelayStats {
            counts: self.counts.clone(),
            removals: self.storage.removals(),
            usage: mailboxes.quotas().total(),
            waiting: mailboxes.depths().totals(),
            network: self.network.clone(),
        }
    }
}
