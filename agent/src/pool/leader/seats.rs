//! A leader's members, its own among them, and the signals that wait to go to them.

use std::{collections::BTreeMap, mem};

use mirrornet_common::{MessageId, Name, Tick};

use super::seat::Seat;
use crate::pool::{
    signal::{Answer, Body, ConsumerId, Identity, Order, Suspects},
    timing::Timing,
};

/// Members, each with its session and a number of that session's outcomes.
pub(super) type Counts = Vec<(ConsumerId, u64, u64)>;

#[derive(Debug)]
pub(in crate::pool) struct Seats {
    own: Identity,
    by_id: BTreeMap<ConsumerId, Seat>,
    signals: Vec<(ConsumerId, Body)>,
}

/// What an answer says of the leader, whichever member it is for.
#[derive(Debug, Default)]
pub(super) struct Status {
    pub leads: bool,
    pub is_shared: bool,
    pub suspects: Suspects,
}

impl Seats {
    pub(super) fn new(own: Identity) -> Self {
        Self { own, by_id: BTreeMap::new(), signals: Vec::new() }
    }

    // Who is there.

    pub(super) fn own_id(&self) -> ConsumerId {
        self.own.id
    }

    pub(in crate::pool) fn contains(&self, id: ConsumerId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(in crate::pool) fn has_others(&self) -> bool {
        self.others().next().is_some()
    }

    /// The other members and their sessions.
    pub(in crate::pool) fn sessions(&self) -> Vec<(Identity, u64)> {
        self.others().map(|seat| (seat.identity(), seat.session())).collect()
    }

    /// The other members in the order in which they would lead. One that may be dead is not first.
    pub(in crate::pool) fn successors(&self, now: Tick, timing: Timing) -> Vec<Identity> {
        let mut heard: Vec<_> = self.others().filter(|it| now < lost_at(it, timing)).collect();
        heard.sort_by_key(|seat| (seat.heard_at() + timing.stale() <= now, seat.identity()));
        heard.into_iter().map(Seat::identity).collect()
    }

    /// The members that have been silent for as long as a takeover takes.
    pub(super) fn silent(&self, now: Tick, timing: Timing) -> Vec<ConsumerId> {
        let silent = self.others().filter(|seat| lost_at(seat, timing) <= now);
        silent.map(|seat| seat.identity().id).collect()
    }

    /// When the next will have been.
    pub(super) fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        self.others().map(|seat| lost_at(seat, timing)).min()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Seat> {
        self.by_id.values()
    }

    pub(super) fn get_mut(&mut self, id: ConsumerId) -> Option<&mut Seat> {
        self.by_id.get_mut(&id)
    }

    // Sessions.

    pub(super) fn insert(&mut self, seat: Seat) {
        self.by_id.insert(seat.identity().id, seat);
    }

    pub(super) fn remove(&mut self, id: ConsumerId) -> Option<Seat> {
        self.by_id.remove(&id)
    }

    /// The seat of a session that can go on. The member of any other is told to join again.
    pub(super) fn hear(&mut self, now: Tick, from: ConsumerId, session: u64) -> Option<&mut Seat> {
        if self.get_mut(from).is_some_and(|seat| seat.hear(now, session)) {
            return self.get_mut(from);
        }
        self.signals.push((from, Body::Redirect { session, leader: Some(self.own) }));
        None
    }

    /// Tells a member that has left that it may go.
    pub(super) fn dismiss(&mut self, to: ConsumerId, session: u64) {
        self.signals.push((to, Body::Redirect { session, leader: None }));
    }

    pub(super) fn answer(&mut self, to: ConsumerId, status: &Status) {
        let Some(seat) = self.by_id.get(&to) else { return };
        let seniors = self.others().filter(|other| other.identity() < seat.identity());
        let answer = Answer {
            session: seat.session(),
            echo: seat.echo(),
            leads: status.leads,
            is_shared: status.is_shared,
            rank: seniors.count() as u32,
            suspects: status.suspects.clone(),
        };
        self.signals.push((to, Body::Answer(answer.into())));
    }

    pub(super) fn answer_all(&mut self, status: &Status) {
        let ids: Vec<_> = self.by_id.keys().copied().collect();
        ids.into_iter().for_each(|id| self.answer(id, status));
    }

    pub(super) fn take_signals(&mut self) -> Vec<(ConsumerId, Body)> {
        for (&id, seat) in &mut self.by_id {
            self.signals.extend(seat.take_orders().map(|orders| (id, orders)));
        }
        mem::take(&mut self.signals)
    }

    // Their tasks and outcomes.

    /// Whether another consumer holds one of a sender's messages.
    pub(super) fn others_hold_any_of(&self, sender: &Name) -> bool {
        self.others().any(|seat| seat.holds_any_of(sender))
    }

    /// Has a member stop working on a task, if it holds that.
    pub(super) fn recall(&mut self, holder: ConsumerId, id: &MessageId) {
        if let Some(seat) = self.get_mut(holder)
            && seat.release(id)
        {
            seat.order(Order::Taken(id.clone()));
        }
    }

    /// The outcomes so far of each member that has some which are not durable.
    pub(super) fn unconfirmed(&self) -> Counts {
        let counts = |seat: &Seat| Some((seat.identity().id, seat.session(), seat.unconfirmed()?));
        self.iter().filter_map(counts).collect()
    }

    /// Those outcomes are durable, or their members `may_forget` them too.
    pub(super) fn confirm(&mut self, counts: &Counts, may_forget: bool) {
        for &(id, session, count) in counts {
            if let Some(seat) = self.get_mut(id).filter(|seat| seat.session() == session) {
                seat.confirm(count, may_forget);
            }
        }
    }

    fn others(&self) -> impl Iterator<Item = &Seat> {
        self.iter().filter(|seat| !seat.is_own())
    }
}

fn lost_at(seat: &Seat, timing: Timing) -> Tick {
    seat.heard_at() + timing.takeover()
}
