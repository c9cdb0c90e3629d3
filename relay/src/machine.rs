//! The relay's state machine: what it does with each frame.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Body, Flags, Frame, Header, Name, Network, Now, Receipt, Tick, Timestamp, Vote,
    frame::{
        Code, Encoded, Reason, Standing,
        backlog::{histogram_end, is_question},
    },
    protection::Permit,
};
use mirrornet_transport::{ConnId, Flow};

use crate::{
    DiskDone, DiskJob, Expired, Node, Reading, Seq,
    backlog::Answers,
    clock::ConfirmedTime,
    connection::Connection,
    feeds::Feeds,
    journal::Journal,
    mailboxes::{Held, Mailboxes},
    metrics::Counts,
    send_times::SendTimes,
};

/// How long a write waits for a receipt that would make it needless, when the receiver is online.
const ONLINE_DELAY: Duration = Duration::from_millis(2);
/// The same when the lane has had a receipt within this time, so that another is likely.
const FLOWING_DELAY: Duration = Duration::from_millis(25);
/// The same again when the sender has this much unsynced. It is then streaming rather than waiting
/// on each message, its receipts are further behind, and its writes are the ones that cost.
const STREAMING_DELAY: Duration = Duration::from_millis(250);
const STREAMING_BYTES: u64 = 256 << 10;
/// How often expired rounds are cleared out.
const SWEEP: Duration = Duration::from_secs(1);

/// An honest relay. It has no sockets, clock or disk: see [`Node`].
#[derive(Debug)]
pub struct Relay {
    network: Arc<Network>,
    connections: BTreeMap<ConnId, Connection>,
    mailboxes: Mailboxes,
    feeds: Feeds,
    journal: Journal,
    backlogs: Answers,
    send_times: SendTimes,
    expired: Expired,
    time: ConfirmedTime,
    next_seq: Seq,
    reads: VecDeque<DiskJob>,
    woken: BTreeSet<ConnId>,
    sweep_at: Tick,
    was_congested: bool,
    counts: Counts,
}

/// What a relay holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub rounds: u64,
    pub bytes: u64,
}

impl Relay {
    pub fn new(network: Arc<Network>) -> Self {
        Self {
            network,
            connections: BTreeMap::new(),
            mailboxes: Mailboxes::default(),
            feeds: Feeds::default(),
            journal: Journal::default(),
            backlogs: Answers::default(),
            send_times: SendTimes::default(),
            expired: Expired::default(),
            time: ConfirmedTime::default(),
            next_seq: 0,
            reads: VecDeque::new(),
            woken: BTreeSet::new(),
            sweep_at: Tick::ZERO,
            was_congested: false,
            counts: Counts::default(),
        }
    }

    /// Takes back a round that was read from disk at start. No quota can turn it away.
    pub fn restore(&mut self, seq: Seq, vote: Vote) {
        self.next_seq = self.next_seq.max(seq.saturating_add(1));
        self.time.restore(vote.header.sent_at);
        match self.mailboxes.find(&vote.header.round()) {
            Some(_) => self.journal.delete(Tick::ZERO, seq),
            None => {
                self.send_times.add(vote.header.sent_at);
                self.mailboxes.insert(seq, Held::new(vote, None));
            }
        }
    }

    pub fn backlog(&self) -> Backlog {
        let usage = self.mailboxes.quotas.total();
        Backlog { rounds: usage.rounds, bytes: usage.disk + usage.memory }
    }

    /// The next frame for a connection: [`Node::poll_transmit`] before it is encoded.
    pub fn poll_frame(&mut self, conn: ConnId) -> Option<Frame> {
        let connection = self.connections.get_mut(&conn)?;
        loop {
            if let Some(seqs) = connection.start_read(&self.mailboxes) {
                self.reads.push_back(DiskJob::Read { conn, seqs });
            }
            let frame = connection.next_frame(&mut self.feeds, &self.mailboxes);
            if frame.is_some() || !connection.has_idle_fetches() {
                self.counts.votes += u64::from(matches!(frame, Some(Frame::Vote(_))));
                return frame;
            }
        }
    }

