//! The relay's state machine: what it does with each frame.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Flags, Frame, Header, Malformed, Name, Network, Now, Receipt, Tick, Timestamp, Vote,
    frame::{
        Code, Encoded, Reason, SubscriptionState,
        backlog::BacklogSize,
        query::{Fate, Query, Response},
    },
    protection::Purge,
};
use mirrornet_transport::{ConnId, Flow};

use crate::{
    backlog::BacklogReports,
    clock::ConfirmedTime,
    connections::Connections,
    expired::Expired,
    fates::{Fates, fate_of},
    interface::{DiskDone, DiskJob, RelayMachine, Seq},
    mailboxes::{Mailboxes, StoredRound},
    metrics::{Counts, RelayStats},
    overlap_receipts::OverlapReceipts,
    progress::ProgressRecords,
    purges::Purges,
    queries::{QueryRates, RelayView},
    receipts::RecentReceipts,
    record::{self, Record},
    rules::check_round,
    send_times::SendTimes,
    settled::SettledReceipts,
    subscriptions::Subscriptions,
    writes::WriteQueue,
};

/// How often expired rounds are cleared out.
const SWEEP: Duration = Duration::from_secs(1);

/// An honest relay. It has no sockets, clock or disk: see [`RelayMachine`].
#[derive(Debug)]
pub struct Relay {
    network: Arc<Network>,
    connections: Connections,
    subscriptions: Subscriptions,
    mailboxes: Mailboxes,
    recent_receipts: RecentReceipts,
    settled: SettledReceipts,
    overlap_receipts: OverlapReceipts,
    progress: ProgressRecords,
    purges: Purges,
    fates: Fates,
    query_rates: QueryRates,
    writes: WriteQueue,
    reads: VecDeque<DiskJob>,
    time: ConfirmedTime,
    sweep_at: Tick,
    backlog_reports: BacklogReports,
    send_times: SendTimes,
    expired: Expired,
    counts: Counts,
}

impl Relay {
    /// A relay that stores nothing yet.
    pub fn new(network: Arc<Network>) -> Self {
        Self {
            network,
            connections: Connections::default(),
            subscriptions: Subscriptions::default(),
            mailboxes: Mailboxes::default(),
            recent_receipts: RecentReceipts::default(),
            settled: SettledReceipts::default(),
            overlap_receipts: OverlapReceipts::default(),
            progress: ProgressRecords::default(),
            purges: Purges::default(),
            fates: Fates::default(),
            query_rates: QueryRates::default(),
            writes: WriteQueue::default(),
            reads: VecDeque::new(),
            time: ConfirmedTime::default(),
            sweep_at: Tick::ZERO,
            backlog_reports: BacklogReports::default(),
            send_times: SendTimes::default(),
            expired: Expired::default(),
            counts: Counts::default(),
        }
    }

    /// Takes back any record that was read from disk at start. They must come in order.
    pub fn restore_record(&mut self, seq: Seq, record: &[u8]) -> Result<(), Malformed> {
        self.mailboxes.restore_seq(seq);
        match record::decode_any(record)? {
            Record::Round(vote) => self.restore(seq, *vote),
            Record::Purge(purge) => {
                self.add_purge(Now::default(), seq, &purge.into());
            }
            Record::Progress(round, settled) => self.restore_progress(seq, round, &settled),
        }
        Ok(())
    }

    fn restore_progress(&mut self, seq: Seq, round: Seq, settled: &[u64]) {
        let numbers = self.mailboxes.get(round).map(|it| it.vote().header.numbers());
        let Some(numbers) = numbers.filter(|_| self.progress.record_of(round, || seq) == seq)
        else {
            return self.writes.delete(Tick::ZERO, seq);
        };
        let bits = settled.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
        for (number, _) in numbers.zip(bits).filter(|(_, is_settled)| *is_settled) {
            if self.mailboxes.settle(round, &(number..number + 1)) {
                self.discard(Now::default(), round);
            }
        }
    }

    /// Takes back a round that was read from disk at start. No quota can turn it away.
    pub fn restore(&mut self, seq: Seq, vote: Vote) {
        let header = vote.header.clone();
        self.time.restore(header.sent_at);
        if !self.mailboxes.restore(seq, vote) {
            return self.writes.delete(Tick::ZERO, seq);
        }
        self.send_times.add(header.sent_at);
        for (purge_seq, purge) in self.purges.touching(&header) {
            self.apply_purge(Now::default(), purge_seq, &purge);
        }
    }

