//! Decides whether a batch has been sent, has failed or must wait, and says what each relay did.
//!
//! Nothing here acts on fewer than t+1 relays of one route set: that many must include an honest
//! one. Storing and refusing are judged by the current set. A receipt may come through either,
//! since a receiver that has not taken the change answers only the previous one.

use mirrornet_common::{Network, Now, Protection, RelayIndex, RelaySet, RouteSets, Tick};

use crate::{
    batch::Batch,
    lane::LaneState,
    links::{Link, Links},
    options::Wait,
    outcome::{Answer, Report, RouteReport, SendError},
    round::Round,
};

/// How far a batch that callers wait on has got.
pub(crate) enum Progress {
    Sent,
    Failed(SendError),
    /// It must be looked at again at this time, or after an answer.
    Until(Tick),
}

/// A batch, with all that bears on its outcome.
pub(crate) struct BatchView<'a> {
    pub network: &'a Network,
    /// The route sets that still count.
    pub sets: RouteSets,
    pub links: &'a Links,
    pub lane: &'a LaneState,
    pub batch: &'a Batch,
}

impl BatchView<'_> {
    /// `progress_at` is when the lane last had a round stored, which restarts its timeout.
    pub(crate) fn progress(&self, now: Now, progress_at: Tick) -> Progress {
        let Self { network, lane, batch, .. } = self;
        let grace = network.limits.grace;
        let timeout = lane.options().timeout;
        let wait = match lane.options().wait {
            // Those only in the previous set get `grace`, but no send fails for want of them.
            Wait::All if self.is_stored_at(network.quorum.members()) => Wait::Stored,
            wait => wait,
        };
        let is_everywhere = self.is_stored_at(self.sets.members());
        let is_done = match wait {
            Wait::Stored => is_everywhere || batch.receipts.all_settled(),
            Wait::All => is_everywhere,
            Wait::Delivered => batch.receipts.all_settled(),
        };
        if is_done {
            return Progress::Sent;
        }
        let deadline = match batch.stored_at() {
            // A bare majority may hold t liars, so the rest get their chance before it counts.
            Some(at) if wait == Wait::Stored => {
                let deadline = at + grace.min(timeout);
                return if deadline <= now.tick {
                    Progress::Sent
                } else {
                    Progress::Until(deadline)
                };
            }
            Some(at) => at.saturating_add(timeout),
            None if self.is_refused() => {
                return Progress::Failed(self.report(false).into_refusal());
            }
            None => batch.submitted_at().max(progress_at).saturating_add(timeout),
        };
        let expires_in = batch.last().map(|last| (last.expires_at + grace).since(now.wall));
        if expires_in.is_some_and(|left| left.is_zero()) {
            return Progress::Failed(SendError::Expired);
        }
        if now.tick < deadline {
            return Progress::Until(
                expires_in.map_or(deadline, |left| deadline.min(now.tick + left)),
            );
        }
        let report = self.report(false);
        Progress::Failed(match (batch.stored_at(), wait) {
            (None, _) => SendError::NoQuorum(report),
            (Some(_), Wait::All) => SendError::NotAll(report),
            (Some(_), _) => {
                let note = self.explain_silence().map(Into::into);
                SendError::NotDelivered(Report { note, ..report })
            }
        })
    }

    /// What each relay of the current set has done with the round that the fewest have stored.
    pub(crate) fn report(&self, delivered: bool) -> Report {
        let current = self.network.quorum.members();
        let count = |relays: RelaySet| (relays & current).len();
        let rounds = self.batch.rounds().iter();
        let round = rounds.min_by_key(|round| (count(round.stored()), !count(round.refused())));
        let routes = current.iter().map(|relay| RouteReport {
            relay: self.network.relays[relay].clone(),
            carrier: round.is_some_and(|round| round.carriers().contains(relay)),
            answer: self.answer(relay, round),
        });
        Report { routes: routes.collect(), delivered, note: None }
    }

    /// Whether a smaller route set has left a waiting send with too few carriers. Its witnesses could
    /// then make up a majority for a round whose body no working relay has.
    pub(crate) fn lacks_carriers(&self) -> bool {
        let is_carried = |round: &Round| self.sets.is_met_by(round.carriers());
        self.batch.is_pending() && !self.batch.rounds().iter().all(is_carried)
    }

    fn is_stored_at(&self, relays: RelaySet) -> bool {
        self.batch.stored_at().is_some()
            && self.batch.rounds().iter().rev().all(|round| (relays - round.stored()).is_empty())
    }

    /// Whether a majority has refused one of the batch's rounds, or the connection itself.
    fn is_refused(&self) -> bool {
        let Self { network, sets, links, batch, .. } = self;
        let shut_out_by = links.matching(network, Link::refuses_connection);
        let excused = |round: &Round| {
            let working = || links.matching(network, |link| link.outage().is_none());
            match sets.previous() {
                // A recipient that has not heard of its move lets its new home fill up, and still
                // reads from the old one.
                Some(old) if old.is_met_by(working() - round.refused()) => round.refused_for_now(),
                // The new home may hear of the move after this sender does.
                _ if network.previous.is_some() => round.denied_home(),
                _ => RelaySet::EMPTY,
            }
        };
        let refusers =
            |round: &Round| ((round.refused() - excused(round)) | shut_out_by) - round.stored();
        batch.rounds().iter().any(|round| network.quorum.is_met_by(refusers(round)))
            || (!batch.is_wholly_cut() && network.quorum.is_met_by(shut_out_by))
    }

    /// What one relay has done about a round, or about a message that has no round yet.
    fn answer(&self, relay: RelayIndex, round: Option<&Round>) -> Answer {
        let link = self.links.get(self.network, relay);
        match (round, round.and_then(|round| round.refusal(relay)), link.outage()) {
            (Some(round), ..) if round.stored().contains(relay) => Answer::Stored,
            (_, Some(reason), _) => Answer::Refused(format!("refused it: {reason}")),
            (.., Some(outage)) if outage.refusal.is_some() => Answer::Refused(outage.text.clone()),
            (.., Some(outage)) => Answer::Unreachable(outage.text.clone()),
            _ if !link.is_up() => {
                Answer::Unreachable("has not answered a connection attempt".into())
            }
            (Some(_), ..) => Answer::Silent,
            (None, ..) => Answer::NotSent,
        }
    }

    /// What may lie behind the lack of an acknowledgement, besides an absent receiver.
    fn explain_silence(&self) -> Option<String> {
        let mode = self.network.protection;
        let agent = &self.lane.to().agent;
        if let Some((relays, error)) = self.batch.receipts.doubted() {
            let relays = self.network.names(relays);
            let relays = relays.iter().map(|relay| relay.as_str()).collect::<Vec<_>>().join(", ");
            return Some(format!(
                "{relays} passed on a receipt from {agent} that was not believed: {error}"
            ));
        }
        (mode != Protection::Quorum).then(|| {
            format!(
                "if {agent} is running, see its log: its topology must say \
                 `protection = \"{mode}\"` too, and list the same keys"
            )
        })
    }
}
