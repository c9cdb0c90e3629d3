//! A relay's connections: what it has to send on each, and the order in which that is sent.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use mirrornet_common::{
    Address, Body, Frame, MAX_INBOXES, Name, Vote,
    frame::{Code, Reason, query::Response},
    protection::Purge,
};
use mirrornet_transport::ConnId;

use crate::{
    fetches::{Fetches, TooMany},
    interface::{DiskJob, Seq},
    mailboxes::Mailboxes,
    receipts::ReceiptQueue,
    subscriptions::Subscriptions,
};

/// The most unread answers, at about 350 bytes each, or 1 KB for one about the backlog. Past it the
/// connection is ended, which loses nothing: both sides start over on the next one.
const MAX_ANSWERS: usize = 16_384;

/// The open connections, and which of them have something new to send.
#[derive(Debug, Default)]
pub(crate) struct Connections {
    open: BTreeMap<ConnId, Connection>,
    /// How many each agent has, of those that have any.
    by_agent: BTreeMap<Name, usize>,
    woken: BTreeSet<ConnId>,
}

impl Connections {
    pub(crate) fn open(&mut self, conn: ConnId, agent: Name) {
        *self.by_agent.entry(agent.clone()).or_default() += 1;
        self.open.insert(conn, Connection::new(conn, agent));
    }

    pub(crate) fn close(&mut self, conn: ConnId) -> Option<Connection> {
        let connection = self.open.remove(&conn)?;
        let count = self.by_agent.get_mut(&connection.agent)?;
        *count -= 1;
        if *count == 0 {
            self.by_agent.remove(&connection.agent);
        }
        Some(connection)
    }

    pub(crate) fn is_connected(&self, agent: &Name) -> bool {
        self.by_agent.contains_key(agent)
    }

    pub(crate) fn get(&self, conn: ConnId) -> Option<&Connection> {
        self.open.get(&conn)
    }

    /// It does not wake the connection, so new work goes through [`Self::update`].
    pub(crate) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Connection> {
        self.open.get_mut(&conn)
    }

    /// Changes a connection and wakes it, if it is still open.
    pub(crate) fn update(&mut self, conn: ConnId, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.open.get_mut(&conn) {
            change(connection);
            self.woken.insert(conn);
        }
    }

    pub(crate) fn answer(&mut self, conn: ConnId, frame: Frame) {
        self.update(conn, |connection| match connection.answers.len() {
            MAX_ANSWERS => connection.close(Code::BACKLOG, "too many answers went unread"),
            _ => {
                connection.unread_pages += usize::from(is_page(&frame));
                connection.answers.push_back(frame);
            }
        });
    }

    /// Passes on a purge, ahead of every other frame.
    pub(crate) fn send_purge(&mut self, conn: ConnId, seq: Seq, purge: &Arc<Purge>) {
        self.update(conn, |connection| drop(connection.purges.insert(seq, purge.clone())));
    }

    pub(crate) fn wake_all(&mut self) {
        self.woken.extend(self.open.keys());
    }

    pub(crate) fn poll_wake(&mut self) -> Option<ConnId> {
        self.woken.pop_first()
    }
}

/// What there is to send on one connection.
#[derive(Debug)]
pub(crate) struct Connection {
    id: ConnId,
    pub agent: Name,
    pub inboxes: BTreeSet<Address>,
    pub close_reason: Option<Reason>,
    /// What this connection's own frames have called for.
    answers: VecDeque<Frame>,
    /// How many of those are pages of a list.
    pub unread_pages: usize,
    /// The purges to pass on, each once however often it is called for.
    purges: BTreeMap<Seq, Arc<Purge>>,
    /// The addresses that may have votes to send, which take turns.
    with_new_votes: VecDeque<Address>,
    pub fetches: Fetches,
    pub receipts: ReceiptQueue,
    /// The rounds to vote on once more.
    revotes: BTreeSet<Seq>,
    /// Which of the four queues above was served last.
    turn: u8,
    /// Only the latest ping is answered.
    pub last_ping: Option<u64>,
}

impl Connection {
    fn new(id: ConnId, agent: Name) -> Self {
        Self {
            id,
            agent,
            inboxes: BTreeSet::new(),
            close_reason: None,
            answers: VecDeque::new(),
            unread_pages: 0,
            purges: BTreeMap::new(),
            with_new_votes: VecDeque::new(),
            fetches: Fetches::default(),
            receipts: ReceiptQueue::default(),
            revotes: BTreeSet::new(),
            turn: 0,
            last_ping: None,
        }
    }