    /// All that the relay stores, with the bytes that it takes on disk and in memory.
    pub fn backlog(&self) -> BacklogSize {
        let usage = self.mailboxes.quotas().total();
        BacklogSize { rounds: usage.rounds, bytes: usage.disk + usage.memory }
    }

    /// The next frame for a connection: [`RelayMachine::poll_transmit`] before it is encoded.
    pub fn poll_frame(&mut self, conn: ConnId) -> Option<Frame> {
        let connection = self.connections.get_mut(conn)?;
        let frame =
            connection.poll_frame(&mut self.subscriptions, &self.mailboxes, &mut self.reads)?;
        self.counts.votes += u64::from(matches!(frame, Frame::Vote(_)));
        Some(frame)
    }

    fn put(&mut self, now: Now, conn: ConnId, agent: &Name, vote: Vote) -> Result<(), Reason> {
        check_round(&self.network, now.wall, agent, &vote)?;
        if now.wall <= vote.header.sent_at + self.network.limits.max_skew {
            self.time.confirm(now);
        }
        let header = vote.header.clone();
        let mut round = StoredRound::new(vote, Some(conn));
        let mut is_settled = false;
        for receipt in self.recent_receipts.for_round(&header) {
            self.fates.note(&round, &receipt.numbers, &fate_of(&self.network, receipt));
            is_settled |= round.settle(&receipt.numbers);
            self.connections.answer(conn, Frame::Receipt(receipt.clone()));
        }
        if is_settled {
            self.counts.taken += 1;
            self.counts.settled += 1;
            return Ok(());
        }
        self.settle_purged(conn, &header, &mut round)?;
        if let Some(seq) = self.mailboxes.find(&header.round()) {
            return self.put_again(conn, seq, round.vote());
        }

        let is_volatile = header.flags.has(Flags::VOLATILE);
        if let Some(why) = self.writes.failure(now.tick).filter(|_| !is_volatile) {
            return Err(Reason::new(Code::DISK, why));
        }
        let has_reader = self.subscriptions.subscribers(&header.to).next().is_some();
        let (seq, vote) = self.mailboxes.admit(now.tick, &self.network, round, has_reader)?;
        self.counts.taken += 1;
        self.recent_receipts.for_round(&header).for_each(|it| self.settled.add_partial(it));
        for subscriber in self.subscriptions.subscribers(&header.to) {
            self.connections.update(subscriber, |it| it.note_new_vote(&header.to));
        }
        if is_volatile {
            self.connections.answer(conn, Frame::Stored(header.round()));
        } else {
            let last_receipt = self.recent_receipts.latest(&header);
            let delay = has_reader.then(|| self.writes.delay(now.tick, &header, last_receipt));
            self.writes.add(seq, vote, now.tick + delay.unwrap_or_default());
        }
        Ok(())
    }

    /// Tells a round's sender of the purges that touch it, and refuses it if they leave nothing.
    fn settle_purged(
        &mut self,
        conn: ConnId,
        header: &Header,
        round: &mut StoredRound,
    ) -> Result<(), Reason> {
        for (seq, purge) in self.purges.touching(header) {
            self.connections.send_purge(conn, seq, &purge);
            for receipt in purge.receipts().iter().filter(|it| it.lane == header.lane) {
                self.fates.note(round, &receipt.numbers, &Fate::Purged(purge.by().clone()));
                if round.settle(&receipt.numbers) {
                    return Err(Reason::new(
                        Code::PURGED,
                        format!("it was purged by {}", purge.by()),
                    ));
                }
            }
        }
        Ok(())
    }

    /// A sender that has reconnected, or whose route set has changed, puts a round that is already stored.
    fn put_again(&mut self, conn: ConnId, seq: Seq, vote: &Vote) -> Result<(), Reason> {
        let Some(round) = self.mailboxes.get_mut(seq) else { return Ok(()) };
        if !round.is_same_as(vote) {
            return Err(Reason::new(Code::CONFLICT, "a different round already has this id"));
        }
        round.add_origin(conn);
        let has_new_shares = round.update_shares(&vote.shares)?;
        if has_new_shares && !vote.header.flags.has(Flags::VOLATILE) {
            self.writes.rewrite(seq);
        }
        // Receipts may have gone to the old connection. Voting again brings them back.
        if has_new_shares || round.is_partly_settled() {
            for subscriber in self.subscriptions.subscribers(&vote.header.to) {
                self.connections.update(subscriber, |it| it.queue_revote(seq));
            }
        }
        if self.writes.is_current(seq) {
            self.connections.answer(conn, Frame::Stored(vote.header.round()));
        }
        Ok(())
    }

