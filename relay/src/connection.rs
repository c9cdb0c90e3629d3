//! What a relay has to send on one connection, and the order in which it is sent.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, Frame, MAX_INBOXES, Name, Receipt, Vote,
    frame::{Code, Reason},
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

#[derive(Debug)]
pub(crate) struct Connection {
    id: ConnId,
    agent: Name,
    inboxes: BTreeSet<Address>,
    close_reason: Option<Reason>,
    /// What this connection's own frames have called for.
    answers: VecDeque<Frame>,
    /// The addresses that may have votes to send, which take turns.
    with_new_votes: VecDeque<Address>,
    fetches: Fetches,
    receipts: ReceiptQueue,
    /// The rounds to vote on once more.
    revotes: BTreeSet<Seq>,
    /// Which of the four queues above was served last.
    turn: u8,
    last_ping: Option<u64>,
}

impl Connection {
    pub(crate) fn new(id: ConnId, agent: Name) -> Self {
        Self {
            id,
            agent,
            inboxes: BTreeSet::new(),
            close_reason: None,
            answers: VecDeque::new(),
            with_new_votes: VecDeque::new(),
            fetches: Fetches::default(),
            receipts: ReceiptQueue::default(),
            revotes: BTreeSet::new(),
            turn: 0,
            last_ping: None,
        }
    }

    pub(crate) fn agent(&self) -> &Name {
        &self.agent
    }

    /// Asks the driver to end the connection. The first reason stands.
    pub(crate) fn close(&mut self, code: Code, text: &str) {
        self.close_reason.get_or_insert_with(|| Reason::new(code, text));
    }

    pub(crate) fn close_reason(&self) -> Option<&Reason> {
        self.close_reason.as_ref()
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

    pub(crate) fn into_inboxes(self) -> BTreeSet<Address> {
        self.inboxes
    }

    pub(crate) fn note_new_vote(&mut self, address: &Address) {
        if !self.with_new_votes.contains(address) {
            self.with_new_votes.push_back(address.clone());
        }
    }

    pub(crate) fn queue_answer(&mut self, frame: Frame) {
        if self.answers.len() == MAX_ANSWERS {
            return self.close(Code::BACKLOG, "too many answers went unread");
        }
        self.answers.push_back(frame);
    }

    pub(crate) fn queue_receipt(&mut self, receipt: Receipt) {
        self.receipts.push(receipt);
    }

    pub(crate) fn queue_revote(&mut self, seq: Seq) {
        self.revotes.insert(seq);
    }

    /// Only the latest ping is answered.
    pub(crate) fn queue_pong(&mut self, token: u64) {
        self.last_ping = Some(token);
    }

    pub(crate) fn queue_fetch(&mut self, seq: Seq, mailboxes: &Mailboxes) {
        if let Err(TooMany) = self.fetches.request(seq, mailboxes) {
            self.close(Code::BACKLOG, "too many bodies were asked for at once");
        }
    }

    pub(crate) fn finish_read(&mut self, bodies: Vec<(Seq, Bytes)>) {
        self.fetches.finish_read(bodies);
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

    /// Answers go first. What other agents cause takes turns, so that none of it starves the rest,
    /// and a pong comes after it all.
    fn next_frame(
        &mut self,
        subscriptions: &mut Subscriptions,
        mailboxes: &Mailboxes,
    ) -> Option<Frame> {
        if let Some(answer) = self.answers.pop_front() {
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
