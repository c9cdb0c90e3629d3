//! One connection's state machine: a relay's frames on one side, and NATS messages on the other.
//! It has no sockets and no clock.

mod answers;
mod clock;
mod cursor;
mod holdings;
mod memory;
mod reading;
mod requests;
mod silences;
mod strays;
#[cfg(test)]
mod tests;
mod unsettled;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{
    Flags, Frame, Name, Network, Now, Receipt, RoundId, Tick, Vote,
    frame::{Code, Reason},
    protection::Permit,
};
use mirrornet_transport::{Cause, Outage};

pub(crate) use self::memory::{Memory, OUTAGE};
pub use self::requests::Request;
use self::{
    clock::Clock,
    cursor::Cursor,
    holdings::{Holdings, Mailbox, Place, Stored},
    requests::{Purpose, Requests},
    strays::Strays,
};
use crate::layout::{self, Bin, Verb, token};

/// How often the agent asks whether its mailbox has a leader, and clears out what has expired.
const CHECK: Duration = Duration::from_secs(5);
/// How long the mailbox may go without a leader before another node is tried. An election takes
/// up to 9 s.
const LEADERLESS: Duration = Duration::from_secs(20);
/// The same for a new connection, which needs one for its receipts too.
const OPENING: Duration = Duration::from_secs(4);
/// How long a connection lasts with nothing heard.
const SILENCE: Duration = Duration::from_secs(10);

/// A message from the cluster, with the headers that the screen lets through.
#[derive(Clone, Debug, Default)]
pub struct Incoming {
    pub status: Option<u16>,
    pub subject: Option<String>,
    pub seq: Option<u64>,
    pub frame: Option<String>,
    pub payload: Bytes,
}

pub struct Session {
    me: Name,
    network: Arc<Network>,
    requests: Requests,
    cursors: [Cursor; 3],
    holdings: Holdings,
    strays: Strays,
    /// The inboxes that are subscribed to, each with its credit.
    inboxes: BTreeMap<Option<Name>, i64>,
    /// The mailboxes that have a round waiting for room among the holdings.
    passed_over: BTreeSet<Mailbox>,
    memory: Memory,
    clock: Clock,
    frames: VecDeque<Frame>,
    /// The last ping, which is answered once the mail has been read to its end.
    ping: Option<u64>,
    has_mailbox: bool,
    /// Why the agent's streams last failed to answer, and whether waiting is of no use.
    problem: Option<(String, bool)>,
    heard_at: Tick,
    /// When `handle_timeout` was last called, which it is several times a second.
    ran_at: Tick,
    working_until: Tick,
    check_at: Tick,
}

impl Session {
    pub fn new(now: Now, me: Name, network: Arc<Network>) -> Self {
        let mut session = Self {
            me,
            network,
            requests: Requests::default(),
            cursors: Default::default(),
            holdings: Holdings::default(),
            inboxes: BTreeMap::new(),
            strays: Strays::default(),
            passed_over: BTreeSet::new(),
            memory: Memory::default(),
            clock: Clock::default(),
            frames: VecDeque::new(),
            ping: None,
            has_mailbox: false,
            problem: None,
            heard_at: now.tick,
            ran_at: now.tick,
            working_until: now.tick + OPENING,
            check_at: now.tick + CHECK,
        };
        session.ask_after_silent_streams();
        session
    }

    /// Whether the agent's streams have answered, so that the link can be called up.
    pub fn is_open(&self) -> bool {
        self.has_mailbox
            && self.cursors[Bin::Receipts as usize].is_following()
            && self.clock.is_settled()
    }

