//! What a relay owes one connection, and the order in which it is sent.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, Frame, Name, Vote,
    frame::{Code, Reason},
};
use mirrornet_transport::ConnId;

use crate::{Seq, feeds::Feeds, mailboxes::Mailboxes};

/// The most unread answers, at about 350 bytes each. Past it the connection is ended, which loses
/// nothing: both sides start over on the next one.
const MAX_ANSWERS: usize = 16_384;
/// The most bodies asked for and not yet sent, at 8 bytes each.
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
    answers: VecDeque<Frame>,
    /// Addresses that may have votes to send, served in turn.
    stirred: VecDeque<Address>,
    fetches: VecDeque<Seq>,
    reading: bool,
    fetched: VecDeque<(Seq, Bytes)>,
    fetched_bytes: usize,
    /// Whether a fetched body goes before the next vote, so that neither starves the other.
    bodies_turn: bool,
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
            stirred: VecDeque::new(),
            fetches: VecDeque::new(),
            reading: false,
            fetched: VecDeque::new(),
            fetched_bytes: 0,
            bodies_turn: false,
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
            self.fetches.retain(|&seq| mailboxes.get(seq).is_some());
            if self.fetches.len() > MAX_FETCHES / 2 {
                self.fetches.clear();
                return self.close(Code::BACKLOG, "too many bodies were asked for at once");
            }
        }
        self.fetches.push_back(seq);
    }

    /// Moves fetches along, and returns those that must be read from disk next.
    pub fn start_read(&mut self, mailboxes: &Mailboxes) -> Option<Vec<Seq>> {
        let (mut seqs, mut bytes) = (Vec::new(), 0);
        while !self.reading && bytes < READ_BYTES && self.fetched_bytes < READ_BYTES {
            let Some(seq) = self.fetches.pop_front() else { break };
            let Some(held) = mailboxes.get(seq) else { continue };
            match &held.vote.body {
                Body::Attached(body) => self.add_fetched(seq, body.clone()),
                Body::Held => {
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

    /// Answers go first, then votes and fetched bodies in turn, and a pong after them all.
    pub fn next_frame(&mut self, feeds: &mut Feeds, mailboxes: &Mailboxes) -> Option<Frame> {
        if let Some(answer) = self.answers.pop_front() {
            return Some(answer);
        }
        self.bodies_turn = !self.bodies_turn;
        let first = if self.bodies_turn { self.next_fetched(feeds, mailboxes) } else { None };
        let vote = first.or_else(|| self.next_vote(feeds, mailboxes));
        let vote = vote.or_else(|| self.next_fetched(feeds, mailboxes));
        vote.map(Frame::Vote).or_else(|| self.ping.take().map(Frame::Pong))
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
