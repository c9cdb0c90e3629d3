//! One consumer's state machine. It carries out the decisions of its `election`, and passes signals
//! between its own member, its own leader and the other consumers.

mod election;
mod relay_lease;
mod stall;
mod work;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use mirrornet_common::{Arrival, MessageId, Name, Now, Tick, Timestamp};
use mirrornet_receiver::{Presence, Receiver};

use self::election::{Decision, Election, Role};
pub use self::stall::Stall;
use super::{
    candidacy::{Candidacy, Cause},
    leader::Leader,
    member::{Member, Session},
    signal::{Body, ConsumerId, Identity, Recipient, Signal},
    timing::Timing,
};

/// One consumer's part in its pool. It has no sockets, clock or disk, and works the address's
/// [`Receiver`], which must be standing by at first. After every call its driver calls `advance`,
/// and reads `poll_signal`, `poll_question`, `take_events`, `state_need` and `poll_timeout`.
#[derive(Debug)]
pub struct Pool {
    is_shared: bool,
    election: Election,
    /// How many times it has begun to receive as the leader.
    term: u64,
    member: Member,
    leader: Leader,
    /// Whether the receiver is subscribed. At the start it is, in the hope of being alone.
    is_receiving: bool,
    stage: Stage,
    /// The senders that the application has paused.
    paused: BTreeSet<Name>,
    signals: VecDeque<(Recipient, Signal)>,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Running,
    /// Its receiver is being closed.
    Closing,
    /// The relays have its last receipts, so another can follow it.
    Leaving,
}

/// What the consumer must be told.
#[derive(Debug)]
pub enum Event {
    /// There may be a task to take, or one that had to wait may start.
    Ready,
    /// More of its outcomes are durable.
    Confirmed,
    /// Another consumer has taken a message that this one held.
    Taken(MessageId),
    /// The caller of one of its tasks has reported progress, or given up.
    Control(Arrival),
    /// It has given up a member that fell silent.
    Lost(ConsumerId),
    /// Another consumer leads, and will give this one no task.
    StandsBy,
    /// It knows of no leader, and has long been unable to lead.
    Stalled(Stall),
}

/// What a consumer needs of its state directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateNeed {
    /// To lock it if it can, and then to call [`Pool::activate`].
    Lock,
    /// To leave it to others.
    Unlock,
    /// Nothing.
    Keep,
}

impl Pool {
    /// A consumer that has just started. If it `has_state`, it subscribes at once.
    pub fn new(
        now: Now,
        id: ConsumerId,
        is_shared: bool,
        has_state: bool,
        receiver: &mut Receiver,
    ) -> Self {
        let own = Identity { since: now.wall, id };
        let election = Election::started(now.tick, own, Timing::of(receiver.network()));
        let mut pool = Self::of(election, Leader::new(own, is_shared), is_shared);
        pool.member.join(own, now.tick, now.tick);
        if has_state {
            receiver.take_over();
            pool.is_receiving = true;
        }
        pool
    }

    /// The consumer of an address that no other can know, whose receiver is not standing by.
    pub fn private(now: Timestamp) -> Self {
        let own = Identity { since: now, id: ConsumerId(0) };
        Self { term: 1, ..Self::of(Election::sole(own), Leader::sole(own), false) }
    }

    fn of(election: Election, leader: Leader, is_shared: bool) -> Self {
        Self {
            is_shared,
            election,
            term: 0,
            member: Member::default(),
            leader,
            is_receiving: false,
            stage: Stage::Running,
            paused: BTreeSet::new(),
            signals: VecDeque::new(),
            events: Vec::new(),
        }
    }

    // Inputs.

    /// Takes how its subscription to the announcements stands.
    pub fn handle_presence(&mut self, now: Now, presence: Presence, receiver: &mut Receiver) {
        self.election.handle_presence(presence);
        self.check_lease(now, receiver);
        if self.election.renew_lease(now, Timing::of(receiver.network())) {
            self.events.push(Event::Ready);
        }
    }

    /// Takes a signal that was sent `to` it alone, or to all.
    pub fn handle_signal(
        &mut self,
        now: Now,
        to: Recipient,
        signal: Signal,
        receiver: &mut Receiver,
    ) {
        self.check_lease(now, receiver);
        let Signal { from, body } = signal;
        let timing = Timing::of(receiver.network());
        let is_own = from.id == self.own_id();
        if self.election.has_lapsed() && !is_own {
            self.contend(now, Cause::Interrupted, receiver);
        }
        match body {
            _ if matches!(self.election.role(), Role::Gone | Role::Sole) => {}
            Body::Claim { .. } if is_own => self.election.handle_echo(now.tick),
            Body::Claim { leads } => {
                let session = self.member.session.as_ref();
                let decision =
                    self.election.handle_claim(now.tick, timing, to, (from, leads), session);
                self.carry_out(now, decision, receiver);
            }
            Body::Goodbye { successors, suspects, keys } => {
                let Some(session) = self.session_with(from.id) else { return };
                let decision = self.election.handle_goodbye(now, timing, successors, session);
                self.member.suspects = suspects;
                receiver.inherit_keys(keys);
                self.carry_out(now, Some(decision), receiver);
            }
            Body::Redirect { session, leader } => {
                self.handle_redirect(now, from, session, leader, receiver);
            }
            body => self.handle_session(now, from, body, receiver),
        }
    }

