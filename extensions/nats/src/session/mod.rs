//! One connection's state machine: a relay's frames on one side, and NATS messages on the other.
//! It has no sockets and no clock.

mod backlog;
mod barriers;
mod clock;
mod cursor;
mod health;
mod mail;
mod refusals;
mod requests;
mod resume;
mod settled;
mod silent;
#[cfg(test)]
mod tests;
mod unclaimed;
mod voted;

use std::{collections::VecDeque, iter::repeat_n, sync::Arc};

use mirrornet_common::{
    Address, AddressExt, Flags, Frame, Name, Network, Now, Protection, Receipt, Vote,
    frame::{
        Code,
        backlog::{Backlog, BacklogSize},
    },
};
use mirrornet_transport::Outage;

pub(crate) use self::resume::{MAX_OUTAGE, ResumeState};
use self::{
    backlog::BacklogQueries,
    barriers::{Barrier, Barriers, Ticket},
    clock::Clock,
    cursor::{Cursor, Cursors},
    health::Health,
    mail::{Mail, MailContext},
    requests::{Purpose, RequestWindow},
};
use crate::{
    api::{
        ApiAnswer, ApiError, NO_RESPONDERS, NOT_FOUND, NodeMessage, StreamState, TOO_MANY_REQUESTS,
    },
    layout::{self, Request, StreamKind, Verb, token},
};

/// Makes one connection to a NATS node behave as a connection to a relay does.
pub struct Session {
    me: Name,
    network: Arc<Network>,
    requests: RequestWindow,
    barriers: Barriers,
    backlog_queries: BacklogQueries,
    cursors: Cursors,
    mail: Mail,
    resume_state: ResumeState,
    clock: Clock,
    health: Health,
    /// The frames for the agent.
    frames: VecDeque<Frame>,
    /// The last ping, which is answered once the mail has been read to its end.
    ping: Option<u64>,
    has_mailbox: bool,
}

impl Session {
    /// Starts by asking whether the streams of `me` have leaders.
    pub fn new(now: Now, me: Name, network: Arc<Network>) -> Self {
        let mut session = Self {
            me,
            network,
            requests: RequestWindow::default(),
            barriers: Barriers::default(),
            backlog_queries: BacklogQueries::default(),
            cursors: Cursors::default(),
            mail: Mail::default(),
            resume_state: ResumeState::default(),
            clock: Clock::default(),
            health: Health::new(now.tick),
            frames: VecDeque::new(),
            ping: None,
            has_mailbox: false,
        };
        session.ask_for_missing_info();
        session
    }

    /// Whether the agent's streams have answered, so that the link can be called up.
    pub(crate) fn is_open(&self) -> bool {
        self.has_mailbox && self.cursors.receipts.is_following() && self.clock.is_settled()
    }

    /// The cluster's clock minus this one in milliseconds, if that is known. Like a relay, the link
    /// refuses an agent whose clock is too far off.
    pub fn check_clock(&self, now: Now) -> Result<Option<i64>, Outage> {
        self.clock.check(now, &self.me, self.network.limits.max_skew)
    }

    /// Whether it can take another frame from the agent.
    pub(crate) fn has_room(&self) -> bool {
        self.requests.has_room()
    }

    /// Whether the cluster has answered all that was sent, and stores no round that has a receipt.
    pub(crate) fn is_flushed(&self) -> bool {
        self.requests.is_flushed()
            && !(self.cursors.is_scanning_mail() && self.mail.voted.has_receipts())
    }

    /// Goes on from where an earlier connection ended. It is called once the session is open.
    pub(crate) fn resume(&mut self, now: Now, mut earlier: ResumeState) {
        if let Some((next, end)) = earlier.next_receipt.zip(self.resume_state.next_receipt) {
            // A stream that ends before what has been read is a new one.
            self.cursors.receipts.read_from(if next > end { 1 } else { next });
        }
        earlier.resume(now.tick);
        self.resume_state = earlier;
    }

    pub(crate) fn into_resume_state(mut self) -> ResumeState {
        self.resume_state.next_receipt = Some(self.cursors.receipts.next());
        self.resume_state.heard_at = self.health.heard_at;
        self.resume_state
    }

    /// The next frame that a relay would have sent to the agent.
    pub fn poll_frame(&mut self) -> Option<Frame> {
        if self.frames.is_empty() {
            let is_scanning = self.cursors.is_scanning_mail();
            let is_read = |inbox: &_| !is_scanning || is_for_signals(&self.me, inbox);
            self.mail.finish_opening(&mut self.frames, is_read);
        }
        self.frames.pop_front().or_else(|| {
            let has_voted = !self.cursors.is_scanning_mail() && !self.mail.has_passed_over();
            self.ping.take_if(|_| has_voted).map(Frame::Pong)
        })
    }

