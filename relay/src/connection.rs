//! What a relay owes one connection, and the order in which it is sent.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
};

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, Frame, Name, Receipt, Vote,
    frame::{Code, Reason},
};
use mirrornet_transport::ConnId;

use crate::{Seq, feeds::Feeds, fetches::Fetches, mailboxes::Mailboxes};

/// The most unread answers, at about 350 bytes each, or 1 KB for one about the backlog. Past it the
/// connection is ended, which loses nothing: both sides start over on the next one.
const MAX_ANSWERS: usize = 16_384;
/// The most unread receipts from one recipient, at about 200 bytes each. Further ones are dropped:
/// ending the connection would let one agent cut another off.
const MAX_RECEIPTS: usize = 8192;
/// The most bodies asked for and not yet sent, at 16 bytes each.
const MAX_FETCHES: usize = 16_384;
/// The most inboxes that one connection subscribes to.
const MAX_INBOXES: usize = 1024;
/// The bytes read from disk at a time, give or take a round. At most two such reads are in memory.
const READ_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Connection {
    id: ConnId,
    pub agent: Name,
    pub inboxes: BTreeSet<Address>,
    pub closing: Option<Reason>,
    /// What this connection's own frames have called for.
    answers: VecDeque<Frame>,
    /// Receipts to pass on, by the agent that gave them, and the last agent to be served.
    receipts: BTreeMap<Name, VecDeque<Receipt>>,
    last_recipient: Option<Name>,
    /// Rounds to vote on once more.
    pub revotes: BTreeSet<Seq>,
    /// Addresses that may have votes to send, served in turn.
    stirred: VecDeque<Address>,
    fetches: Fetches,
    reading: bool,
    fetched: VecDeque<(Seq, Bytes)>,
    fetched_bytes: usize,
    /// Which kind of frame was sent last.
    turn: u8,
    pub ping: Option<u64>,
}

impl Connection {
    pub fn new(id: ConnId, agent: Name) -> Self {
        Self {
            id,
            agent,
            inboxes: BTreeSet::new(),
            closing: None,
            answers: VecDeque::new(),
            receipts: BTreeMap::new(),
            last_recipient: None,
            revotes: BTreeSet::new(),
            stirred: VecDeque::new(),
            fetches: Fetches::default(),
            reading: false,
            fetched: VecDeque::new(),
            fetched_bytes: 0,
            turn: 0,
            ping: None,
        }
    }

    pub fn close(&mut self, code: Code, text: &str) {
        self.closing.get_or_insert_with(|| Reason::new(code, text));
    }

    pub fn answer(&mut self, frame: Frame) {
        if self.answers.len() == MAX_ANSWERS {
            return self.close(Code::BACKLOG, "too many answers went unread");
        }
        self.answers.push_back(frame);
    }

    pub fn pass_on(&mut self, receipt: Receipt) {
        let unread = self.receipts.entry(receipt.to.agent.clone()).or_default();
        if unread.len() < MAX_RECEIPTS {
            unread.push_back(receipt);
        }
    }

    /// Adds an inbox, unless there are too many.
    pub fn add_inbox(&mut self, address: &Address) -> bool {
        if self.inboxes.len() < MAX_INBOXES {
            self.inboxes.insert(address.clone());
        }
        self.inboxes.contains(address)
    }

    pub fn remove_inbox(&mut self, address: &Address) {
        self.inboxes.remove(address);
        self.stirred.retain(|stirred| stirred != address);
    }

    /// Notes that `address` may have a new vote.
    pub fn stir(&mut self, address: &Address) {
        if !self.stirred.contains(address) {
            self.stirred.push_back(address.clone());
        }
    }

    pub fn fetch(&mut self, seq: Seq, mailboxes: &Mailboxes) {
        if self.fetches.len() == MAX_FETCHES {
            // A relay slower than its peers collects requests that they have long since met.
            self.fetches.retain(|seq| mailboxes.get(seq).is_some());
            if self.fetches.len() > MAX_FETCHES / 2 {
                self.fetches = Fetches::default();
                return self.close(Code::BACKLOG, "too many bodies were asked for at once");
            }
        }
        if let Some(held) = mailboxes.get(seq) {
            self.fetches.push(seq, held.vote.header.body_len);
        }
    }