    /// A signal that `session` needed could not be sent `to` a consumer.
    pub fn handle_unsent(&mut self, now: Now, to: ConsumerId, session: u64, receiver: &Receiver) {
        let own = self.member.session.as_ref().filter(|it| it.number == session);
        match own.filter(|it| it.leader.id == to) {
            Some(own) => {
                let join_at = now.tick + Timing::of(receiver.network()).beat();
                self.member.join(own.leader, own.trusted_at, join_at);
            }
            None => self.leader.handle_unsent(to, session),
        }
    }

    /// The state directory is as locked as it will be, so a new leader can receive.
    pub fn activate(&mut self, now: Now, receiver: &mut Receiver) {
        self.check_lease(now, receiver);
        if self.state_need() != StateNeed::Lock {
            return;
        }
        if !mem::replace(&mut self.is_receiving, true) {
            receiver.take_over();
        }
        self.term += 1;
        self.paused.iter().for_each(|sender| receiver.pause(now, sender));
        self.leader.activate(now, receiver);
        self.events.push(Event::Ready);
    }

    /// A leader that had to do without its state directory can have it now, and begins a new term.
    pub fn handle_state_free(&mut self, now: Now, receiver: &mut Receiver) {
        self.check_lease(now, receiver);
        if self.term().is_some() && !self.election.has_lapsed() {
            let members = self.leader.others().map(|(member, ..)| member);
            let successors = [self.election.own()].into_iter().chain(members).collect();
            self.contend(now, Cause::Named(successors), receiver);
        }
    }

    /// The consumer has stopped. It gives its own receipts for what it has done, since its leader may
    /// be stopping too. The receiver is to be closed next.
    pub fn close(&mut self, now: Now, receiver: &mut Receiver) {
        if self.stage == Stage::Running {
            self.stage = Stage::Closing;
            for outcome in self.member.outcomes() {
                receiver.settle_elsewhere(now, &outcome.message, outcome.verdict.clone());
            }
        }
    }

    /// The receiver is closed, and the relays have its receipts.
    pub fn leave(&mut self, now: Tick) {
        self.stage = Stage::Leaving;
        self.member.leave(now);
    }

    /// Does all that is due.
    pub fn advance(&mut self, now: Now, receiver: &mut Receiver) {
        if matches!(self.election.role(), Role::Sole | Role::Gone) {
            return;
        }
        let timing = Timing::of(receiver.network());
        self.check_lease(now, receiver);
        self.advance_role(now, timing, receiver);
        self.events.extend(self.election.poll_stall(now, timing).map(Event::Stalled));
        if self.member.return_untaken(now.tick, timing) {
            self.events.push(Event::Ready);
        }
        while let Some(leader) = self.member.session.as_ref().map(|session| session.leader.id) {
            let is_self = leader == self.own_id();
            while let Some(body) = self.member.poll_signal(now, timing, is_self) {
                self.send(now, leader, body, receiver);
            }
            if !is_self {
                return;
            }
            if self.stage == Stage::Running && self.leader.advance(now, timing, receiver) {
                self.events.push(Event::Ready);
            }
            self.events.extend(self.leader.take_lost().into_iter().map(Event::Lost));
            let signals = self.leader.take_signals();
            // An answer to its own join lets its reports go.
            let has_joined =
                signals.iter().any(|it| it.0 == leader && matches!(it.1, Body::Answer(_)));
            signals.into_iter().for_each(|(to, body)| self.send(now, to, body, receiver));
            if !has_joined {
                return;
            }
        }
    }

    // Outputs.

    /// The next signal to send.
    pub fn poll_signal(&mut self) -> Option<(Recipient, Signal)> {
        self.signals.pop_front()
    }

    /// Whether the relays must be asked a question now, through the subscription to announcements.
    pub fn poll_question(&mut self, now: Tick, timing: Timing) -> bool {
        self.election.poll_question(now, timing, self.leader.has_others())
    }

    /// What has happened since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    /// What is to become of its state directory.
    pub fn state_need(&self) -> StateNeed {
        match self.election.role() {
            _ if self.stage != Stage::Running => StateNeed::Keep,
            Role::Leader { .. } if !self.leader.is_active() => StateNeed::Lock,
            Role::Follower { .. } => StateNeed::Unlock,
            _ => StateNeed::Keep,
        }
    }