    fn settle(&mut self, now: Now, receipt: Receipt) {
        let mut origins = BTreeSet::new();
        let mut is_partial = false;
        let mut is_unordered = false;
        let fate = fate_of(&self.network, &receipt);
        for seq in self.mailboxes.touched_by(&receipt) {
            let Some(round) = self.mailboxes.get(seq) else { continue };
            origins.extend(round.origins());
            is_unordered |= round.vote().header.flags.has(Flags::UNORDERED);
            is_partial |= !self.settle_round(now, seq, &receipt, &fate);
        }
        if is_partial {
            self.settled.add_partial(&receipt);
        }
        if !is_unordered {
            self.settled.add_last(now.tick, &receipt);
        }
        self.overlap_receipts.add(now.wall, &self.network, &receipt);
        for conn in origins {
            self.connections.update(conn, |it| it.receipts.push(receipt.clone()));
        }
        if self.network.agents.contains(&receipt.lane.sender) {
            self.recent_receipts.add(now.tick, receipt);
        }
    }

    /// Gives a fate to the messages of a round that `receipt` covers, and says whether the round has gone.
    fn settle_round(&mut self, now: Now, seq: Seq, receipt: &Receipt, fate: &Fate) -> bool {
        let Some(round) = self.mailboxes.get(seq) else { return true };
        self.fates.note(round, &receipt.numbers, fate);
        let is_volatile = round.vote().header.flags.has(Flags::VOLATILE);
        let is_settled = self.mailboxes.settle(seq, &receipt.numbers);
        if is_settled {
            self.counts.settled += 1;
            self.discard(now, seq);
        } else if !is_volatile {
            self.progress.note_receipt(now.tick, seq);
        }
        is_settled
    }

    /// Writes how far the partly settled rounds are, if that is due by `now`.
    fn write_progress(&mut self, now: Tick) {
        for round in self.progress.take_due(now) {
            let record = self.progress.record_of(round, || self.mailboxes.take_seq());
            self.writes.add_record(record);
        }
    }

    fn handle_query(&mut self, now: Now, conn: ConnId, agent: &Name, token: u64, query: &Query) {
        let unread_pages = self.connections.get(conn).map_or(0, |it| it.unread_pages);
        let mut steps = 0;
        let response = self.query_rates.admit(now.tick, agent, unread_pages).and_then(|()| {
            if let Query::Purge(purge) = query {
                return self.purge(now, (conn, token), agent, purge, &mut steps);
            }
            let time = self.time.advance(now);
            self.mailboxes.set_time(time);
            let Self { network, connections, subscriptions, mailboxes, fates, purges, .. } = &*self;
            let view = RelayView { network, connections, subscriptions, mailboxes, fates, purges };
            view.answer(agent, query, &mut steps).map(Some)
        });
        self.query_rates.charge(now.tick, agent, steps);
        if let Some(response) = response.unwrap_or_else(|why| Some(Response::Refused(why))) {
            self.connections.answer(conn, Frame::Response(token, response.into()));
        }
    }

    /// Takes a purge from the agent that signed it. It has no answer until it is on disk.
    fn purge(
        &mut self,
        now: Now,
        asked: (ConnId, u64),
        agent: &Name,
        purge: &Arc<Purge>,
        steps: &mut usize,
    ) -> Result<Option<Response>, Reason> {
        self.purges.admit(&self.network, now.wall, agent, purge)?;
        let seq = self.purges.find(purge).unwrap_or_else(|| {
            let seq = self.mailboxes.take_seq();
            self.writes.add_record(seq);
            *steps += self.add_purge(now, seq, purge);
            seq
        });
        if self.writes.is_current(seq) {
            return Ok(Some(Response::Purged));
        }
        self.purges.await_write(seq, asked);
        Ok(None)
    }

    /// Keeps a purge and applies it. Returns how many ranges and rounds that took a look at.
    fn add_purge(&mut self, now: Now, seq: Seq, purge: &Arc<Purge>) -> usize {
        self.purges.insert(seq, purge.clone());
        for subscriber in self.subscriptions.subscribers(&purge.mailbox().to) {
            self.connections.send_purge(subscriber, seq, purge);
        }
        self.apply_purge(now, seq, purge)
    }

