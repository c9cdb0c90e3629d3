//! A consumer's role among those of its address, and the decisions that change it.

use std::{collections::BTreeSet, mem};

use mirrornet_common::{Now, RelaySet, Tick};
use mirrornet_receiver::Presence;

use super::{
    goodbyes::Goodbyes,
    relay_lease::RelayLease,
    silence::Silence,
    stall::{Stall, StallTimer},
};
use crate::pool::{
    candidacy::{Candidacy, Cause, Claim, Step, is_supermajority},
    event::Event,
    member::Session,
    signal::{ConsumerId, Identity, Recipient},
    timing::{Lease, Timing},
};

/// A leader that the relays do not show as alone repeats its claim after this many units of time.
/// Another may have taken the address for empty while this one was reconnecting.
const CLAIM_UNITS: u32 = 5;

#[derive(Debug)]
pub(super) struct Election {
    own: Identity,
    role: Role,
    presence: Option<Presence>,
    lease: RelayLease,
    silence: Silence,
    goodbyes: Goodbyes,
    /// Since when it had been connected to a majority, as that last showed it to be alone.
    alone_on: Option<Tick>,
    /// When its role next needs a look.
    timeout: Option<Tick>,
    stall: StallTimer,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "an inbox has only one")]
pub(super) enum Role {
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

/// What the rest of the consumer must do.
#[derive(Debug)]
pub(super) enum Decision {
    /// End any term, and become a candidate.
    Contend(Cause),
    /// End any term, and join this consumer.
    Follow(Identity),
    Claim(Recipient),
    /// Claim the address before each of these.
    Answer(BTreeSet<ConsumerId>),
    /// End its early subscription.
    StandBy,
    /// Do that, and claim the address before all.
    Announce,
}

impl Election {
    pub(super) fn sole(own: Identity) -> Self {
        Self {
            own,
            role: Role::Sole,
            presence: None,
            lease: RelayLease::new(Tick::ZERO, Tick::ZERO),
            silence: Silence::default(),
            goodbyes: Goodbyes::default(),
            alone_on: None,
            timeout: None,
            stall: StallTimer::default(),
        }
    }

    /// A candidate that has just started.
    pub(super) fn started(now: Tick, own: Identity, timing: Timing) -> Self {
        Self {
            role: Role::Candidate(Candidacy::new(now, own.id, Cause::Started)),
            // Each relay is asked as soon as it connects.
            lease: RelayLease::new(Tick::ZERO, now + timing.stale()),
            silence: Silence::new(now, timing.unit),
            timeout: Some(now),
            ..Self::sole(own)
        }
    }

    // Changes of role.

    pub(super) fn contend(&mut self, now: Tick, cause: Cause) {
        self.role = Role::Candidate(Candidacy::new(now, self.own.id, cause));
        self.timeout = Some(now);
        self.lease = RelayLease::new(now, now);
        self.alone_on = None;
    }

    /// Becomes a follower, and the youngest if it `has_led`. One that has only just started returns
    /// the relays at which it was the first.
    pub(super) fn follow(&mut self, now: Now, has_led: bool) -> Option<RelaySet> {
        if !self.is_contending() {
            return None;
        }
        let old = mem::replace(&mut self.role, Role::Follower { is_standing_by: false });
        if has_led {
            self.own.since = now.wall;
        }
        let is_new = matches!(old, Role::Candidate(Candidacy { cause: Cause::Started, .. }));
        self.presence.as_ref().filter(|_| is_new).map(|presence| presence.first)
    }

    /// Returns the role that it had.
    pub(super) fn leave(&mut self) -> Role {
        self.timeout = None;
        self.stall = StallTimer::default();
        mem::replace(&mut self.role, Role::Gone)
    }

    // What it hears.

    pub(super) fn handle_presence(&mut self, now: Tick, presence: Presence) {
        self.silence.handle_presence(now, &presence);
        if presence.sets.is_met_by(presence.alone) {
            self.alone_on = presence.majority_since;
        }
        self.presence = Some(presence);
    }

