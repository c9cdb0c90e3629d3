//! One consumer's state machine. It carries out the decisions of its `election` on its `reception`
//! at the address, and on its `sessions` with the other consumers.

mod election;
mod goodbyes;
mod reception;
mod relay_lease;
mod sessions;
mod silence;
mod stall;
mod work;

use std::mem;

use mirrornet_common::{Now, Tick, Timestamp};
use mirrornet_receiver::{Presence, Receiver};

use self::{
    election::{Decision, Election, Role},
    reception::Reception,
    sessions::Sessions,
};
pub use self::{stall::Stall, work::Work};
use super::{
    candidacy::{Candidacy, Cause},
    event::{Event, StateNeed},
    leader::Leader,
    member::Session,
    signal::{Body, ConsumerId, Identity, Recipient, Signal, Task},
    timing::Timing,
};

/// One consumer's part in its pool. It has no sockets, clock or disk, and works the address's
/// [`Receiver`], which must be standing by at first. After every call its driver calls `advance`,
/// and reads `poll_signal`, `poll_question`, `take_events`, `state_need` and `poll_timeout`.
#[derive(Debug)]
pub struct Pool {
    election: Election,
    sessions: Sessions,
    reception: Reception,
    stage: Stage,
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
        let mut pool = Self::of(election, Leader::new(own, is_shared));
        pool.sessions.contend(now.tick);
        if has_state {
            pool.reception.subscribe(now, receiver);
        }
        pool
    }

    /// The consumer of an address that no other can know, whose receiver is not standing by.
    pub fn private(now: Timestamp) -> Self {
        let own = Identity { since: now, id: ConsumerId(0) };
        Self { reception: Reception::sole(), ..Self::of(Election::sole(own), Leader::sole(own)) }
    }

    fn of(election: Election, leader: Leader) -> Self {
        Self {
            sessions: Sessions::new(election.own(), leader),
            election,
            reception: Reception::default(),
            stage: Stage::Running,
            events: Vec::new(),
        }
    }

    // The application.

    /// Whether new work may start, because no other consumer can have been given it.
    pub fn may_start(&self, now: Now, receiver: &Receiver) -> bool {
        match self.election.role() {
            _ if self.stage != Stage::Running => false,
            Role::Sole => true,
            Role::Leader { .. } => {
                self.term().is_some()
                    && self.election.has_lease(now)
                    && !self.sessions.leader().holds_work()
            }
            Role::Follower { .. } => {
                self.sessions.member().has_lease(now, Timing::of(receiver.network()))
            }
            Role::Candidate(_) | Role::Gone => false,
        }
    }

    /// The next task, if there is one now. This needs no `advance`.
    pub fn poll_task(&mut self, now: Now, receiver: &mut Receiver) -> Option<Task> {
        self.may_start(now, receiver).then(|| self.sessions.take_task(now, receiver))?
    }

    /// For all else that the application does with its tasks.
    pub fn work(&mut self) -> Work<'_> {
        self.sessions.work(&mut self.reception)
    }

    // Inputs.

    /// Takes how its subscription to the announcements stands.
    pub fn handle_presence(&mut self, now: Now, presence: Presence, receiver: &mut Receiver) {
        self.election.handle_presence(now.tick, presence);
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
                let session = self.sessions.current();
                let decision =
                    self.election.handle_claim(now.tick, timing, to, (from, leads), session);
                self.carry_out(now, decision, receiver);
            }
            Body::Goodbye { successors, suspects, keys } => {
                let session = self.sessions.followed().filter(|it| it.leader.id == from.id);
                let decision =
                    self.election.handle_goodbye(now, timing, (from.id, successors), session);
                if decision.is_some() {
                    self.sessions.note_suspects(suspects);
                    receiver.inherit_keys(keys);
                }
                self.carry_out(now, decision, receiver);
            }
            Body::Redirect { session, leader } => {
                self.handle_redirect(now, from, session, leader, receiver);
            }
            body => self.handle_session(now, Signal { from, body }, receiver),
        }
    }

    /// A signal that `session` needed could not be sent `to` a consumer.
    pub fn handle_unsent(&mut self, now: Now, to: ConsumerId, session: u64, receiver: &Receiver) {
        self.sessions.handle_unsent(now.tick, Timing::of(receiver.network()), to, session);
    }

    /// The state directory is as locked as it will be, so a new leader can receive.
    pub fn activate(&mut self, now: Now, receiver: &mut Receiver) {
        self.check_lease(now, receiver);
        if self.state_need() != StateNeed::Lock {
            return;
        }
        self.reception.begin_term(now, receiver);
        self.sessions.activate(now, receiver);
        self.events.push(Event::Ready);
    }

    /// A leader that had to do without its state directory can have it now, and begins a new term.
    pub fn handle_state_free(&mut self, now: Now, receiver: &mut Receiver) {
        self.check_lease(now, receiver);
        if self.term().is_some() && !self.election.has_lapsed() {
            let members =
                self.sessions.leader().seats().sessions().into_iter().map(|(member, _)| member);
            let successors = [self.election.own()].into_iter().chain(members).collect();
            self.contend(now, Cause::Named(successors), receiver);
        }
    }

    /// The consumer has stopped, and its receiver is to be closed next.
    pub fn close(&mut self, now: Now, receiver: &mut Receiver) {
        if self.stage == Stage::Running {
            self.stage = Stage::Closing;
            self.sessions.close(now, receiver);
        }
    }

    /// The receiver is closed, and the relays have its receipts.
    pub fn leave(&mut self, now: Tick) {
        self.stage = Stage::Leaving;
        self.sessions.leave(now);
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
        self.sessions.advance(now, self.stage == Stage::Running, receiver, &mut self.events);
    }

    // Outputs.

    /// The next signal to send.
    pub fn poll_signal(&mut self) -> Option<(Recipient, Signal)> {
        self.sessions.poll_signal()
    }

    /// Whether the relays must be asked a question now, through the subscription to announcements.
    pub fn poll_question(&mut self, now: Tick, timing: Timing) -> bool {
        self.election.poll_question(now, timing, self.sessions.has_members())
    }

    /// What has happened since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    /// What is to become of its state directory.
    pub fn state_need(&self) -> StateNeed {
        match self.election.role() {
            _ if self.stage != Stage::Running => StateNeed::Keep,
            Role::Leader { .. } if !self.sessions.leader().is_active() => StateNeed::Lock,
            Role::Follower { .. } => StateNeed::Unlock,
            _ => StateNeed::Keep,
        }
    }

    /// When to call `advance`.
    pub fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        let timeouts = [
            self.election.poll_timeout(),
            self.sessions.member().poll_timeout(timing, self.election.is_contending()),
            self.sessions.leader().poll_timeout(timing).filter(|_| self.stage == Stage::Running),
        ];
        timeouts.into_iter().flatten().min()
    }

    /// The number of its term, while it receives at the address as the leader.
    pub fn term(&self) -> Option<u64> {
        (self.sessions.leader().is_active() && self.stage == Stage::Running)
            .then_some(self.reception.terms())
    }

    /// Whether `advance` must be called as soon as the receiver has a message.
    pub fn awaits_messages(&self) -> bool {
        self.sessions.leader().is_shared() && self.term().is_some()
    }

    /// Whether it must be called as soon as the receiver has heard from a relay, or has committed.
    pub fn awaits_relays(&self) -> bool {
        matches!(self.election.role(), Role::Candidate(_)) || self.sessions.leader().awaits_relays()
    }

    /// Whether there seems to be another consumer, which must be told when this one leaves.
    pub fn has_company(&self) -> bool {
        self.election.has_company(self.sessions.has_members())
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
                let early = self.reception.is_subscribed().then(|| receiver.presence());
                self.election
                    .campaign(now, timing, early, |id| self.sessions.leader().seats().contains(id))
            }
            _ => self.election.advance(now.tick, timing, self.sessions.current()),
        };
        self.carry_out(now, decision, receiver);
    }

    fn check_lease(&mut self, now: Now, receiver: &mut Receiver) {
        let decision =
            self.election.check_lease(now, self.sessions.has_members(), self.term().is_some());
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
        self.stand_by(now, receiver);
        self.election.contend(now.tick, cause);
        self.sessions.contend(now.tick);
    }

    fn follow(&mut self, now: Now, leader: Identity, receiver: &mut Receiver) {
        self.stand_by(now, receiver);
        if let Some(first) = self.election.follow(now, self.reception.terms() > 0) {
            self.sessions.note_first_at(receiver.network().keys_of(first).collect());
        }
        self.sessions.follow(now.tick, self.election.own(), leader);
    }

    fn stand_by(&mut self, now: Now, receiver: &mut Receiver) {
        self.sessions.hold(self.reception.stand_by(now, receiver));
    }

    /// Only a leader, or the consumer that one has named, can name the next.
    fn say_goodbye(&mut self, now: Tick, timing: Timing, receiver: &Receiver) {
        // A consumer that is about to join must not wait for it either.
        let has_company = self.has_company();
        let successors: Option<Vec<_>> = match self.election.leave() {
            Role::Candidate(Candidacy { cause: Cause::Named(named), .. }) => {
                Some(named.into_iter().filter(|it| it.id != self.own_id()).collect())
            }
            Role::Candidate(_) => {
                self.sessions.redirect_members(None);
                None
            }
            _ => Some(self.sessions.leader().seats().successors(now, timing)),
        };
        if let Some(successors) = successors.filter(|_| has_company) {
            let suspects = self.sessions.leader().tasks().suspects(None);
            let keys = if successors.is_empty() { Vec::new() } else { receiver.recent_keys() };
            self.sessions.queue(Recipient::All, Body::Goodbye { successors, suspects, keys });
        }
        self.sessions.end();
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
        let is_ended = |it: &&Session| it.leader.id == from.id && it.number == session;
        let Some(own) = self.sessions.followed().filter(is_ended) else { return };
        match leader.filter(|leader| leader.id != self.own_id()) {
            Some(leader) => {
                let trusted_at = if leader.id == from.id { now.tick } else { own.trusted_at };
                // Its sender has yet to read that one's goodbye.
                let leader = if self.election.has_left(leader.id) { from } else { leader };
                // Two followers could send it to and fro.
                let pause = Timing::of(receiver.network()).unit / 50;
                self.sessions.rejoin(leader, trusted_at, now.tick + pause);
            }
            None if self.stage == Stage::Leaving => {
                self.election.leave();
                self.sessions.end();
            }
            None => self.contend(now, Cause::LostTouch, receiver),
        }
    }

    /// Passes on a signal between a member and its leader, once the election has learnt from it.
    fn handle_session(&mut self, now: Now, signal: Signal, receiver: &mut Receiver) {
        let network = receiver.network();
        match &signal.body {
            Body::Join(join) => {
                let first_at = join.first_at.iter().filter_map(|&key| network.index_of(key));
                self.election.handle_join(now.tick, first_at.collect());
            }
            Body::Answer(answer) if answer.leads => {
                let stands_by = !(answer.is_shared && self.sessions.leader().is_shared());
                let session = self.sessions.current();
                let timing = Timing::of(network);
                let event = self.election.handle_answer(now.tick, timing, stands_by, session);
                self.events.extend(event);
            }
            _ => {}
        }
        self.sessions.handle_signal(now, signal, receiver, &mut self.events);
    }

    fn claim(&mut self, to: Recipient) {
        self.sessions.queue(to, Body::Claim { leads: self.election.is_leading() });
    }

    fn own_id(&self) -> ConsumerId {
        self.election.own().id
    }
}