    /// The cluster's clock minus this one in milliseconds, if that is known. Like a relay, the link
    /// refuses an agent whose clock is too far off.
    pub fn check_clock(&self, now: Now) -> Result<Option<i64>, Outage> {
        let Some(theirs) = self.clock.time(now.tick) else { return Ok(None) };
        let offset_ms = Some(theirs.0.cast_signed().saturating_sub(now.wall.0.cast_signed()));
        let apart = theirs.since(now.wall).max(now.wall.since(theirs));
        let max_skew = self.network.limits.max_skew;
        if apart <= max_skew {
            return Ok(offset_ms);
        }
        let [apart, max_skew] =
            [Duration::from_secs(apart.as_secs()), max_skew].map(humantime::format_duration);
        let text = format!(
            "has a clock that is {apart} from {}'s, and limits.max_skew is {max_skew}; \
             set whichever clock is wrong",
            self.me
        );
        Err(Outage { cause: Cause::Clock { offset_ms }, ..Outage::refused(Code::CLOCK, text) })
    }

    /// Whether it can take another frame from the agent.
    pub fn has_room(&self) -> bool {
        self.requests.has_room()
    }

    /// Whether the cluster has answered all that was sent, and holds no round that has a receipt.
    pub fn is_flushed(&self) -> bool {
        self.requests.is_flushed() && !(self.is_scanning_mail() && self.holdings.has_receipts())
    }

    fn is_scanning_mail(&self) -> bool {
        self.cursors[..2].iter().any(Cursor::is_scanning)
    }

    /// Goes on from where an earlier connection ended. It is called once the session is open.
    pub fn resume(&mut self, now: Now, mut memory: Memory) {
        let receipts = &mut self.cursors[Bin::Receipts as usize];
        if let Some((next, end)) = memory.next_receipt.zip(self.memory.next_receipt) {
            // A stream that ends before what has been read is a new one.
            receipts.read_from(if next > end { 1 } else { next });
        }
        memory.resume(now.tick);
        self.memory = memory;
    }

    pub fn into_memory(self) -> Memory {
        let next_receipt = Some(self.cursors[Bin::Receipts as usize].next());
        let mut memory = self.memory;
        (memory.next_receipt, memory.heard_at) = (next_receipt, self.heard_at);
        memory
    }

    pub fn poll_frame(&mut self) -> Option<Frame> {
        self.frames.pop_front().or_else(|| {
            let has_voted = !self.is_scanning_mail() && self.passed_over.is_empty();
            self.ping.take_if(|_| has_voted).map(Frame::Pong)
        })
    }