    /// Takes the lease that the relays' answers give. Says whether that ends a lapse.
    pub(super) fn renew_lease(&mut self, now: Now, timing: Timing) -> bool {
        self.presence.as_ref().is_some_and(|presence| self.lease.renew(now, presence, timing))
    }

    /// Its own claim has come back.
    pub(super) fn handle_echo(&mut self, now: Tick) {
        if let Role::Candidate(candidacy) = &mut self.role {
            candidacy.handle_echo(now);
        }
    }

    /// Only a claim that is sent to it alone is known to be fresh, so one that is sent to all just
    /// draws its own.
    pub(super) fn handle_claim(
        &mut self,
        now: Tick,
        timing: Timing,
        to: Recipient,
        (from, leads): (Identity, bool),
        session: Option<&Session>,
    ) -> Option<Decision> {
        if self.goodbyes.has_left(from.id) {
            return None;
        }
        if leads {
            self.hear_leader(now, timing, session);
        }
        let claim = Claim::new(from, leads);
        let outranks = |other_leads, other| claim < Claim::new(other, other_leads);
        let is_better = match session {
            _ if self.is_contending() => {
                to != Recipient::All && outranks(self.is_leading(), self.own)
            }
            Some(session) if session.leader.id != from.id => {
                session.trusted_at + timing.stale() <= now
                    || session.answer.as_ref().is_some_and(|it| outranks(it.leads, session.leader))
            }
            _ => false,
        };
        if !is_better {
            if let Role::Candidate(candidacy) = &mut self.role {
                let is_rival = outranks(false, self.own);
                if is_rival || to == Recipient::All {
                    candidacy.handle_rival(now);
                }
                if to == Recipient::All && candidacy.defer_answer(now, timing, claim, is_rival) {
                    return None;
                }
            }
            return self.is_contending().then_some(Decision::Claim(Recipient::One(from.id)));
        }
        Some(Decision::Follow(from))
    }

    /// A leader has left, and this consumer has that `session` if it was following it.
    pub(super) fn handle_goodbye(
        &mut self,
        now: Now,
        timing: Timing,
        (from, successors): (ConsumerId, Vec<Identity>),
        session: Option<&Session>,
    ) -> Option<Decision> {
        self.goodbyes.add(from, successors);
        let session = session?;
        let successors = self.goodbyes.successors(from);
        let echo = session.answer.as_ref().map(|answer| answer.echo);
        let has_slept = echo.is_some_and(|echo| !Lease::from(echo, timing).holds(now));
        let was_connected = self.is_connected_since(echo.map_or(session.trusted_at, |it| it.tick));
        Some(match successors.first() {
            // The others will have chosen without it by now.
            _ if has_slept || session.trusted_at + timing.lease() <= now.tick => {
                Decision::Contend(Cause::LostTouch)
            }
            Some(&next) if next.id != self.own.id => Decision::Follow(next),
            // The relays may have told a newcomer meanwhile that it was alone.
            _ if !was_connected => Decision::Contend(Cause::LostTouch),
            Some(_) => Decision::Contend(Cause::Named(successors)),
            None => Decision::Contend(Cause::Vacancy),
        })
    }

    /// Another consumer has spoken as the leader, however long ago that was.
    fn hear_leader(&mut self, now: Tick, timing: Timing, session: Option<&Session>) {
        let interval = session.map_or(timing.beat(), |session| session.beat_interval(timing));
        self.silence = Silence::new(now, interval + timing.beat());
    }

    /// Another consumer has answered as the leader, and this one `stands_by` if it follows that.
    pub(super) fn handle_answer(
        &mut self,
        now: Tick,
        timing: Timing,
        stands_by: bool,
        session: Option<&Session>,
    ) -> Option<Event> {
        self.hear_leader(now, timing, session);
        let Role::Follower { is_standing_by } = &mut self.role else { return None };
        (!mem::replace(is_standing_by, stands_by) && stands_by).then_some(Event::StandsBy)
    }

