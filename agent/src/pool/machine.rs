//! One consumer's state machine: its role among the consumers of its address, and their signals.

mod work;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use mirrornet_common::{Arrival, MessageId, Name, Now, Tick, Timestamp};
use mirrornet_receiver::{Presence, Receiver};

use super::{
    candidacy::{Candidacy, Cause, Step, is_supermajority},
    leader::Leader,
    member::Member,
    signal::{Body, ConsumerId, Identity, Recipient, Signal},
    timing::{Lease, Timing},
};

/// A leader that the relays do not show as alone repeats its claim after this many units of time.
/// Another may have taken the address for empty while this one was reconnecting.
const CLAIM_UNITS: u32 = 5;

/// One consumer's part in its pool. It has no sockets, clock or disk, and works the address's
/// [`Receiver`], which must be standing by at first. After every call its driver calls `advance`,
/// and reads `poll_signal`, `poll_question`, `take_events`, `state_need` and `poll_timeout`.
#[derive(Debug)]
pub struct Pool {
    identity: Identity,
    is_shared: bool,
    role: Role,
    /// How many times it has begun to receive as the leader.
    term: u64,
    member: Member,
    leader: Leader,
    /// Whether the receiver is subscribed. At the start it is, in the hope of being alone.
    is_receiving: bool,
    presence: Option<Presence>,
    /// What the relays' answers allow a leader or a candidate, unless that has run out.
    lease: Option<Lease>,
    /// When the lease of a lone leader ran out. It starts no work, but keeps what it has received for
    /// as long as the relays show that no other consumer has come. A slow link is enough for that.
    lapsed_at: Option<Tick>,
    /// No question that was asked before this gives one.
    lease_from: Tick,
    /// When the relays are next to be asked, for that lease.
    ask_at: Tick,
    /// When it last heard of a leader.
    quiet_since: Tick,
    /// When its role next needs a look.
    role_timeout: Option<Tick>,
    stage: Stage,
    /// The senders that the application has paused.
    paused: BTreeSet<Name>,
    signals: VecDeque<(Recipient, Signal)>,
    events: Vec<Event>,
}

