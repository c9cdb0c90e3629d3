//! Decides when a consumer that knows of no leader may lead.
//!
//! It leads at once if more than (k+t)/2 relays say that it is alone, which no other can be told
//! too. Otherwise it claims the address, and listens for a consumer that has a better claim. If one
//! may be there that does not answer, it also waits until that one's lease must have ended. Last,
//! it has a majority answer a question, which shows that it was not paused or cut off as it listened.
//!
//! Every consumer reads a claim that is sent to all, so n newcomers would cost n² readings. One that
//! finds a better claim therefore writes to that claimant first, and usually follows it unannounced.

use std::{collections::BTreeSet, mem};

use mirrornet_common::{RelaySet, Tick};
use mirrornet_receiver::Presence;

use super::{
    signal::{ConsumerId, Identity},
    timing::Timing,
};

#[derive(Debug)]
pub(super) struct Candidacy {
    began_at: Tick,
    pub cause: Cause,
    /// When a majority of relays had first said whether it is alone.
    heard_at: Option<Tick>,
    claimed_at: Option<Tick>,
    /// When its claim came back, and so was with the relays.
    echoed_at: Option<Tick>,
    /// When it last heard a better claim, which may have been an old one.
    challenged_at: Tick,
    /// The claimants that it has yet to answer, and since when the first has waited.
    unanswered: BTreeSet<ConsumerId>,
    unanswered_since: Tick,
    /// The better claimant that it writes to before it claims the address itself.
    rival: Option<Rival>,
    has_heard_leader: bool,
    /// From 0 to 1. Candidates whose rival does not answer claim the address in this order.
    lot: f64,
    /// The relays at which the first consumer was one that has just joined it.
    pub members_first_at: RelaySet,
}

#[derive(Debug)]
struct Rival {
    claim: Claim,
    asked_at: Option<Tick>,
}

/// A consumer's claim to the address. The better of two sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    is_candidate: bool,
    by: Identity,
}

impl Claim {
    pub(super) fn new(by: Identity, leads: bool) -> Self {
        Self { is_candidate: !leads, by }
    }
}

/// How a consumer has come to be a candidate.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Started,
    /// It was alone or new, and the relays did not answer for a while.
    Interrupted,
    /// It has lost touch with others, who may be about to reconnect whatever the relays say.
    LostTouch,
    /// The leader has left, with no member.
    Vacancy,
    /// The leader has left, and named it first of these.
    Named(Vec<Identity>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait(Option<Tick>),
    Claim,
    /// Send its claim to each of these.
    Answer(BTreeSet<ConsumerId>),
    /// Ask the relays, unless they have been asked since this time.
    Ask(Tick),
    /// The relays show that no other consumer is there.
    LeadAlone,
    Lead,
}

impl Candidacy {
    pub(super) fn new(now: Tick, own: ConsumerId, cause: Cause) -> Self {
        Self {
            began_at: now,
            cause,
            heard_at: None,
            claimed_at: None,
            echoed_at: None,
            challenged_at: Tick::ZERO,
            unanswered: BTreeSet::new(),
            unanswered_since: now,
            rival: None,
            has_heard_leader: false,
            lot: f64::from((own.0 >> 96) as u32) / f64::from(u32::MAX),
            members_first_at: RelaySet::EMPTY,
        }
    }

    pub(super) fn handle_echo(&mut self, now: Tick) {
        self.echoed_at = self.echoed_at.or(self.claimed_at.map(|_| now));
    }

    /// Being named, or the first to come, shows for only so long that no other has begun to lead.
    /// Nor does a name outlast its connections, without which a newcomer seems to be alone.
    pub(super) fn forget_old_grounds(
        &mut self,
        now: Tick,
        timing: Timing,
        majority_since: Option<Tick>,
    ) {
        let is_old = self.began_at + timing.lease() <= now;
        let was_disconnected = majority_since.is_none_or(|since| self.began_at < since);
        if is_old {
            self.members_first_at = RelaySet::EMPTY;
        }
        match self.cause {
            Cause::Started if is_old => self.cause = Cause::Interrupted,
            Cause::Named(_) | Cause::Vacancy if is_old || was_disconnected => {
                self.cause = Cause::LostTouch;
            }
            _ => {}
        }
    }

    pub(super) fn awaits_echo(&self) -> bool {
        self.claimed_at.is_some() && self.echoed_at.is_none()
    }

    /// Another claimant may be there. It must have the time to answer this one, or to hear its answer.
    pub(super) fn handle_rival(&mut self, now: Tick) {
        self.challenged_at = now;
    }