    fn put(&mut self, now: Now, conn: ConnId, agent: &Name, vote: Vote) -> Result<(), Reason> {
        self.check(now, agent, &vote)?;
        if now.wall <= vote.header.sent_at + self.network.limits.max_skew {
            self.time.confirm(now);
        }
        let header = vote.header.clone();
        let mut held = Held::new(vote, Some(conn));
        let mut settled = false;
        let mut receipt_at = None;
        let mut receipts = Vec::new();
        for (at, receipt) in self.mailboxes.recent(&header) {
            receipt_at = Some(*at);
            if receipt.numbers.start < header.numbers().end && header.first < receipt.numbers.end {
                settled |= held.settle(&receipt.numbers);
                receipts.push(Frame::Receipt(receipt.clone()));
            }
        }
        receipts.into_iter().for_each(|receipt| self.answer(conn, receipt));
        if settled {
            self.counts.taken += 1;
            self.counts.settled += 1;
            return Ok(());
        }
        if let Some(seq) = self.mailboxes.find(&header.round()) {
            return self.put_again(conn, seq, &held.vote);
        }

        let volatile = header.flags.has(Flags::VOLATILE);
        if let Some(why) = self.journal.failure(now.tick).filter(|_| !volatile) {
            return Err(Reason::new(Code::DISK, why));
        }
        let has_reader = self.feeds.subscribers(&header.to).next().is_some();
        self.mailboxes.quotas.admit(now.tick, &self.network, &held.vote, has_reader)?;
        let seq = self.next_seq;
        self.next_seq += 1;
        self.counts.taken += 1;
        let online = self.stir(&header.to);
        if volatile {
            self.answer(conn, Frame::Stored(header.round()));
        } else {
            let delay = online.then(|| self.write_delay(now, agent, receipt_at));
            self.journal.add(seq, &held.vote, now.tick + delay.unwrap_or_default());
        }
        self.mailboxes.insert(seq, held);
        Ok(())
    }

    /// How long a write waits for an online receiver, whose last receipt on the lane came `at`.
    fn write_delay(&self, now: Now, sender: &Name, at: Option<Tick>) -> Duration {
        let streaming = self.journal.unsynced_bytes(sender) >= STREAMING_BYTES;
        let delay = if streaming { STREAMING_DELAY } else { FLOWING_DELAY };
        if at.is_some_and(|at| now.tick < at + delay) { delay } else { ONLINE_DELAY }
    }

    /// The rules that a round must meet however much room there is.
    fn check(&self, now: Now, agent: &Name, vote: &Vote) -> Result<(), Reason> {
        let (header, limits): (&Header, _) = (&vote.header, &self.network.limits);
        let (code, text) = if header.lane.sender != *agent {
            (Code::NOT_SENDER, format!("{agent} may not send as {}", header.lane.sender))
        } else if header.network != self.network.id {
            (Code::NETWORK, "the round is for another network".into())
        } else if header.suite < self.network.protection.suite()
            && !self.network.is_protection_implied
        {
            // Receivers would not take it. This is how its sender hears of that. With no line in
            // the topology, those that are not yet upgraded would.
            let mode = self.network.protection;
            let text =
                format!("its topology says `protection = \"{mode}\"`; the sender's must too");
            (Code::PROTECTION, text)
        } else if vote.body == Body::Stored {
            (Code::PROTOCOL, "a carrier must be given the body".into())
        } else if !self.network.agents.contains(&header.to.agent) {
            (Code::UNKNOWN_AGENT, format!("the relay's topology has no agent {}", header.to.agent))
        } else if let Some(why) = self.network.misrouted(&header.to.agent)
            // That is how an agent probes a relay of any set.
            && !(header.to.agent == *agent && header.flags.has(Flags::VOLATILE))
        {
            (Code::NOT_HOME, why)
        } else if let Some(why) = self.network.policy.objection(agent, &header.to.agent)
            // An agent's dead letters, and their way back, must always be open to it.
            && header.to.agent != *agent
            && !Permit::covers(&self.network, header, now.wall)
        {
            (Code::NOT_ALLOWED, why)
        } else if header.sent_at > now.wall + limits.max_skew {
            let ahead = header.sent_at.since(now.wall).as_secs();
            (Code::CLOCK, format!("the sender's clock is {ahead} s ahead of the relay's"))
        } else if header.expires_at + limits.max_skew < now.wall {
            let ago = now.wall.since(header.expires_at).as_secs();
            (Code::EXPIRY, format!("the round expired {ago} s ago by the relay's clock"))
        } else if header.expires_at > header.sent_at + limits.max_ttl {
            (Code::EXPIRY, format!("its ttl is over max_ttl ({} s)", limits.max_ttl.as_secs()))
        } else {
            return Ok(());
        };
        Err(Reason::new(code, text))
    }

    /// A sender that has reconnected puts a round that is already held.
    fn put_again(&mut self, conn: ConnId, seq: Seq, vote: &Vote) -> Result<(), Reason> {
        let Some(held) = self.mailboxes.get_mut(seq) else { return Ok(()) };
        let same_role = (held.vote.body == Body::Absent) == (vote.body == Body::Absent);
        if held.vote.witnessed() != vote.witnessed() || !same_role {
            return Err(Reason::new(Code::CONFLICT, "a different round already has this id"));
        }
        held.origins.add(conn);
        if held.is_partly_settled() {
            // Receipts may have gone to the old connection. Voting again brings them back.
            for subscriber in self.feeds.subscribers(&vote.header.to).collect::<Vec<_>>() {
                self.give(subscriber, |connection| connection.revotes.extend([seq]));
            }
        }
        if !self.journal.is_unsynced(seq) {
            self.answer(conn, Frame::Stored(vote.header.round()));
        }
        Ok(())
    }