    /// When to call `advance`.
    pub fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        let timeouts = [
            self.election.poll_timeout(),
            self.member.poll_timeout(timing, self.election.is_contending()),
            self.leader.poll_timeout(timing).filter(|_| self.stage == Stage::Running),
        ];
        timeouts.into_iter().flatten().min()
    }

    /// The number of its term, while it receives at the address as the leader.
    pub fn term(&self) -> Option<u64> {
        (self.leader.is_active() && self.stage == Stage::Running).then_some(self.term)
    }

    /// Whether `advance` must be called as soon as the receiver has a message.
    pub fn awaits_messages(&self) -> bool {
        self.is_shared && self.term().is_some()
    }

    /// Whether it must be called as soon as the receiver has heard from a relay, or has committed.
    pub fn awaits_relays(&self) -> bool {
        matches!(self.election.role(), Role::Candidate(_))
            || self.leader.is_confirming()
            || self.leader.has_doubtful_tasks()
    }

    /// Whether there seems to be another consumer, which must be told when this one leaves.
    pub fn has_company(&self) -> bool {
        self.election.has_company(self.leader.has_others())
    }

    /// Whether it has left, and needs no more calls.
    pub fn is_gone(&self) -> bool {
        matches!(self.election.role(), Role::Gone)
    }

    // Changes of role.

    fn advance_role(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        let decision = match self.election.role() {
            Role::Candidate(_) | Role::Leader { .. } if self.stage == Stage::Leaving => {
                return self.say_goodbye(now.tick, timing, receiver);
            }
            Role::Candidate(_) if self.stage == Stage::Running => {
                let early = self.is_receiving.then(|| receiver.presence());
                self.election.campaign(now, timing, early, |id| self.leader.has_member(id))
            }
            _ => self.election.advance(now.tick, timing, self.member.session.as_ref()),
        };
        self.carry_out(now, decision, receiver);
    }

    fn check_lease(&mut self, now: Now, receiver: &mut Receiver) {
        let decision =
            self.election.check_lease(now, self.leader.has_others(), self.term().is_some());
        self.carry_out(now, decision, receiver);
    }

    fn carry_out(&mut self, now: Now, decision: Option<Decision>, receiver: &mut Receiver) {
        match decision {
            None => {}
            Some(Decision::Contend(cause)) => self.contend(now, cause, receiver),
            Some(Decision::Follow(leader)) => self.follow(now, leader, receiver),
            Some(Decision::Claim(to)) => self.claim(to),
            Some(Decision::Answer(claimants)) => {
                claimants.into_iter().for_each(|id| self.claim(Recipient::One(id)));
            }
            Some(Decision::StandBy) => self.stand_by(now, receiver),
            Some(Decision::Announce) => {
                self.stand_by(now, receiver);
                self.claim(Recipient::All);
            }
        }
    }

    fn contend(&mut self, now: Now, cause: Cause, receiver: &mut Receiver) {
        self.resign(now, receiver);
        self.election.contend(now.tick, cause);
        self.member.join(self.election.own(), now.tick, now.tick);
    }

    fn follow(&mut self, now: Now, leader: Identity, receiver: &mut Receiver) {
        if let Some(first) = self.election.follow(now, self.term > 0) {
            self.member.first_at = receiver.network().keys_of(first).collect();
        }
        for (member, session, _) in self.leader.others().collect::<Vec<_>>() {
            self.queue(Recipient::One(member.id), Body::Redirect { session, leader: Some(leader) });
        }
        self.resign(now, receiver);
        self.member.join(leader, now.tick, now.tick);
    }

    /// Ends any term. It goes on holding what its application has, and its members keep theirs.
    fn resign(&mut self, now: Now, receiver: &mut Receiver) {
        self.stand_by(now, receiver);
        let old = mem::replace(&mut self.leader, Leader::new(self.election.own(), self.is_shared));
        if old.is_active() {
            self.member.suspects = old.tasks().suspects(None);
        }
    }

    fn stand_by(&mut self, now: Now, receiver: &mut Receiver) {
        if mem::take(&mut self.is_receiving) {
            let delivered = receiver.stand_by(now).into_iter();
            let ids = delivered.flat_map(|(lane, run)| run.map(move |number| lane.message(number)));
            self.member.hold(ids.filter(|id| self.leader.tasks().get(id).is_none()));
        }
    }

    /// Only a leader, or the consumer that one has named, can name the next.
    fn say_goodbye(&mut self, now: Tick, timing: Timing, receiver: &Receiver) {
        let members: Vec<_> = self.leader.others().collect();
        let heard = members.iter().filter(|(_, _, heard_at)| now < *heard_at + timing.takeover());
        let mut successors: Vec<_> = heard.copied().collect();
        // One that may be dead is not named first.
        successors.sort_by_key(|&(member, _, at)| (at + timing.stale() <= now, member));
        let mut successors: Vec<_> = successors.into_iter().map(|(member, ..)| member).collect();
        // A consumer that is about to join must not wait for it either.
        let mut must_tell = self.has_company();
        match self.election.leave() {
            Role::Candidate(Candidacy { cause: Cause::Named(named), .. }) => {
                successors = named.into_iter().filter(|it| it.id != self.own_id()).collect();
            }
            Role::Candidate(_) => {
                for (member, session, _) in members {
                    self.queue(Recipient::One(member.id), Body::Redirect { session, leader: None });
                }
                must_tell = false;
            }
            _ => {}
        }
        if must_tell {
            let suspects = self.leader.tasks().suspects(None);
            let keys = if successors.is_empty() { Vec::new() } else { receiver.recent_keys() };
            self.queue(Recipient::All, Body::Goodbye { successors, suspects, keys });
        }
        self.member.session = None;
    }

    // Signals.

    fn handle_redirect(
        &mut self,
        now: Now,
        from: Identity,
        session: u64,
        leader: Option<Identity>,
        receiver: &mut Receiver,
    ) {
        let Some(own) = self.session_with(from.id).filter(|it| it.number == session) else {
            return;
        };
        match leader.filter(|leader| leader.id != self.own_id()) {
            Some(leader) => {
                let trusted_at = if leader.id == from.id { now.tick } else { own.trusted_at };
                // Two followers could send it to and fro.
                let pause = Timing::of(receiver.network()).unit / 50;
                self.member.join(leader, trusted_at, now.tick + pause);
            }
            None if self.stage == Stage::Leaving => {
                self.election.leave();
                self.member.session = None;
            }
            None => self.contend(now, Cause::LostTouch, receiver),
        }
    }

    /// Takes a signal between a member and its leader.
    fn handle_session(&mut self, now: Now, from: Identity, body: Body, receiver: &mut Receiver) {
        let timing = Timing::of(receiver.network());
        match body {
            Body::Answer(answer) => {
                let had_lease = self.member.has_lease(now, timing);
                let stands_by = !(answer.is_shared && self.is_shared);
                if answer.leads && self.election.handle_answer(now.tick, stands_by) {
                    self.events.push(Event::StandsBy);
                }
                self.member.hear_leader(now.tick, timing, answer.session);
                self.member.handle_answer(answer);
                if !had_lease && self.member.has_lease(now, timing) {
                    self.events.push(Event::Ready);
                }
            }
            Body::Orders { session, number, orders } => {
                self.member.hear_leader(now.tick, timing, session);
                self.member.handle_orders(now.tick, (session, number), orders, &mut self.events);
            }
            Body::Beat { session, .. } | Body::Reports { session, .. }
                if !self.election.is_contending() =>
            {
                self.redirect(from.id, session);
            }
            Body::Join(join) if !self.election.is_contending() => {
                self.redirect(from.id, join.session)
            }
            Body::Join(join) => {
                let first_at =
                    join.first_at.iter().filter_map(|&it| receiver.network().index_of(it));
                self.election.handle_join(now.tick, first_at.collect());
                self.leader.handle_join(now, from, *join, receiver);
            }
            Body::Beat { session, sent } => {
                self.leader.handle_beat(now.tick, from.id, session, sent)
            }
            Body::Reports { session, number, reports } => {
                self.leader.handle_reports(now, (from.id, session, number), reports, receiver);
            }
            Body::Claim { .. } | Body::Goodbye { .. } | Body::Redirect { .. } => {}
        }
    }

    fn redirect(&mut self, to: ConsumerId, session: u64) {
        let leader = self.member.session.as_ref().map(|own| own.leader);
        self.queue(Recipient::One(to), Body::Redirect { session, leader });
    }

    fn claim(&mut self, to: Recipient) {
        self.queue(to, Body::Claim { leads: self.election.is_leading() });
    }

    /// Its own member and its own leader hear each other at once.
    fn send(&mut self, now: Now, to: ConsumerId, body: Body, receiver: &mut Receiver) {
        if to == self.own_id() {
            self.handle_session(now, self.election.own(), body, receiver);
        } else {
            self.queue(Recipient::One(to), body);
        }
    }

    fn queue(&mut self, to: Recipient, body: Body) {
        self.signals.push_back((to, Signal { from: self.election.own(), body }));
    }

    fn own_id(&self) -> ConsumerId {
        self.election.own().id
    }

    /// Its session, if it follows that consumer.
    fn session_with(&self, leader: ConsumerId) -> Option<&Session> {
        let session = self.member.session.as_ref().filter(|_| self.election.is_following());
        session.filter(|session| session.leader.id == leader)
    }
}