    /// Asks the driver to end the connection. The first reason stands.
    pub(crate) fn close(&mut self, code: Code, text: &str) {
        self.close_reason.get_or_insert_with(|| Reason::new(code, text));
    }

    /// Adds an inbox, unless there are too many.
    pub(crate) fn add_inbox(&mut self, address: &Address) -> bool {
        if self.inboxes.len() >= MAX_INBOXES && !self.inboxes.contains(address) {
            return false;
        }
        self.inboxes.insert(address.clone());
        self.note_new_vote(address);
        true
    }

    pub(crate) fn remove_inbox(&mut self, address: &Address) {
        self.inboxes.remove(address);
        self.with_new_votes.retain(|other| other != address);
    }

    pub(crate) fn note_new_vote(&mut self, address: &Address) {
        if !self.with_new_votes.contains(address) {
            self.with_new_votes.push_back(address.clone());
        }
    }

    pub(crate) fn queue_revote(&mut self, seq: Seq) {
        self.revotes.insert(seq);
    }

    pub(crate) fn queue_fetch(&mut self, seq: Seq, mailboxes: &Mailboxes) {
        if let Err(TooMany) = self.fetches.request(seq, mailboxes) {
            self.close(Code::BACKLOG, "too many bodies were asked for at once");
        }
    }

    /// The next frame to send. Any read of the disk that fetches need next is added to `reads`.
    pub(crate) fn poll_frame(
        &mut self,
        subscriptions: &mut Subscriptions,
        mailboxes: &Mailboxes,
        reads: &mut VecDeque<DiskJob>,
    ) -> Option<Frame> {
        loop {
            if let Some(seqs) = self.fetches.start_read(mailboxes) {
                reads.push_back(DiskJob::Read { conn: self.id, seqs });
            }
            let frame = self.next_frame(subscriptions, mailboxes);
            if frame.is_some() || !self.fetches.can_advance() {
                return frame;
            }
        }
    }

    /// Purges and answers go first. What other agents cause takes turns, so that none of it starves the rest,
    /// and a pong comes after it all.
    fn next_frame(
        &mut self,
        subscriptions: &mut Subscriptions,
        mailboxes: &Mailboxes,
    ) -> Option<Frame> {
        if let Some((_, purge)) = self.purges.pop_first() {
            return Some(Frame::Purge(purge));
        }
        if let Some(answer) = self.answers.pop_front() {
            self.unread_pages -= usize::from(is_page(&answer));
            return Some(answer);
        }
        for _ in 0..4 {
            self.turn = (self.turn + 1) % 4;
            let frame = match self.turn {
                0 => self.next_vote(subscriptions, mailboxes).map(Frame::Vote),
                1 => self.next_fetched(subscriptions, mailboxes).map(Frame::Vote),
                2 => self.receipts.pop().map(Frame::Receipt),
                _ => self.next_revote(mailboxes).map(Frame::Vote),
            };
            if frame.is_some() {
                return frame;
            }
        }
        self.last_ping.take().map(Frame::Pong)
    }

    fn next_vote(
        &mut self,
        subscriptions: &mut Subscriptions,
        mailboxes: &Mailboxes,
    ) -> Option<Vote> {
        loop {
            let address = self.with_new_votes.pop_front()?;
            let subscription = subscriptions.get_mut(&address, self.id);
            if let Some(vote) = subscription.and_then(|it| it.next_vote(&address, mailboxes)) {
                self.with_new_votes.push_back(address);
                return Some(vote);
            }
        }
    }

    fn next_fetched(
        &mut self,
        subscriptions: &mut Subscriptions,
        mailboxes: &Mailboxes,
    ) -> Option<Vote> {
        loop {
            let (seq, body) = self.fetches.pop_ready()?;
            let Some(round) = mailboxes.get(seq) else { continue };
            let vote = round.vote();
            let Some(subscription) = subscriptions.get_mut(&vote.header.to, self.id) else {
                continue;
            };
            subscription.charge(body.len());
            return Some(Vote { body: Body::Attached(body), ..vote.witnessed() });
        }
    }

    fn next_revote(&mut self, mailboxes: &Mailboxes) -> Option<Vote> {
        let mut seqs = std::iter::from_fn(|| self.revotes.pop_first());
        let vote = seqs.find_map(|seq| mailboxes.get(seq))?.vote();
        let body = if vote.body == Body::Absent { Body::Absent } else { Body::Stored };
        Some(Vote { body, ..vote.witnessed() })
    }
}

fn is_page(frame: &Frame) -> bool {
    let Frame::Response(_, response) = frame else { return false };
    matches!(**response, Response::Queues(_) | Response::Presence(_) | Response::Ranges(_))
}