    /// A member has joined, that was the first consumer at these relays.
    pub(super) fn handle_join(&mut self, now: Tick, first_at: RelaySet) {
        if let Role::Candidate(candidacy) = &mut self.role {
            candidacy.members_first_at = candidacy.members_first_at | first_at;
            self.timeout = Some(now);
        }
    }

    // Time passes.

    /// A consumer whose lease has run out may have been replaced, so it must be chosen afresh. But
    /// a lone leader keeps its term for as long as the relays show that no other has come. If one
    /// came while it was disconnected, that one may lead, whatever is left of the lease.
    pub(super) fn check_lease(
        &mut self,
        now: Now,
        has_members: bool,
        has_term: bool,
    ) -> Option<Decision> {
        self.is_contending().then_some(())?;
        if has_members {
            self.alone_on = None;
        } else if self.is_leading() && self.has_returned_to_company() {
            return Some(Decision::Contend(Cause::Interrupted));
        }
        let lapsed_at = self.lease.check(now)?;
        if self.knows_others(has_members) {
            return Some(Decision::Contend(Cause::LostTouch));
        }
        let stays_alone =
            |it: &Presence| it.sets.iter().all(|set| set.is_met_by(it.alone_from(lapsed_at)));
        let keeps_term = has_term && self.presence.as_ref().is_some_and(stays_alone);
        (!keeps_term).then_some(Decision::Contend(Cause::Interrupted))
    }

    /// What is due for a follower or a leader.
    pub(super) fn advance(
        &mut self,
        now: Tick,
        timing: Timing,
        session: Option<&Session>,
    ) -> Option<Decision> {
        self.timeout = None;
        let is_in_company = self.is_in_company();
        match &mut self.role {
            Role::Follower { .. } => {
                let gives_up_at = session?.gives_up_at(timing);
                self.timeout = Some(gives_up_at);
                (gives_up_at <= now).then_some(Decision::Contend(Cause::LostTouch))
            }
            Role::Leader { claim_at } if is_in_company => {
                let is_due = *claim_at <= now;
                if is_due {
                    *claim_at = now + timing.unit * CLAIM_UNITS;
                }
                self.timeout = Some(*claim_at);
                is_due.then_some(Decision::Claim(Recipient::All))
            }
            _ => None,
        }
    }

    /// What is due for a candidate. `early` is how its subscription to the address stands, if it
    /// has made one in the hope of being alone.
    pub(super) fn campaign(
        &mut self,
        now: Now,
        timing: Timing,
        early: Option<Presence>,
        has_joined: impl Fn(ConsumerId) -> bool,
    ) -> Option<Decision> {
        self.timeout = None;
        let Role::Candidate(candidacy) = &mut self.role else { return None };
        let majority_since = self.presence.as_ref().and_then(|it| it.majority_since);
        candidacy.forget_old_grounds(now.tick, timing, majority_since);
        let mut presence = self.presence.clone().filter(|_| self.lease.holds(now))?;
        // What that subscription brings is of use only if no other was settling it.
        if let Some(early) = &early {
            presence.alone = presence.alone & early.subscribed();
            presence.first = presence.first & early.subscribed();
        }
        let takeover_at = self.silence.takeover_at(&presence, timing);
        match candidacy.step(now.tick, timing, &presence, takeover_at, has_joined) {
            Step::Wait(until) => {
                self.timeout = until.into_iter().chain(candidacy.answers_due(timing)).min();
                None
            }
            Step::Answer(claimants) => {
                self.timeout = Some(now.tick);
                Some(Decision::Answer(claimants))
            }
            Step::Ask(since) => {
                self.lease.ask_unless_asked(now.tick, since);
                None
            }
            Step::Claim => {
                self.timeout = candidacy.answers_due(timing).or(Some(now.tick + timing.lease()));
                Some(Decision::Announce)
            }
            Step::LeadAlone => {
                // One that has left since gave receipts of its own, which that subscription missed.
                let first = early.map_or(RelaySet::EMPTY, |early| early.first & presence.first);
                let was_first =
                    candidacy.cause == Cause::Started && is_supermajority(&presence, first);
                self.role = Role::Leader { claim_at: now.tick };
                (!was_first).then_some(Decision::StandBy)
            }
            Step::Lead => {
                self.role = Role::Leader { claim_at: now.tick + timing.unit * CLAIM_UNITS };
                Some(Decision::Announce)
            }
        }
    }