    fn settle(&mut self, now: Now, receipt: Receipt) {
        let mut origins = BTreeSet::new();
        for seq in self.mailboxes.touched_by(&receipt) {
            let Some(held) = self.mailboxes.get_mut(seq) else { continue };
            origins.extend(held.origins.iter());
            if held.settle(&receipt.numbers) {
                self.counts.settled += 1;
                self.discard(now, seq);
            }
        }
        for conn in origins {
            self.give(conn, |connection| connection.pass_on(receipt.clone()));
        }
        if self.network.agents.contains(&receipt.lane.sender) {
            self.mailboxes.remember(now.tick, receipt);
        }
    }

    fn discard(&mut self, now: Now, seq: Seq) -> Option<Box<Held>> {
        let held = self.mailboxes.remove(seq)?;
        if !held.vote.header.flags.has(Flags::VOLATILE) {
            if !self.journal.is_unsynced(seq) {
                self.send_times.remove(held.vote.header.sent_at);
            }
            self.journal.remove(now.tick, seq, &held.vote);
        }
        Some(held)
    }

    fn expire(&mut self, now: Now, seq: Seq) {
        let Some(held) = self.discard(now, seq) else { return };
        self.counts.expired += 1;
        if let messages @ 1.. = held.unsettled() {
            self.counts.expired_messages += messages;
            self.expired.note(&held.vote.header, messages);
        }
    }

    /// The answer to an agent's question about the backlog.
    fn describe_backlog(&mut self, now: Now, agent: &Name, end: Option<Timestamp>) -> Frame {
        let limits = &self.network.limits;
        let mut backlog = self.backlogs.for_agent(now, agent, &self.mailboxes.quotas, limits);
        backlog.failing_disk = self.journal.is_failing(now.tick);
        backlog.not_home = self.network.misrouted(agent).is_some();
        // With any end to choose, an agent could find out just when others' old mail was sent.
        let end =
            end.filter(|&end| end.since(now.wall).max(now.wall.since(end)) <= limits.max_skew);
        backlog.histogram = end.map(|end| self.send_times.histogram(end));
        backlog.into_frame()
    }

    fn written(&mut self, seq: Seq) -> Option<()> {
        let held = self.mailboxes.get_mut(seq)?;
        self.journal.mark_synced(seq, &held.vote);
        self.send_times.add(held.vote.header.sent_at);
        if held.vote.body != Body::Absent {
            held.vote.body = Body::Stored;
        }
        let origins = held.origins;
        let id = held.vote.header.round();
        origins.iter().for_each(|conn| self.answer(conn, Frame::Stored(id.clone())));
        Some(())
    }

    /// Tells an address's subscribers that there is a new vote, and says whether there are any.
    fn stir(&mut self, address: &Address) -> bool {
        let mut online = false;
        for conn in self.feeds.subscribers(address) {
            self.connections.entry(conn).and_modify(|connection| connection.stir(address));
            self.woken.insert(conn);
            online = true;
        }
        online
    }

    fn announce(&mut self, address: &Address, news: Vec<(ConnId, Standing)>) {
        for (conn, standing) in news {
            self.answer(conn, Frame::Subscription { inbox: address.inbox.clone(), standing });
        }
    }

    fn answer(&mut self, conn: ConnId, frame: Frame) {
        self.give(conn, |connection| connection.answer(frame));
    }

    /// Gives a connection something to send, if it is still there.
    fn give(&mut self, conn: ConnId, work: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.connections.get_mut(&conn) {
            work(connection);
            self.woken.insert(conn);
        }
    }

    /// Wakes the connections that were paused, once the disk has caught up.
    fn note_congestion(&mut self) {
        let congested = self.journal.is_congested();
        if self.was_congested && !congested {
            self.woken.extend(self.connections.keys());
        }
        self.was_congested = congested;
    }
}

