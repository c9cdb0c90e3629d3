//! A consumer's own member and its own leader, and the signals that pass between those and others.
//!
//! Its member always has a session: with the consumer that it follows, or else with its own leader.

use std::{collections::VecDeque, mem};

use mirrornet_common::{MessageId, Now, PublicKey, Tick};
use mirrornet_receiver::Receiver;

use super::{reception::Reception, work::Work};
use crate::pool::{
    event::Event,
    leader::Leader,
    member::{Member, Session},
    signal::{Body, ConsumerId, Identity, Recipient, Signal, Suspects, Task},
    timing::Timing,
};

#[derive(Debug)]
pub(super) struct Sessions {
    own: Identity,
    member: Member,
    leader: Leader,
    signals: VecDeque<(Recipient, Signal)>,
}

impl Sessions {
    pub(super) fn new(own: Identity, leader: Leader) -> Self {
        Self { own, member: Member::default(), leader, signals: VecDeque::new() }
    }

    // How they stand.

    pub(super) fn member(&self) -> &Member {
        &self.member
    }

    pub(super) fn leader(&self) -> &Leader {
        &self.leader
    }

    /// Its member's session.
    pub(super) fn current(&self) -> Option<&Session> {
        self.member.session.as_ref()
    }

    /// The same, if that is with another consumer.
    pub(super) fn followed(&self) -> Option<&Session> {
        self.current().filter(|session| session.leader.id != self.own.id)
    }

    pub(super) fn has_members(&self) -> bool {
        self.leader.seats().has_others()
    }

    // The application.

    pub(super) fn work<'a>(&'a mut self, reception: &'a mut Reception) -> Work<'a> {
        let is_following = self.followed().is_some();
        Work::new(&mut self.member, &mut self.leader, reception, is_following)
    }

    pub(super) fn take_task(&mut self, now: Now, receiver: &mut Receiver) -> Option<Task> {
        if self.leader.is_shared() {
            return self.member.take_task();
        }
        self.leader.is_active().then(|| self.leader.take_unshared(now, receiver))?
    }

    /// Has its member answer for the messages that the application had straight from the receiver.
    pub(super) fn hold(&mut self, given_out: impl Iterator<Item = MessageId>) {
        self.member.hold(given_out.filter(|id| self.leader.tasks().get(id).is_none()));
    }

    // Changes of role. The application keeps what it has, and so do any members.

    /// Ends any term, and has its own leader begin afresh.
    pub(super) fn contend(&mut self, now: Tick) {
        self.resign();
        self.member.join(self.own, now, now);
    }

    pub(super) fn activate(&mut self, now: Now, receiver: &mut Receiver) {
        self.leader.activate(now, receiver);
    }

    /// Ends any term, and joins a leader as `own`, with any members that it had.
    pub(super) fn follow(&mut self, now: Tick, own: Identity, leader: Identity) {
        self.own = own;
        self.redirect_members(Some(leader));
        self.resign();
        self.member.join(leader, now, now);
    }

    /// Joins a leader, or the same one again, after a pause.
    pub(super) fn rejoin(&mut self, leader: Identity, trusted_at: Tick, join_at: Tick) {
        self.member.join(leader, trusted_at, join_at);
    }

    /// Its joins are to name the relays at which it was the first consumer.
    pub(super) fn note_first_at(&mut self, relays: Vec<PublicKey>) {
        self.member.first_at = relays;
    }

    /// Its joins are to pass on what a leader said as it left.
    pub(super) fn note_suspects(&mut self, suspects: Suspects) {
        self.member.suspects = suspects;
    }

    /// Gives its own receipts for what it has done, since its leader may be stopping too.
    pub(super) fn close(&mut self, now: Now, receiver: &mut Receiver) {
        self.member.close();
        for outcome in self.member.outcomes() {
            receiver.settle_elsewhere(now, &outcome.message, outcome.verdict.clone());
        }
    }

    pub(super) fn leave(&mut self, now: Tick) {
        self.member.leave(now);
    }