    /// Says whether its answer to a claim that was sent to all can wait. A better claimant answers
    /// this one's claim if it is there, and then none is needed. So consumers that start together
    /// do not each write to every other.
    pub(super) fn defer_answer(
        &mut self,
        now: Tick,
        timing: Timing,
        claim: Claim,
        is_better: bool,
    ) -> bool {
        // Leaders are few, and the last that was heard may have left since.
        if !claim.is_candidate {
            self.has_heard_leader = true;
            self.rival = Some(Rival { claim, asked_at: Some(now) });
            return false;
        }
        let is_holding_back = self.claimed_at.is_none() && self.rival.is_some();
        let may_wait = is_better || is_holding_back || !self.unanswered.is_empty();
        if !may_wait || matches!(self.cause, Cause::Named(_)) {
            return false;
        }
        if self.unanswered.is_empty() {
            self.unanswered_since = now;
        }
        self.unanswered.insert(claim.by.id);
        let is_replaced = |rival: &Rival| {
            claim < rival.claim || rival.asked_at.is_some_and(|at| at + timing.beat() <= now)
        };
        if is_better && self.claimed_at.is_none() && self.rival.as_ref().is_none_or(is_replaced) {
            self.rival = Some(Rival { claim, asked_at: None });
        }
        true
    }

    /// When the answers that it has put off are due. None is until it has claimed the address.
    pub(super) fn answers_due(&self, timing: Timing) -> Option<Tick> {
        let claimed_at = self.claimed_at.filter(|_| !self.unanswered.is_empty())?;
        Some(self.unanswered_since.max(claimed_at) + timing.beat())
    }

    /// What a candidate that has a lease must do next. A silent leader is out at `takeover_at`.
    pub(super) fn step(
        &mut self,
        now: Tick,
        timing: Timing,
        presence: &Presence,
        takeover_at: Option<Tick>,
        has_joined: impl Fn(ConsumerId) -> bool,
    ) -> Step {
        if self.answers_due(timing).is_some_and(|at| at <= now) {
            self.challenged_at = now;
            return Step::Answer(mem::take(&mut self.unanswered));
        }
        let sets = presence.sets;
        let lead_at = |at: Tick| if at <= now { Step::Lead } else { Step::Wait(Some(at)) };
        if let Cause::Named(successors) = &self.cause {
            let are_all_here = successors.iter().all(|it| has_joined(it.id));
            return if are_all_here { Step::Lead } else { lead_at(self.began_at + timing.unit) };
        }
        // What a relay said before a pause may be long out of date.
        let alone = match self.cause {
            Cause::Started => presence.alone | presence.first,
            Cause::LostTouch => RelaySet::EMPTY,
            _ => presence.alone & presence.answered_since(self.began_at),
        };
        if is_supermajority(presence, alone) {
            return Step::LeadAlone;
        }
        if !sets.is_met_by(presence.subscribed()) {
            return Step::Wait(None);
        }
        if let Some(rival) = self.rival.as_mut().filter(|it| it.asked_at.is_none()) {
            rival.asked_at = Some(now);
            self.challenged_at = now;
            self.unanswered.remove(&rival.claim.by.id);
            return Step::Answer([rival.claim.by.id].into());
        }
        let heard_at = *self.heard_at.get_or_insert(now);
        let Some(echoed_at) = self.echoed_at else {
            // No signal can be sent without the current set, but the previous one may hold mail.
            let can_send = sets.iter().take(1).all(|current| current.is_met_by(presence.connected));
            if !can_send && sets.is_met_by(presence.alone) {
                return lead_at(heard_at + timing.takeover());
            }
            let may_be_alone = self.cause != Cause::LostTouch
                && is_supermajority(presence, sets.members() - presence.shared);
            let claim_at = match self.claimed_at {
                Some(at) => at + timing.lease(),
                None if self.rival.is_some() && sets.is_met_by(presence.shared) => {
                    self.challenged_at + timing.unit.mul_f64(1.0 + self.lot)
                }
                // The claims that the relays have for it are on their way.
                None if may_be_alone || self.cause == Cause::Started => heard_at + timing.unit / 10,
                None => now,
            };
            if now < claim_at {
                return Step::Wait(Some(claim_at));
            }
            self.claimed_at = Some(now);
            return Step::Claim;
        };
        // A leader that is behind on a rotation is known to only one of the sets.
        let all_say = |relays| sets.iter().all(|set| set.is_met_by(relays));
        let is_vacant = match self.cause {
            Cause::LostTouch => false,
            Cause::Vacancy => true,
            // Some honest relay would have reported another, unless too many cannot tell.
            _ if presence.shared.is_empty() && !sets.is_met_by(presence.unknown) => {
                all_say(presence.subscribed())
            }
            _ if self.has_heard_leader => all_say(alone & presence.alone),
            _ => all_say(alone | self.members_first_at),
        };
        let listens_from = echoed_at.max(self.challenged_at);
        if let Some(at) = self.answers_due(timing) {
            return Step::Wait(Some(at));
        }
        let listens_until = match takeover_at {
            _ if is_vacant => listens_from + timing.listen,
            Some(at) => at.max(listens_from + timing.unit),
            None => return Step::Wait(None),
        };
        if now < listens_until {
            return Step::Wait(Some(listens_until));
        }
        let lately = listens_until.max(now.saturating_sub(timing.unit));
        if sets.is_met_by(presence.answered_since(lately)) { Step::Lead } else { Step::Ask(lately) }
    }
}

/// Whether `relays` are more than (k+t)/2 of every set in force, with half of those that cannot tell.
pub(super) fn is_supermajority(presence: &Presence, relays: RelaySet) -> bool {
    presence.sets.iter().all(|set| set.is_supermajority(relays, presence.unknown))
}