impl Node for Relay {
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name) {
        // Its clock has been checked against this one in the greeting.
        self.time.confirm(now);
        self.connections.insert(conn, Connection::new(conn, agent));
    }

    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame) {
        let Some(connection) = self.connections.get_mut(&conn) else { return };
        let agent = connection.agent.clone();
        let own = |inbox| Address { agent: agent.clone(), inbox };
        match frame {
            Frame::Put(vote) => {
                let id = vote.header.round();
                if let Err(reason) = self.put(now, conn, &agent, vote) {
                    self.counts.note_refusal(reason.code);
                    self.answer(conn, Frame::Refused(id, reason));
                }
            }
            Frame::Receipt(receipt) if receipt.to.agent == agent => self.settle(now, receipt),
            Frame::Subscribe { inbox, consumer } => {
                let address = own(inbox);
                let news = if connection.add_inbox(&address) {
                    connection.stir(&address);
                    self.feeds.subscribe(&address, conn, consumer)
                } else {
                    vec![(conn, Standing::Refused)]
                };
                self.announce(&address, news);
            }
            Frame::Unsubscribe { inbox } => {
                let address = own(inbox);
                connection.remove_inbox(&address);
                let news = self.feeds.unsubscribe(&address, conn);
                self.announce(&address, news);
            }
            Frame::Credit { inbox, bytes } => {
                if let Some(feed) = self.feeds.get_mut(&own(inbox), conn) {
                    feed.credit = feed.credit.saturating_add(bytes.into());
                }
            }
            Frame::Fetch(id) => {
                let held = self.mailboxes.find(&id).and_then(|s| Some((s, self.mailboxes.get(s)?)));
                if let Some((seq, _)) = held.filter(|(_, held)| held.vote.header.to.agent == agent)
                {
                    connection.fetch(seq, &self.mailboxes);
                    self.woken.insert(conn);
                }
            }
            Frame::Ping(token) => {
                connection.ping = Some(token);
                self.woken.insert(conn);
            }
            Frame::Ignorable { .. } if is_question(&frame) => {
                let answer = self.describe_backlog(now, &agent, histogram_end(&frame));
                self.answer(conn, answer);
            }
            Frame::Ignorable { .. } => {}
            _ => {
                connection.close(Code::PROTOCOL, "that frame is not this agent's to send");
                self.woken.insert(conn);
            }
        }
        self.note_congestion();
    }

    fn handle_close(&mut self, _: Now, conn: ConnId) {
        for address in self.connections.remove(&conn).into_iter().flat_map(|gone| gone.inboxes) {
            let news = self.feeds.unsubscribe(&address, conn);
            self.announce(&address, news);
        }
    }

    fn handle_disk(&mut self, now: Now, done: DiskDone) {
        match done {
            DiskDone::Write(result) => {
                for seq in self.journal.finish(now.tick, &result) {
                    let Err(why) = &result else {
                        self.written(seq);
                        continue;
                    };
                    let Some(held) = self.discard(now, seq) else { continue };
                    self.counts.note_refusal(Code::DISK);
                    let refusal =
                        Frame::Refused(held.vote.header.round(), Reason::new(Code::DISK, why));
                    held.origins.iter().for_each(|conn| self.answer(conn, refusal.clone()));
                }
                self.note_congestion();
            }
            DiskDone::Read { conn, bodies } => {
                self.give(conn, |connection| connection.finish_read(bodies));
            }
        }
    }

    fn handle_timeout(&mut self, now: Now) {
        self.sweep_at = now.tick + SWEEP;
        let time = self.time.advance(now);
        while let Some((expires_at, seq)) = self.mailboxes.soonest()
            && expires_at + self.network.limits.max_skew < time
        {
            self.expire(now, seq);
        }
        self.note_congestion();
    }

    fn handle_network(&mut self, network: Arc<Network>) {
        self.network = network;
    }

    fn handle_stop(&mut self) {
        self.journal.stopping = true;
    }

    fn poll_transmit(&mut self, _: Now, conn: ConnId) -> Option<Encoded> {
        self.poll_frame(conn).map(|frame| frame.encode())
    }

    fn poll_wake(&mut self) -> Option<ConnId> {
        self.woken.pop_first()
    }

    fn poll_disk(&mut self, now: Now) -> Option<DiskJob> {
        let vote = |seq| self.mailboxes.get(seq).map(|held| held.vote.clone());
        self.reads.pop_front().or_else(|| self.journal.start(now.tick, vote))
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let sweep = self.mailboxes.soonest().map(|_| self.sweep_at);
        sweep.into_iter().chain(self.journal.next_due()).min()
    }

    fn take_expired(&mut self) -> Expired {
        std::mem::take(&mut self.expired)
    }

    fn reading(&self) -> Reading {
        let counts = self.counts.clone();
        let network = self.network.clone();
        Reading { counts, usage: self.mailboxes.quotas.total(), network }
    }

    fn flow(&self, conn: ConnId) -> Flow {
        match self.connections.get(&conn) {
            Some(Connection { closing: Some(reason), .. }) => Flow::Close(reason.clone()),
            Some(connection) if self.journal.pauses(&connection.agent) => Flow::Paused,
            _ => Flow::Open,
        }
    }
}