    pub(super) fn end(&mut self) {
        self.member.session = None;
    }

    pub(super) fn redirect_members(&mut self, leader: Option<Identity>) {
        for (member, session) in self.leader.seats().sessions() {
            self.queue(Recipient::One(member.id), Body::Redirect { session, leader });
        }
    }

    // Signals.

    /// Takes a signal between a member and its leader.
    pub(super) fn handle_signal(
        &mut self,
        now: Now,
        Signal { from, body }: Signal,
        receiver: &mut Receiver,
        events: &mut Vec<Event>,
    ) {
        let timing = Timing::of(receiver.network());
        let followed = self.followed().map(|session| session.leader);
        if let Some(session) = body.member_session().filter(|_| followed.is_some()) {
            let redirect = Body::Redirect { session, leader: followed };
            return self.queue(Recipient::One(from.id), redirect);
        }
        match body {
            Body::Answer(answer) => self.member.handle_answer(now, timing, answer, events),
            Body::Orders { session, number, orders } => {
                self.member.handle_orders(now.tick, timing, (session, number), orders, events);
            }
            Body::Join(join) => self.leader.handle_join(now, from, *join, receiver),
            Body::Beat { session, sent } => {
                self.leader.handle_beat(now.tick, from.id, session, sent);
            }
            Body::Reports { session, number, reports } => {
                self.leader.handle_reports(now, (from.id, session, number), reports, receiver);
            }
            Body::Claim { .. } | Body::Goodbye { .. } | Body::Redirect { .. } => {}
        }
    }

    /// A signal that `session` needed could not be sent `to` a consumer.
    pub(super) fn handle_unsent(
        &mut self,
        now: Tick,
        timing: Timing,
        to: ConsumerId,
        session: u64,
    ) {
        match self.current().filter(|it| it.number == session && it.leader.id == to) {
            Some(own) => self.rejoin(own.leader, own.trusted_at, now + timing.beat()),
            None => self.leader.handle_unsent(to, session),
        }
    }

    /// Does all that is due. A leader does nothing new unless its consumer `is_running`.
    pub(super) fn advance(
        &mut self,
        now: Now,
        is_running: bool,
        receiver: &mut Receiver,
        events: &mut Vec<Event>,
    ) {
        let timing = Timing::of(receiver.network());
        if self.member.return_untaken(now.tick, timing) {
            events.push(Event::Ready);
        }
        while let Some(leader) = self.current().map(|session| session.leader.id) {
            let is_self = leader == self.own.id;
            while let Some(body) = self.member.poll_signal(now, timing, is_self) {
                self.send(now, leader, body, receiver, events);
            }
            if !is_self {
                return;
            }
            if is_running {
                self.leader.advance(now, timing, receiver, events);
            }
            let signals = self.leader.take_signals();
            // An answer to its own join lets its reports go.
            let has_joined =
                signals.iter().any(|it| it.0 == leader && matches!(it.1, Body::Answer(_)));
            signals.into_iter().for_each(|(to, body)| self.send(now, to, body, receiver, events));
            if !has_joined {
                return;
            }
        }
    }

    pub(super) fn queue(&mut self, to: Recipient, body: Body) {
        self.signals.push_back((to, Signal { from: self.own, body }));
    }

    pub(super) fn poll_signal(&mut self) -> Option<(Recipient, Signal)> {
        self.signals.pop_front()
    }

    /// Its own member and its own leader hear each other at once.
    fn send(
        &mut self,
        now: Now,
        to: ConsumerId,
        body: Body,
        receiver: &mut Receiver,
        events: &mut Vec<Event>,
    ) {
        if to == self.own.id {
            self.handle_signal(now, Signal { from: self.own, body }, receiver, events);
        } else {
            self.queue(Recipient::One(to), body);
        }
    }

    fn resign(&mut self) {
        let next = Leader::new(self.own, self.leader.is_shared());
        let old = mem::replace(&mut self.leader, next);
        if old.is_active() {
            self.member.suspects = old.tasks().suspects(None);
        }
    }
}