    pub(super) fn poll_question(&mut self, now: Tick, timing: Timing, has_members: bool) -> bool {
        let interval = if has_members { timing.beat() } else { timing.stale() };
        let for_lease = self.is_contending() && self.lease.poll_question(now, interval);
        let for_silence = self.may_take_over() && self.silence.poll_question(now);
        for_lease || for_silence
    }

    pub(super) fn poll_stall(&mut self, now: Now, timing: Timing) -> Option<Stall> {
        let stall = match &self.role {
            _ if self.is_contending() && !self.lease.holds(now) => Some(Stall::NoMajority),
            Role::Candidate(candidacy) if candidacy.awaits_echo() => Some(Stall::ClaimUnheard),
            _ => None,
        };
        self.stall.follow(now.tick, timing, stall)
    }

    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        let lease = self.is_contending().then(|| self.lease.poll_timeout());
        let silence = self.silence.poll_timeout().filter(|_| self.may_take_over());
        [self.timeout, lease, silence, self.stall.poll_timeout()].into_iter().flatten().min()
    }

    // How it stands.

    pub(super) fn own(&self) -> Identity {
        self.own
    }

    pub(super) fn role(&self) -> &Role {
        &self.role
    }

    pub(super) fn has_lease(&self, now: Now) -> bool {
        self.lease.holds(now)
    }

    /// Whether it is a lone leader whose lease has run out.
    pub(super) fn has_lapsed(&self) -> bool {
        self.is_contending() && self.lease.has_lapsed()
    }

    pub(super) fn is_leading(&self) -> bool {
        matches!(self.role, Role::Leader { .. })
    }

    pub(super) fn is_contending(&self) -> bool {
        matches!(self.role, Role::Candidate(_) | Role::Leader { .. })
    }

    pub(super) fn has_left(&self, id: ConsumerId) -> bool {
        self.goodbyes.has_left(id)
    }

    /// Whether there seems to be another consumer.
    pub(super) fn has_company(&self, has_members: bool) -> bool {
        self.knows_others(has_members) || self.is_in_company()
    }

    /// Whether a majority of relays says that there is another consumer, or may be.
    fn is_in_company(&self) -> bool {
        self.presence.as_ref().is_some_and(|it| it.sets.is_met_by(it.shared | it.unknown))
    }

    /// Whether it was alone, has reconnected, and is no longer.
    fn has_returned_to_company(&self) -> bool {
        self.alone_on.is_some_and(|since| !self.is_connected_since(since))
            && self.presence.as_ref().is_some_and(|it| it.sets.is_met_by(it.shared))
    }

    /// Whether it has been connected to a majority without a break.
    fn is_connected_since(&self, since: Tick) -> bool {
        self.presence.as_ref().and_then(|it| it.majority_since).is_some_and(|at| at <= since)
    }

    fn may_take_over(&self) -> bool {
        matches!(self.role, Role::Candidate(_) | Role::Follower { .. })
    }

    fn knows_others(&self, has_members: bool) -> bool {
        match &self.role {
            Role::Follower { .. }
            | Role::Candidate(Candidacy { cause: Cause::Named(_) | Cause::LostTouch, .. }) => true,
            _ => has_members,
        }
    }
}