    /// Moves fetches along, and returns those that must be read from disk next.
    pub fn start_read(&mut self, mailboxes: &Mailboxes) -> Option<Vec<Seq>> {
        let mut seqs = Vec::new();
        let mut bytes = 0;
        while !self.reading && bytes < READ_BYTES && self.fetched_bytes < READ_BYTES {
            let Some(seq) = self.fetches.pop() else { break };
            let Some(held) = mailboxes.get(seq) else { continue };
            match &held.vote.body {
                Body::Attached(body) => self.add_fetched(seq, body.clone()),
                Body::Stored => {
                    bytes += cost(held.vote.header.body_len as usize);
                    seqs.push(seq);
                }
                Body::Absent => {}
            }
        }
        self.reading |= !seqs.is_empty();
        (!seqs.is_empty()).then_some(seqs)
    }

    pub fn finish_read(&mut self, bodies: Vec<(Seq, Bytes)>) {
        self.reading = false;
        bodies.into_iter().for_each(|(seq, body)| self.add_fetched(seq, body));
    }

    /// Answers go first. What other agents cause takes turns, so that none of it starves the rest,
    /// and a pong comes after it all.
    pub fn next_frame(&mut self, feeds: &mut Feeds, mailboxes: &Mailboxes) -> Option<Frame> {
        if let Some(answer) = self.answers.pop_front() {
            return Some(answer);
        }
        for _ in 0..4 {
            self.turn = (self.turn + 1) % 4;
            let frame = match self.turn {
                0 => self.next_vote(feeds, mailboxes).map(Frame::Vote),
                1 => self.next_fetched(feeds, mailboxes).map(Frame::Vote),
                2 => self.next_receipt().map(Frame::Receipt),
                _ => self.next_revote(mailboxes).map(Frame::Vote),
            };
            if frame.is_some() {
                return frame;
            }
        }
        self.ping.take().map(Frame::Pong)
    }

    /// Whether fetches are left that nothing is working on.
    pub fn has_idle_fetches(&self) -> bool {
        !self.reading && !self.fetches.is_empty()
    }

    fn next_vote(&mut self, feeds: &mut Feeds, mailboxes: &Mailboxes) -> Option<Vote> {
        loop {
            let address = self.stirred.pop_front()?;
            let feed = feeds.get_mut(&address, self.id);
            if let Some(vote) = feed.and_then(|feed| feed.next(&address, mailboxes)) {
                self.stirred.push_back(address);
                return Some(vote);
            }
        }
    }

    fn next_receipt(&mut self) -> Option<Receipt> {
        let after = self.last_recipient.take().map_or(Bound::Unbounded, Bound::Excluded);
        let next = self.receipts.range((after, Bound::Unbounded)).next();
        let recipient = next.or(self.receipts.first_key_value())?.0.clone();
        let unread = self.receipts.get_mut(&recipient)?;
        let receipt = unread.pop_front();
        if unread.is_empty() {
            self.receipts.remove(&recipient);
        }
        self.last_recipient = Some(recipient);
        receipt
    }

    fn next_revote(&mut self, mailboxes: &Mailboxes) -> Option<Vote> {
        let held =
            std::iter::from_fn(|| self.revotes.pop_first()).find_map(|seq| mailboxes.get(seq))?;
        let body = if held.vote.body == Body::Absent { Body::Absent } else { Body::Stored };
        Some(Vote { body, ..held.vote.witnessed() })
    }

    fn add_fetched(&mut self, seq: Seq, body: Bytes) {
        self.fetched_bytes += cost(body.len());
        self.fetched.push_back((seq, body));
    }

    fn next_fetched(&mut self, feeds: &mut Feeds, mailboxes: &Mailboxes) -> Option<Vote> {
        loop {
            let (seq, body) = self.fetched.pop_front()?;
            self.fetched_bytes -= cost(body.len());
            let Some(held) = mailboxes.get(seq) else { continue };
            let Some(feed) = feeds.get_mut(&held.vote.header.to, self.id) else { continue };
            feed.credit -= body.len() as i64;
            return Some(Vote { body: Body::Attached(body), ..held.vote.witnessed() });
        }
    }
}

/// What a body in a queue costs. Even an empty one is not free.
fn cost(len: usize) -> usize {
    len + 128
}