    /// The next request to publish, and the number that its answer must come with.
    pub fn poll_request(&mut self) -> Option<(u64, Request)> {
        while let Some(barrier) = self.barriers.poll() {
            match barrier {
                Barrier::BacklogQuery => self.backlog_queries.push(),
                Barrier::Unsubscribe(inbox) => self.mail.forget_if_unsubscribed(&inbox),
            }
        }
        if self.backlog_queries.poll_request() {
            self.requests.push(Verb::Info.request(StreamKind::Mail, ""), Purpose::Backlog, 0);
        }
        for kind in StreamKind::ALL {
            for from in self.cursors.of(kind).poll_wave() {
                let query = format!(r#"{{"seq":{from},"next_by_subj":">"}}"#);
                self.requests.push(Verb::Get.request(kind, query), Purpose::Scan(kind, from), 0);
            }
        }
        self.requests.poll()
    }

    /// Takes a frame that the agent would have sent to a relay.
    pub fn handle_frame(&mut self, now: Now, frame: Frame) {
        match frame {
            Frame::Put(vote) => self.put(now, &vote),
            Frame::Receipt(receipt) => self.pass_on(now, receipt),
            Frame::Fetch(id) => self.mail.fetch(&id, &mut self.requests),
            Frame::Ping(token) => self.ping = Some(token),
            Frame::Subscribe { inbox, .. } => self.subscribe(inbox),
            Frame::Unsubscribe { inbox } => {
                self.mail.unsubscribe(&inbox);
                self.barriers.push(Barrier::Unsubscribe(inbox));
            }
            Frame::Credit { inbox, bytes } => self.mail.add_credit(&inbox, bytes.into()),
            Frame::BacklogQuery { .. } => self.barriers.push(Barrier::BacklogQuery),
            _ => {}
        }
    }

    /// The server has stored a message, and says so on `subject` with its headers.
    pub fn handle_announced(&mut self, now: Now, subject: &str, message: NodeMessage) {
        self.health.heard_at = now.tick;
        let origin = layout::origin(subject, layout::NEW, &self.me);
        let (Some((kind, from)), Some(seq)) = (origin, message.seq) else { return };
        if self.cursors.of(kind).is_following() {
            self.cursors.of(kind).handle_announced(seq);
            let (mail, mut cx) = self.mail(now);
            mail.handle_found(&mut cx, (kind, seq), Some(from), message.frame, None);
        }
    }

    /// Takes the answer to the request numbered `id`.
    pub fn handle_answer(&mut self, now: Now, id: u64, message: NodeMessage) {
        self.health.heard_at = now.tick;
        let Some(purpose) = self.requests.purpose(id).cloned() else { return };
        let ticket = purpose.ticket();
        let is_done = match (purpose, message.status) {
            (purpose, Some(status)) => self.handle_status(id, purpose, status),
            (Purpose::Scan(kind, start), None) => {
                let Some(seq) = message.seq else { return };
                self.cursors.of(kind).handle_found(start, Some((seq, message.payload.len())));
                let from = message.publisher(&self.me);
                let (mail, mut cx) = self.mail(now);
                mail.handle_found(&mut cx, (kind, seq), from, message.frame, Some(message.payload));
                true
            }
            (Purpose::Fetch(round, _), None) => {
                let (mail, mut cx) = self.mail(now);
                mail.handle_body(&mut cx, &round, message);
                true
            }
            (purpose, None) => {
                self.handle_json(now, id, purpose, ApiAnswer::parse(&message.payload))
            }
        };
        if is_done {
            self.requests.finish(id);
            ticket.into_iter().for_each(|ticket| self.barriers.release(ticket));
        }
    }

    /// A message that the agent sent to itself, about once a second, has come back.
    pub fn handle_echo(&mut self, now: Now) {
        self.health.heard_at = now.tick;
        self.mail.handle_echo();
        for purpose in self.requests.handle_echo() {
            self.give_up(now, purpose);
        }
        StreamKind::ALL.into_iter().for_each(|kind| self.cursors.of(kind).look_again());
    }

    /// Does what is due, and says whether the connection is worth keeping.
    pub fn handle_timeout(&mut self, now: Now, network: Arc<Network>) -> Result<(), Outage> {
        self.network = network;
        self.health.check(now.tick, &self.me, self.is_open())?;
        self.ask_for_missing_info();
        if self.health.poll_periodic_check(now.tick) {
            self.requests.ask_for_info(StreamKind::Mail);
            self.sweep(now);
        }
        Ok(())
    }

    fn put(&mut self, now: Now, vote: &Vote) {
        let header = &vote.header;
        if let Some(refusal) = refusals::by_policy(&self.network, &self.me, header, now.wall) {
            return self.frames.push_back(Frame::Refused(header.round(), refusal));
        }
        let polynomial = layout::latest_polynomial(vote);
        if self.resume_state.is_stored(&header.round(), polynomial) {
            return self.frames.push_back(Frame::Stored(header.round()));
        }
        let kind =
            if header.flags.has(Flags::VOLATILE) { StreamKind::Volatile } else { StreamKind::Mail };
        let (frame, payload) = layout::pack_round(vote);
        let subject = self.subject(kind, &header.to.agent);
        let request = Request {
            subject,
            frame: Some(frame),
            placeholder: layout::placeholder(vote),
            payload,
        };
        self.publish(
            now,
            request,
            Purpose::Put(header.round(), header.to.agent.clone(), polynomial),
        );
    }

    fn pass_on(&mut self, now: Now, receipt: Receipt) {
        let ticket = self.barriers.issue();
        let (mail, cx) = self.mail(now);
        mail.handle_receipt(&mut MailContext { ticket: Some(ticket), ..cx }, &receipt);
        let frame = Some(layout::pack(&Frame::Receipt(receipt.clone())));
        let subject = self.subject(StreamKind::Receipts, &receipt.lane.sender);
        let request = Request { subject, frame, ..Request::default() };
        self.publish(now, request, Purpose::Receipt(receipt, ticket));
    }

    /// Signals are volatile, so a consumer that only listens for them does not read the mail.
    fn subscribe(&mut self, inbox: Option<Name>) {
        if !is_for_signals(&self.me, &inbox) {
            self.mail.handle_full_scan();
            self.cursors.of(StreamKind::Mail).read_from(1);
        }
        self.cursors.of(StreamKind::Volatile).read_from(1);
        self.mail.subscribe(inbox);
    }

    fn publish(&mut self, now: Now, request: Request, purpose: Purpose) {
        if let Some(purpose) = self.requests.publish(request, purpose) {
            self.give_up(now, purpose);
        }
    }

    /// Takes a status that came in place of an answer, and says whether that ends the request.
    fn handle_status(&mut self, id: u64, purpose: Purpose, status: u16) -> bool {
        match (purpose, status) {
            (Purpose::Scan(kind, from), NOT_FOUND) => {
                self.cursors.of(kind).handle_found(from, None)
            }
            (Purpose::Put(round, to, _), _) => {
                let refusal = refusals::by_status(&self.network, &to, status);
                self.frames.push_back(Frame::Refused(round, refusal));
            }
            (Purpose::Info(_), _) => {
                self.health.handle_status(status);
                return false;
            }
            (Purpose::Stamp, _) => self.clock.handle_stamp(None),
            (_, TOO_MANY_REQUESTS) => {
                self.requests.postpone(id);
                return false;
            }
            // The agent has moved, so it cannot write to its mail stream here.
            (Purpose::Settled(_), NO_RESPONDERS) if self.network.misrouted(&self.me).is_some() => {}
            // The replica that answered lags, unless that copy has been deleted meanwhile.
            (Purpose::Fetch(round, place), NOT_FOUND) if self.mail.voted.keeps(&round, place) => {
                self.requests.hurry(id);
                return false;
            }
            (Purpose::Fetch(round, _), NOT_FOUND) => self.mail.fetch(&round, &mut self.requests),
            // The stream has no leader.
            _ => return false,
        }
        true
    }

    /// Takes an answer in JSON, and says whether that ends the request.
    fn handle_json(&mut self, now: Now, id: u64, purpose: Purpose, answer: ApiAnswer) -> bool {
        self.clock.handle_answer(now.tick, &answer);
        match (purpose, answer.working_state(), answer.error) {
            (Purpose::Put(round, ..), _, Some(problem)) => {
                self.frames.push_back(Frame::Refused(round, problem.refusal()));
            }
            (Purpose::Put(round, _, polynomial), ..) if answer.seq > 0 => {
                self.resume_state.note_stored(&round, polynomial);
                self.frames.push_back(Frame::Stored(round));
            }
            (Purpose::Receipt(receipt, ticket), _, None) if answer.seq > 0 => {
                self.settle(now, receipt, ticket);
            }
            // Only deleting makes room, and a sender that puts its round again gets the receipt.
            (Purpose::Receipt(receipt, ticket), _, Some(it))
                if it.refusal().code == Code::RELAY_FULL =>
            {
                self.settle(now, receipt, ticket);
            }
            (Purpose::Receipt(..) | Purpose::Settled(_) | Purpose::Delete(_), _, Some(it))
                if it.is_too_many_requests() =>
            {
                self.requests.postpone(id);
                return false;
            }
            (Purpose::Stamp, _, problem) => {
                self.clock.handle_stamp(Some(answer.seq).filter(|&it| it > 0 && problem.is_none()));
                self.ask_for_missing_info();
            }
            (Purpose::Settled(_) | Purpose::Delete(_), _, problem) => {
                return problem.is_none_or(|it| !ApiError::NOT_READY.contains(&it.err_code));
            }
            (Purpose::Backlog, Some(state), _) => {
                let to = Some(BacklogSize { rounds: state.messages, bytes: state.bytes });
                let clock = self.clock.time(now.tick);
                let answer = Frame::Backlog(Backlog { to, clock, ..Backlog::default() }.into());
                self.frames.extend(repeat_n(answer, self.backlog_queries.take_answered()));
            }
            (Purpose::Info(kind), Some(state), _) => self.handle_stream_state(now, kind, state),
            (Purpose::Info(_), _, problem) => {
                self.health.handle_error(problem);
                return false;
            }
            _ => return false,
        }
        true
    }

    /// Takes the state of a stream that has a leader.
    fn handle_stream_state(&mut self, now: Now, kind: StreamKind, state: StreamState) {
        if kind == StreamKind::Receipts {
            if !self.cursors.receipts.is_following() {
                let end = state.last_seq.saturating_add(1);
                self.resume_state.next_receipt = Some(end);
                self.cursors.receipts.read_from(end);
            }
            self.read_clock(now, state.last_seq);
        } else {
            self.has_mailbox = true;
        }
        if self.is_open() {
            self.health.handle_leader(now.tick);
        }
    }

    fn read_clock(&mut self, now: Now, last_receipt: u64) {
        if let Some(stamp) = self.clock.handle_receipts(last_receipt) {
            let (mail, mut cx) = self.mail(now);
            mail.delete(&mut cx, &[(StreamKind::Receipts, stamp)]);
        }
        if self.clock.poll_stamp() {
            let subject = self.subject(StreamKind::Receipts, &self.me);
            self.requests.push(Request { subject, ..Request::default() }, Purpose::Stamp, 0);
        }
    }

    fn give_up(&mut self, now: Now, purpose: Purpose) {
        let ticket = purpose.ticket();
        match purpose {
            Purpose::Put(round, ..) => {
                self.frames.push_back(Frame::Refused(round, refusals::unanswered()))
            }
            Purpose::Receipt(receipt, ticket) => self.settle(now, receipt, ticket),
            Purpose::Scan(kind, from) => self.cursors.of(kind).handle_found(from, None),
            Purpose::Delete(_) => self.mail.unclaimed.note_untracked(now.wall),
            Purpose::Backlog => self.backlog_queries.handle_loss(),
            Purpose::Settled(_) => {}
            Purpose::Stamp => self.clock.handle_stamp(None),
            // The receiver asks again for a body, and `handle_timeout` for a stream's state.
            Purpose::Fetch(..) | Purpose::Info(_) => {}
        }
        ticket.into_iter().for_each(|ticket| self.barriers.release(ticket));
    }

    /// Deletes the rounds that a receipt completes. Until the cluster has the receipt they stay, so
    /// that if the connection ends, the next one's votes bring it back.
    fn settle(&mut self, now: Now, receipt: Receipt, ticket: Ticket) {
        let (mail, cx) = self.mail(now);
        mail.settle(&mut MailContext { ticket: Some(ticket), ..cx }, receipt);
    }

    /// Deletes what has expired, and scans again if that would find something to do.
    fn sweep(&mut self, now: Now) {
        let (mail, mut cx) = self.mail(now);
        if mail.sweep(&mut cx) {
            self.cursors.mail.iter_mut().for_each(Cursor::read_again);
        } else if mail.poll_signal_search(&cx) {
            self.cursors.of(StreamKind::Volatile).read_again();
        }
    }

    /// Asks for the state of the streams that keep the session from being open.
    fn ask_for_missing_info(&mut self) {
        if !self.has_mailbox {
            self.requests.ask_for_info(StreamKind::Mail);
        }
        if !self.cursors.receipts.is_following() || self.clock.is_stamped() {
            self.requests.ask_for_info(StreamKind::Receipts);
        }
    }

    fn mail(&mut self, now: Now) -> (&mut Mail, MailContext<'_>) {
        let Self { me, network, clock, requests, frames, barriers, mail, .. } = self;
        let limits = &network.limits;
        let is_sealed = network.protection == Protection::Sealed;
        (
            mail,
            MailContext {
                now,
                me,
                limits,
                is_sealed,
                clock,
                requests,
                frames,
                barriers,
                ticket: None,
            },
        )
    }

    fn subject(&self, kind: StreamKind, to: &Name) -> String {
        kind.subject(&token(to), &token(&self.me))
    }
}

fn is_for_signals(me: &Name, inbox: &Option<Name>) -> bool {
    Address { agent: me.clone(), inbox: inbox.clone() }.is_for_signals()
}