    fn apply_purge(&mut self, now: Now, purge_seq: Seq, purge: &Arc<Purge>) -> usize {
        let fate = Fate::Purged(purge.by().clone());
        let mut steps = 0;
        for receipt in purge.receipts() {
            let touched = self.mailboxes.touched_by(&receipt);
            steps += 1 + touched.len();
            for seq in touched {
                for origin in self.mailboxes.get(seq).into_iter().flat_map(StoredRound::origins) {
                    self.connections.send_purge(origin, purge_seq, purge);
                }
                self.settle_round(now, seq, &receipt, &fate);
            }
        }
        steps
    }

    fn subscribe(&mut self, conn: ConnId, address: &Address, consumer: u128) {
        let changes = match self.connections.get_mut(conn).is_some_and(|it| it.add_inbox(address)) {
            true => self.subscriptions.subscribe(address, conn, consumer),
            false => vec![(conn, SubscriptionState::Refused)],
        };
        if !changes.contains(&(conn, SubscriptionState::Refused)) {
            for receipt in self.settled.of(address).chain(self.overlap_receipts.of(address)) {
                self.connections.answer(conn, Frame::Settled(receipt.clone()));
            }
            for (seq, purge) in self.purges.of(address) {
                self.connections.send_purge(conn, seq, purge);
            }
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
        let mut backlog = self.backlog_reports.report(now, agent, self.mailboxes.quotas(), limits);
        backlog.failing_disk = self.writes.is_failing(now.tick);
        backlog.not_home = self.network.misrouted(agent).is_some();
        // With any end to choose, an agent could find out just when others' old mail was sent.
        let end =
            end.filter(|&end| end.since(now.wall).max(now.wall.since(end)) <= limits.max_skew);
        backlog.histogram = end.map(|end| self.send_times.histogram(end));
        backlog.messages =
            end.map(|_| self.backlog_reports.messages(now, agent, self.mailboxes.depths()));
        self.connections.answer(conn, Frame::Backlog(backlog.into()));
    }

    /// A round is on disk for the first time.
    fn confirm_write(&mut self, seq: Seq) {
        let Some(round) = self.mailboxes.get_mut(seq) else { return };
        self.writes.mark_synced(seq, round.vote());
        self.send_times.add(round.vote().header.sent_at);
        round.release_body();
        self.report_stored(seq);
    }

    /// Tells a round's sender that it is stored, unless its latest shares are not on disk yet.
    fn report_stored(&mut self, seq: Seq) {
        let Some(round) = self.mailboxes.get(seq).filter(|_| self.writes.is_current(seq)) else {
            return;
        };
        for conn in round.origins() {
            self.connections.answer(conn, Frame::Stored(round.vote().header.round()));
        }
    }

    /// A round's new shares are on disk, or a purge is.
    fn confirm_rewrite(&mut self, seq: Seq) {
        self.report_stored(seq);
        if let Some((conn, token)) = self.purges.finish_write(seq) {
            self.connections.answer(conn, Frame::Response(token, Response::Purged.into()));
        }
    }

    /// A round could not be written, so it is refused after all.
    fn refuse_write(&mut self, now: Now, seq: Seq, why: &str) {
        let Some(round) = self.discard(now, seq) else { return };
        self.counts.note_refusal(Code::DISK);
        let refusal = Frame::Refused(round.vote().header.round(), Reason::new(Code::DISK, why));
        round.origins().for_each(|conn| self.connections.answer(conn, refusal.clone()));
    }

    fn expire(&mut self, now: Now, seq: Seq) {
        let Some(round) = self.discard(now, seq) else { return };
        self.counts.expired += 1;
        self.fates.note(&round, &round.vote().header.numbers(), &Fate::Expired);
        if let messages @ 1.. = round.unsettled() {
            self.counts.expired_messages += messages;
            self.expired.note(&round.vote().header, messages);
        }
    }

    /// Removes a round from memory, and from the disk or the queue for it.
    fn discard(&mut self, now: Now, seq: Seq) -> Option<Box<StoredRound>> {
        let round = self.mailboxes.remove(seq)?;
        let vote = round.vote();
        if let Some(record) = self.progress.remove(seq) {
            self.writes.remove_record(now.tick, record);
        }
        if round.is_partly_settled() {
            let needs = |receipt: &Receipt| !self.mailboxes.touched_by(receipt).is_empty();
            self.settled.remove_partial(&vote.header, needs);
        }
        if !vote.header.flags.has(Flags::VOLATILE) {
            if !self.writes.is_unsynced(seq) {
                self.send_times.remove(vote.header.sent_at);
            }
            self.writes.remove(now.tick, seq, vote);
        }
        Some(round)
    }

    fn resume_if_disk_caught_up(&mut self) {
        if self.writes.has_caught_up() {
            self.connections.wake_all();
        }
    }
}

impl RelayMachine for Relay {
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name) {
        // Its clock has been checked against this one in the greeting.
        self.time.confirm(now);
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
                if let Some(seq) = self.mailboxes.find(&id)
                    && self.mailboxes.get(seq).is_some_and(|it| it.vote().header.to.agent == agent)
                {
                    self.connections.update(conn, |it| it.queue_fetch(seq, &self.mailboxes));
                }
            }
            Frame::Ping(token) => self.connections.update(conn, |it| it.last_ping = Some(token)),
            Frame::BacklogQuery { histogram_end } => {
                self.report_backlog(now, conn, &agent, histogram_end)
            }
            Frame::Query(token, query) => self.handle_query(now, conn, &agent, token, &query),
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
            DiskDone::Write(result) => {
                let (written, rewritten) = self.writes.finish(now.tick, &result);
                rewritten.into_iter().for_each(|seq| self.confirm_rewrite(seq));
                for seq in written {
                    match &result {
                        Ok(()) => self.confirm_write(seq),
                        Err(why) => self.refuse_write(now, seq, why),
                    }
                }
                self.resume_if_disk_caught_up();
            }
            DiskDone::Read { conn, bodies } => {
                self.connections.update(conn, |it| it.fetches.finish_read(bodies))
            }
        }
    }

    fn handle_timeout(&mut self, now: Now) {
        self.sweep_at = now.tick + SWEEP;
        let time = self.time.advance(now);
        self.overlap_receipts.sweep(now.wall, &self.network);
        while let Some((expires_at, seq)) = self.mailboxes.next_to_expire()
            && expires_at + self.network.limits.max_skew < time
        {
            self.expire(now, seq);
        }
        self.mailboxes.set_time(time);
        self.write_progress(now.tick);
        while let Some(seq) = self.purges.pop_expired(time, self.network.limits.max_skew) {
            self.writes.remove_record(now.tick, seq);
        }
        self.resume_if_disk_caught_up();
    }

    fn handle_network(&mut self, network: Arc<Network>) {
        self.network = network;
        // A sender that has yet to hear of these will give their rounds to the relays that join.
        for receipt in self.settled.all().chain(self.recent_receipts.all()) {
            self.overlap_receipts.add(Timestamp(0), &self.network, receipt);
        }
    }

    fn handle_stop(&mut self) {
        self.write_progress(Tick::MAX);
        self.writes.stop_delaying();
    }

    fn poll_transmit(&mut self, _: Now, conn: ConnId) -> Option<Encoded> {
        self.poll_frame(conn).map(|frame| frame.encode())
    }

    fn poll_wake(&mut self) -> Option<ConnId> {
        self.connections.poll_wake()
    }

    fn poll_disk(&mut self, now: Now) -> Option<DiskJob> {
        let vote = |seq| self.mailboxes.get(seq).map(|round| round.vote().clone());
        let other = |seq| match self.progress.round_of(seq) {
            Some(round) => {
                Some(record::encode_progress(round, self.mailboxes.get(round)?.settled_bits()))
            }
            None => self.purges.get(seq).map(|purge| record::encode_purge(purge)),
        };
        self.reads.pop_front().or_else(|| self.writes.start(now.tick, vote, other))
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let may_expire = self.mailboxes.next_to_expire().is_some() || !self.purges.is_empty();
        let sweep = may_expire.then_some(self.sweep_at);
        sweep.into_iter().chain(self.writes.next_due()).min()
    }

    fn take_expired(&mut self) -> Expired {
        std::mem::take(&mut self.expired)
    }

    fn flow(&self, conn: ConnId) -> Flow {
        let Some(connection) = self.connections.get(conn) else { return Flow::Open };
        match &connection.close_reason {
            Some(reason) => Flow::Close(reason.clone()),
            None if self.writes.pauses(&connection.agent) => Flow::Paused,
            None => Flow::Open,
        }
    }

    fn stats(&self) -> RelayStats {
        let counts = self.counts.clone();
        let network = self.network.clone();
        let waiting = self.mailboxes.depths().totals();
        RelayStats { counts, usage: self.mailboxes.quotas().total(), waiting, network }
    }
}
