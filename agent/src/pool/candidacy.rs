//! Decides when a consumer that knows of no leader may lead.
//!
//! It leads at once if more than (k+t)/2 relays say that it is alone, which no other can be told
//! too. Otherwise it claims the address, and listens for a consumer that has a better claim. If one
//! may be there that does not answer, it also waits until that one's lease must have ended. Last,
//! it has a majority answer a question, which shows that it was not paused or cut off as it listened.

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
    /// The relays at which the first consumer was one that has just joined it.
    pub members_first_at: RelaySet,
}

/// How a consumer has come to be a candidate.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Started,
    /// It was alone, and the relays stopped answering for a while.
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
    pub(super) fn new(now: Tick, cause: Cause) -> Self {
        Self {
            began_at: now,
            cause,
            heard_at: None,
            claimed_at: None,
            echoed_at: None,
            challenged_at: Tick::ZERO,
            unanswered: BTreeSet::new(),
            unanswered_since: now,
            members_first_at: RelaySet::EMPTY,
        }
    }

    pub(super) fn handle_echo(&mut self, now: Tick) {
        self.echoed_at = self.echoed_at.or(self.claimed_at.map(|_| now));
    }

    /// A consumer with a better claim may be there, and must have the time to answer this one.
    pub(super) fn handle_rival(&mut self, now: Tick) {
        self.challenged_at = now;
    }

    /// Says whether its answer to a claim that was sent to all can wait. A better claimant answers
    /// this one's claim if it is there, and then none is needed. So consumers that start together
    /// do not each write to every other.
    pub(super) fn defer_answer(&mut self, now: Tick, to: ConsumerId, is_better: bool) -> bool {
        if self.unanswered.is_empty() {
            if !is_better || matches!(self.cause, Cause::Named(_)) {
                return false;
            }
            self.unanswered_since = now;
        }
        self.unanswered.insert(to);
        true
    }

    /// When the answers that it has put off are due.
    pub(super) fn answers_due(&self, timing: Timing) -> Option<Tick> {
        (!self.unanswered.is_empty()).then_some(self.unanswered_since + timing.beat())
    }

    /// What a candidate that has a lease must do next. No leader has been heard since `quiet_since`.
    pub(super) fn step(
        &mut self,
        now: Tick,
        timing: Timing,
        presence: &Presence,
        quiet_since: Tick,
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
                None if may_be_alone => heard_at + timing.unit / 10,
                None => now,
            };
            if now < claim_at {
                return Step::Wait(Some(claim_at));
            }
            self.claimed_at = Some(now);
            return Step::Claim;
        };
        let is_vacant = match self.cause {
            Cause::LostTouch => false,
            Cause::Vacancy => true,
            // Some honest relay would have reported another, unless too many cannot tell.
            _ if presence.shared.is_empty() && !sets.is_met_by(presence.unknown) => true,
            _ => sets.is_met_by(alone | self.members_first_at),
        };
        let listens_from = echoed_at.max(self.challenged_at);
        let quiet_since = quiet_since.max(presence.majority_since.unwrap_or(now));
        let listens_until = match is_vacant {
            true => listens_from + timing.listen,
            false => (listens_from + timing.unit).max(quiet_since + timing.takeover()),
        };
        if let Some(at) = self.answers_due(timing) {
            return Step::Wait(Some(at));
        }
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