#[derive(Debug)]
enum Role {
    Candidate(Candidacy),
    Leader {
        claim_at: Tick,
    },
    Follower {
        is_standing_by: bool,
    },
    /// Its address is its own by its name, so it leads for ever with no lease.
    Sole,
    Gone,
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
        let mut pool = Self::sole(Identity { since: now.wall, id }, is_shared);
        pool.quiet_since = now.tick;
        pool.contend(now, Cause::Started, receiver);
        // Each relay is asked as soon as it connects.
        pool.lease_from = Tick::ZERO;
        pool.ask_at = now.tick + Timing::of(receiver.network()).stale();
        if has_state {
            receiver.take_over();
            pool.is_receiving = true;
        }
        pool
    }

    /// The consumer of an address that no other can know, whose receiver is not standing by.
    pub fn private(now: Timestamp) -> Self {
        let mut pool = Self::sole(Identity { since: now, id: ConsumerId(0) }, false);
        pool.term = 1;
        pool.leader.active_since = Some(now);
        pool
    }

    fn sole(identity: Identity, is_shared: bool) -> Self {
        Self {
            identity,
            is_shared,
            role: Role::Sole,
            term: 0,
            member: Member::default(),
            leader: Leader::new(identity, is_shared),
            is_receiving: false,
            presence: None,
            lease: None,
            lapsed_at: None,
            lease_from: Tick::ZERO,
            ask_at: Tick::ZERO,
            quiet_since: Tick::ZERO,
            role_timeout: None,
            stage: Stage::Running,
            paused: BTreeSet::new(),
            signals: VecDeque::new(),
            events: Vec::new(),
        }
    }

    // Inputs.

    /// Takes how its subscription to the announcements stands.
    pub fn handle_presence(&mut self, now: Now, presence: Presence, receiver: &mut Receiver) {
        let presence = self.presence.insert(presence).clone();
        self.check_lease(now, receiver);
        let timing = Timing::of(receiver.network());
        let relays = self.lapsed_at.map_or(presence.sets.members(), |at| presence.alone_from(at));
        let asked = presence.majority_answered(relays).filter(|it| self.lease_from <= it.tick);
        let lease = asked.map(|asked| Lease::from(asked, timing));
        self.lease = lease.filter(|lease| lease.holds(now)).or(self.lease);
        if self.lapsed_at.take_if(|_| self.lease.is_some()).is_some() {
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
        if self.lapsed_at.is_some() && from.id != self.identity.id {
            self.contend(now, Cause::Interrupted, receiver);
        }
        match (body, &mut self.role) {
            (_, Role::Gone | Role::Sole) => {}
            (Body::Claim { .. }, Role::Candidate(candidacy)) if from.id == self.identity.id => {
                candidacy.handle_echo(now.tick);
            }
            (Body::Claim { .. } | Body::Goodbye { .. }, _) if from.id == self.identity.id => {}
            (Body::Claim { leads }, _) => self.handle_claim(now, to, from, leads, receiver),
            (Body::Goodbye { successors, suspects, keys }, _) => {
                if self.follows(from.id) {
                    self.member.suspects = suspects;
                    receiver.inherit_keys(keys);
                    self.handle_goodbye(now, successors, receiver);
                }
            }
            (Body::Redirect { session, leader }, _) => {
                self.handle_redirect(now, from, session, leader, receiver);
            }
            (body, _) => self.handle_session(now, from, body, receiver),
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
        if self.term().is_some() && self.lapsed_at.is_none() {
            let members = self.leader.others().map(|(member, ..)| member);
            let successors = [self.identity].into_iter().chain(members).collect();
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
        if matches!(self.role, Role::Sole | Role::Gone) {
            return;
        }
        let timing = Timing::of(receiver.network());
        self.check_lease(now, receiver);
        self.advance_role(now, timing, receiver);
        if self.member.return_untaken(now.tick, timing) {
            self.events.push(Event::Ready);
        }
        while let Some(leader) = self.member.session.as_ref().map(|session| session.leader.id) {
            let is_self = leader == self.identity.id;
            while let Some(body) = self.member.poll_signal(now, timing, is_self) {
                self.send(now, leader, body, receiver);
            }
            if !is_self {
                return;
            }
            if self.stage == Stage::Running && self.leader.advance(now, timing, receiver) {
                self.events.push(Event::Ready);
            }
            self.events.extend(self.leader.lost.drain(..).map(Event::Lost));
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
        let is_due = self.is_contending() && self.ask_at <= now;
        if is_due {
            let has_company = self.leader.others().next().is_some();
            self.ask_at = now + if has_company { timing.beat() } else { timing.stale() };
        }
        is_due
    }

    /// What has happened since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    /// What is to become of its state directory.
    pub fn state_need(&self) -> StateNeed {
        match self.role {
            _ if self.stage != Stage::Running => StateNeed::Keep,
            Role::Leader { .. } if self.leader.active_since.is_none() => StateNeed::Lock,
            Role::Follower { .. } => StateNeed::Unlock,
            _ => StateNeed::Keep,
        }
    }

    /// When to call `advance`.
    pub fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        let is_contending = self.is_contending();
        let timeouts = [
            self.role_timeout,
            self.member.poll_timeout(timing, is_contending),
            is_contending.then_some(self.ask_at),
            self.lease.map(Lease::end).filter(|_| is_contending),
            self.leader.poll_timeout(timing).filter(|_| self.stage == Stage::Running),
        ];
        timeouts.into_iter().flatten().min()
    }

    /// The number of its term, while it receives at the address as the leader.
    pub fn term(&self) -> Option<u64> {
        self.leader.active_since.filter(|_| self.stage == Stage::Running).map(|_| self.term)
    }

    /// Whether `advance` must be called as soon as the receiver has a message.
    pub fn awaits_messages(&self) -> bool {
        self.is_shared && self.term().is_some()
    }

    /// Whether it must be called as soon as the receiver has heard from a relay, or has committed.
    pub fn awaits_relays(&self) -> bool {
        matches!(self.role, Role::Candidate(_)) || self.leader.is_confirming()
    }

    /// Whether there seems to be another consumer, which must be told when this one leaves.
    pub fn has_company(&self) -> bool {
        self.knows_others() || self.is_in_company()
    }

    /// Whether it has left, and needs no more calls.
    pub fn is_gone(&self) -> bool {
        matches!(self.role, Role::Gone)
    }

    // Changes of role.

    fn advance_role(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        self.role_timeout = None;
        if self.stage == Stage::Leaving && self.is_contending() {
            return self.say_goodbye(now.tick, timing, receiver);
        }
        let is_in_company = self.is_in_company();
        match &mut self.role {
            Role::Follower { .. } => {
                self.role_timeout = self.member.session.as_ref().map(|it| it.gives_up_at(timing));
                if self.role_timeout.is_some_and(|at| at <= now.tick) {
                    self.contend(now, Cause::LostTouch, receiver);
                }
            }
            Role::Candidate(_) if self.stage == Stage::Running => {
                self.campaign(now, timing, receiver)
            }
            Role::Leader { claim_at } if is_in_company => {
                let is_due = *claim_at <= now.tick;
                if is_due {
                    *claim_at = now.tick + timing.unit * CLAIM_UNITS;
                }
                self.role_timeout = Some(*claim_at);
                if is_due {
                    self.claim(Recipient::All);
                }
            }
            _ => {}
        }
    }

    fn campaign(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        let (Role::Candidate(candidacy), Some(presence), Some(_)) =
            (&mut self.role, &self.presence, self.lease)
        else {
            return;
        };
        // What its early subscription brings is of use only if no other was settling that.
        let early = self.is_receiving.then(|| receiver.presence());
        let mut presence = presence.clone();
        if let Some(early) = &early {
            presence.alone = presence.alone & early.subscribed();
            presence.first = presence.first & early.subscribed();
        }
        let has_joined = |id| self.leader.has_member(id);
        match candidacy.step(now.tick, timing, &presence, self.quiet_since, has_joined) {
            Step::Wait(until) => self.role_timeout = until,
            Step::Claim => {
                self.stand_by(now, receiver);
                self.claim(Recipient::All);
                self.role_timeout = Some(now.tick + timing.lease());
            }
            Step::LeadAlone => {
                if !early.is_some_and(|early| is_supermajority(&presence, early.first)) {
                    self.stand_by(now, receiver);
                }
                self.role = Role::Leader { claim_at: now.tick };
            }
            Step::Lead => {
                self.stand_by(now, receiver);
                self.role = Role::Leader { claim_at: now.tick + timing.unit * CLAIM_UNITS };
                self.claim(Recipient::All);
            }
        }
    }

    /// A consumer whose lease has run out may have been replaced, so it must be chosen afresh.
    fn check_lease(&mut self, now: Now, receiver: &mut Receiver) {
        if let Some(lease) = self.lease.take_if(|lease| !lease.holds(now))
            && self.is_contending()
        {
            self.lapsed_at = Some(lease.end().min(now.tick));
            self.lease_from = now.tick;
            self.ask_at = now.tick;
        }
        let Some(lapsed_at) = self.lapsed_at else { return };
        let stays_alone =
            |it: &Presence| it.sets.iter().all(|set| set.is_met_by(it.alone_from(lapsed_at)));
        if self.knows_others() {
            self.contend(now, Cause::LostTouch, receiver);
        } else if self.term().is_none() || !self.presence.as_ref().is_some_and(stays_alone) {
            self.contend(now, Cause::Interrupted, receiver);
        }
    }

    fn contend(&mut self, now: Now, cause: Cause, receiver: &mut Receiver) {
        self.resign(now, receiver);
        self.role = Role::Candidate(Candidacy::new(now.tick, cause));
        self.role_timeout = Some(now.tick);
        self.lease = None;
        self.lapsed_at = None;
        self.lease_from = now.tick;
        self.ask_at = now.tick;
        self.member.join(self.identity, now.tick, now.tick);
    }

    fn follow(&mut self, now: Now, leader: Identity, receiver: &mut Receiver) {
        match (&self.role, &self.presence) {
            (Role::Candidate(it), Some(presence)) if it.cause == Cause::Started => {
                self.member.first_at = receiver.network().keys_of(presence.first).collect();
            }
            _ if self.term > 0 && self.is_contending() => self.identity.since = now.wall,
            _ => {}
        }
        for (member, session, _) in self.leader.others().collect::<Vec<_>>() {
            self.send(now, member.id, Body::Redirect { session, leader: Some(leader) }, receiver);
        }
        self.resign(now, receiver);
        if self.is_contending() {
            self.role = Role::Follower { is_standing_by: false };
        }
        self.member.join(leader, now.tick, now.tick);
    }

    /// Ends any term. It goes on holding what its application has, and its members keep theirs.
    fn resign(&mut self, now: Now, receiver: &mut Receiver) {
        self.stand_by(now, receiver);
        let old = mem::replace(&mut self.leader, Leader::new(self.identity, self.is_shared));
        if old.active_since.is_some() {
            self.member.suspects = old.tasks.suspects(None);
        }
    }

    fn stand_by(&mut self, now: Now, receiver: &mut Receiver) {
        if mem::take(&mut self.is_receiving) {
            let delivered = receiver.stand_by(now).into_iter();
            let ids = delivered.flat_map(|(lane, run)| run.map(move |number| lane.message(number)));
            self.member.hold(ids.filter(|id| self.leader.tasks.get(id).is_none()));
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
        match mem::replace(&mut self.role, Role::Gone) {
            Role::Candidate(Candidacy { cause: Cause::Named(named), .. }) => {
                successors = named.into_iter().filter(|it| it.id != self.identity.id).collect();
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
            let suspects = self.leader.tasks.suspects(None);
            let keys = if successors.is_empty() { Vec::new() } else { receiver.recent_keys() };
            self.queue(Recipient::All, Body::Goodbye { successors, suspects, keys });
        }
        self.member.session = None;
    }

    // Signals.

    /// Only a claim that is sent to it alone is known to be fresh, so one that is sent to all just
    /// draws its own.
    fn handle_claim(
        &mut self,
        now: Now,
        to: Recipient,
        from: Identity,
        leads: bool,
        receiver: &mut Receiver,
    ) {
        let outranks = |other_leads: bool, other| (!leads, from) < (!other_leads, other);
        let is_better = match &self.member.session {
            _ if self.is_contending() => {
                to != Recipient::All && outranks(self.is_leading(), self.identity)
            }
            Some(session) if session.leader.id != from.id => {
                let stale_at = session.trusted_at + Timing::of(receiver.network()).stale();
                stale_at <= now.tick
                    || session.answer.as_ref().is_some_and(|it| outranks(it.leads, session.leader))
            }
            _ => false,
        };
        if is_better {
            self.quiet_since = if leads { now.tick } else { self.quiet_since };
            self.follow(now, from, receiver);
        } else if self.is_contending() {
            self.claim(Recipient::One(from.id));
        }
    }

    fn handle_goodbye(&mut self, now: Now, successors: Vec<Identity>, receiver: &mut Receiver) {
        let timing = Timing::of(receiver.network());
        let trusted_at = self.member.session.as_ref().map_or(Tick::ZERO, |it| it.trusted_at);
        let has_slept = self.member.session.as_ref().and_then(|it| it.answer.as_ref());
        let has_slept = has_slept.is_some_and(|it| !Lease::from(it.echo, timing).holds(now));
        match successors.first() {
            // The others will have chosen without it by now.
            _ if has_slept || trusted_at + timing.lease() <= now.tick => {
                self.contend(now, Cause::LostTouch, receiver);
            }
            Some(next) if next.id == self.identity.id => {
                self.contend(now, Cause::Named(successors), receiver);
            }
            Some(&next) => self.follow(now, next, receiver),
            None => self.contend(now, Cause::Vacancy, receiver),
        }
    }

    fn handle_redirect(
        &mut self,
        now: Now,
        from: Identity,
        session: u64,
        leader: Option<Identity>,
        receiver: &mut Receiver,
    ) {
        let own = self.member.session.as_ref().filter(|it| it.number == session);
        let Some(own) = own.filter(|_| self.follows(from.id)) else { return };
        match leader.filter(|leader| leader.id != self.identity.id) {
            Some(leader) => {
                let trusted_at = if leader.id == from.id { now.tick } else { own.trusted_at };
                // Two followers could send it to and fro.
                let pause = Timing::of(receiver.network()).unit / 50;
                self.member.join(leader, trusted_at, now.tick + pause);
            }
            None if self.stage == Stage::Leaving => {
                self.role = Role::Gone;
                self.member.session = None;
            }
            None => self.contend(now, Cause::LostTouch, receiver),
        }
    }

    /// Takes a signal between a member and its leader.
    fn handle_session(&mut self, now: Now, from: Identity, body: Body, receiver: &mut Receiver) {
        match body {
            Body::Answer(answer) => {
                let timing = Timing::of(receiver.network());
                let had_lease = self.member.has_lease(now, timing);
                if let Role::Follower { is_standing_by } = &mut self.role
                    && answer.leads
                {
                    self.quiet_since = now.tick;
                    let stands_by = !(answer.is_shared && self.is_shared);
                    if !mem::replace(is_standing_by, stands_by) && stands_by {
                        self.events.push(Event::StandsBy);
                    }
                }
                self.member.handle_answer(answer);
                if !had_lease && self.member.has_lease(now, timing) {
                    self.events.push(Event::Ready);
                }
            }
            Body::Orders { session, number, orders } => {
                self.member.handle_orders(now.tick, (session, number), orders, &mut self.events);
            }
            Body::Beat { session, .. } | Body::Reports { session, .. } if !self.is_contending() => {
                self.redirect(from.id, session);
            }
            Body::Join(join) if !self.is_contending() => self.redirect(from.id, join.session),
            Body::Join(join) => {
                if let Role::Candidate(candidacy) = &mut self.role {
                    let first_at =
                        join.first_at.iter().filter_map(|&it| receiver.network().index_of(it));
                    candidacy.members_first_at = candidacy.members_first_at | first_at.collect();
                    self.role_timeout = Some(now.tick);
                }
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
        self.queue(to, Body::Claim { leads: self.is_leading() });
    }

    /// Its own member and its own leader hear each other at once.
    fn send(&mut self, now: Now, to: ConsumerId, body: Body, receiver: &mut Receiver) {
        if to == self.identity.id {
            self.handle_session(now, self.identity, body, receiver);
        } else {
            self.queue(Recipient::One(to), body);
        }
    }

    fn queue(&mut self, to: Recipient, body: Body) {
        self.signals.push_back((to, Signal { from: self.identity, body }));
    }

    /// Whether a majority of relays says that there is another consumer, or may be.
    fn is_in_company(&self) -> bool {
        self.presence.as_ref().is_some_and(|it| it.sets.is_met_by(it.shared | it.unknown))
    }

    fn knows_others(&self) -> bool {
        match &self.role {
            Role::Follower { .. }
            | Role::Candidate(Candidacy { cause: Cause::Named(_) | Cause::LostTouch, .. }) => true,
            _ => self.leader.others().next().is_some(),
        }
    }

    fn is_leading(&self) -> bool {
        matches!(self.role, Role::Leader { .. })
    }

    fn is_contending(&self) -> bool {
        matches!(self.role, Role::Candidate(_) | Role::Leader { .. })
    }

    fn follows(&self, id: ConsumerId) -> bool {
        let leader = self.member.session.as_ref().map(|session| session.leader.id);
        matches!(self.role, Role::Follower { .. }) && leader == Some(id)
    }
}