    pub fn poll_request(&mut self) -> Option<(u64, Request)> {
        for bin in Bin::ALL {
            for from in self.cursors[bin as usize].poll_wave() {
                let query = format!(r#"{{"seq":{from},"next_by_subj":">"}}"#);
                self.ask(Verb::Get, bin, query, Purpose::Scan(bin, from), 0);
            }
        }
        self.requests.poll()
    }

    pub fn handle_frame(&mut self, now: Now, frame: Frame) {
        match frame {
            Frame::Put(vote) => self.put(now, &vote),
            Frame::Receipt(receipt) => self.pass_on(now, receipt),
            Frame::Fetch(id) => self.fetch(&id),
            Frame::Ping(token) => self.ping = Some(token),
            Frame::Subscribe { inbox, .. } => {
                self.forget_inbox(&inbox);
                self.inboxes.insert(inbox, 0);
                self.read_from_the_start();
            }
            Frame::Unsubscribe { inbox } => {
                self.forget_inbox(&inbox);
                self.inboxes.remove(&inbox);
            }
            Frame::Credit { inbox, bytes } => {
                let credit = self.inboxes.entry(inbox);
                credit.and_modify(|credit| *credit = credit.saturating_add(bytes.into()));
            }
            Frame::BacklogQuery { .. } => {
                self.ask(Verb::Info, Bin::Mail, String::new(), Purpose::Backlog, 0);
            }
            _ => {}
        }
    }

    /// A message that the agent sent to itself, about once a second, has come back.
    pub fn handle_echo(&mut self, now: Now) {
        self.heard_at = now.tick;
        for purpose in self.requests.handle_echo() {
            self.give_up(now, purpose);
        }
        self.cursors.iter_mut().for_each(Cursor::look_again);
    }

    /// Does what is due, and says whether the connection is worth keeping.
    pub fn handle_timeout(&mut self, now: Now, network: Arc<Network>) -> Result<(), Outage> {
        self.network = network;
        if std::mem::replace(&mut self.ran_at, now.tick) + SILENCE < now.tick {
            return Err(Outage::new(Cause::Lost, "was left while this process was paused"));
        }
        if self.heard_at + SILENCE < now.tick {
            return Err(Outage::new(Cause::Lost, "stopped answering"));
        }
        let (why, is_lasting) = self.problem.clone().unwrap_or(("it has no leader".into(), false));
        if self.working_until < now.tick || is_lasting && !self.is_open() {
            return Err(Outage::new(Cause::Other, format!("cannot serve {}: {why}", self.me)));
        }
        self.ask_after_silent_streams();
        if self.check_at <= now.tick {
            self.check_at = now.tick + CHECK;
            self.ask_after(Bin::Mail);
            self.sweep(now);
        }
        Ok(())
    }

    fn put(&mut self, now: Now, vote: &Vote) {
        let header = &vote.header;
        let network = &self.network;
        // The server must let a reply through, and cannot tell one from other mail.
        if let Some(why) = network.policy.objection(&self.me, &header.to.agent)
            && header.to.agent != self.me
            && !Permit::covers(network, header, now.wall)
        {
            let refusal = Reason::new(Code::NOT_ALLOWED, why);
            return self.frames.push_back(Frame::Refused(header.round(), refusal));
        }
        if self.memory.is_stored(&header.round()) {
            return self.frames.push_back(Frame::Stored(header.round()));
        }
        let bin = if header.flags.has(Flags::VOLATILE) { Bin::Volatile } else { Bin::Mail };
        let (frame, payload) = layout::pack_round(vote);
        let subject = self.subject(bin, &header.to.agent);
        let request = Request { subject, frame: Some(frame), payload };
        self.publish(now, request, Purpose::Put(header.round(), header.to.agent.clone()));
    }

    fn pass_on(&mut self, now: Now, receipt: Receipt) {
        let subject = self.subject(Bin::Receipts, &receipt.lane.sender);
        let frame = Some(layout::pack(&Frame::Receipt(receipt.clone())));
        let request = Request { subject, frame, payload: Bytes::new() };
        self.publish(now, request, Purpose::Receipt(receipt));
    }

    fn publish(&mut self, now: Now, request: Request, purpose: Purpose) {
        if let Some(purpose) = self.requests.publish(request, purpose) {
            self.give_up(now, purpose);
        }
    }

    fn fetch(&mut self, id: &RoundId) {
        if let Some(Stored { place: place @ (bin, seq), body: Some(len) }) = self.holdings.find(id)
        {
            let query = format!(r#"{{"seq":{seq}}}"#);
            self.ask(Verb::Get, bin, query, Purpose::Fetch(id.clone(), place), len as usize);
        }
    }

    fn delete(&mut self, now: Now, (bin, seq): Place) {
        if !self.requests.has_room_for_deletion() {
            return self.strays.note_untracked(now.wall);
        }
        let query = format!(r#"{{"seq":{seq},"no_erase":true}}"#);
        self.ask(Verb::Delete, bin, query, Purpose::Delete, 0);
    }

    /// Asks after the streams that keep the session from being open.
    fn ask_after_silent_streams(&mut self) {
        if !self.has_mailbox {
            self.ask_after(Bin::Mail);
        }
        if !self.cursors[Bin::Receipts as usize].is_following() || self.clock.is_stamped() {
            self.ask_after(Bin::Receipts);
        }
    }

    fn ask_after(&mut self, bin: Bin) {
        if !self.requests.is_asking(&Purpose::Info(bin)) {
            self.ask(Verb::Info, bin, String::new(), Purpose::Info(bin), 0);
        }
    }

    fn ask(&mut self, verb: Verb, bin: Bin, query: String, purpose: Purpose, weight: usize) {
        let subject = verb.subject(bin);
        let payload = query.into();
        self.requests.push(Request { subject, frame: None, payload }, purpose, weight);
    }

    fn subject(&self, bin: Bin, to: &Name) -> String {
        bin.subject(&token(to), &token(&self.me))
    }
}
