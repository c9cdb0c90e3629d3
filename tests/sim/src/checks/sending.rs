//! What a sender may put on the wire, and tell its caller.

use mirrornet_common::{Body, Protection, RelayIndex, RelaySet, Verdict, Vote};
use mirrornet_sender::{Answer, Outcome, Report, SendError, Wait};

use crate::{
    Check,
    coverage::Seen,
    env::ensure,
    facts::{LaneFacts, MessageFacts, RoundFacts},
    plan::Weather,
    world::World,
};

impl World {
    /// A round is the same bytes every time, and at most t+1 relays get its body.
    pub fn check_put(&mut self, relay: RelayIndex, vote: &Vote) {
        let header = &vote.header;
        let id = vote.header.round();
        let digest = header.digest(vote.body_hash);
        let none = RelaySet::EMPTY;
        let round = self.facts.rounds.entry(id.clone()).or_insert_with(|| {
            let kinds = [(header.count > 1, Seen::Batched)];
            let lane = self.facts.lanes.get_mut(&header.lane.id).expect("the lane is known");
            let terms = [(lane.terms.volatile, Seen::Volatile), (lane.terms.strict, Seen::Strict)];
            for (_, seen) in kinds.into_iter().chain(terms).filter(|(is, _)| *is) {
                self.env.count(seen);
            }
            for number in header.numbers() {
                lane.messages[number as usize].header.get_or_insert_with(|| header.clone());
            }
            let header = header.clone();
            let cut_at = self.env.now;
            RoundFacts {
                header,
                digest,
                cut_at,
                carriers: none,
                stored: none,
                kept: none,
                refused: none,
            }
        });
        ensure!(self.env, Protocol, round.digest == digest, "{id:?} was sent as two rounds");
        if let (Body::Attached(body), Protection::Sealed) =
            (&vote.body, self.plan.network.protection)
        {
            let payload =
                &self.facts.lanes[&header.lane.id].messages[header.first as usize].payload;
            let start = &body[..body.len().min(64)];
            let shows = payload
                .first_chunk::<16>()
                .is_some_and(|mark| start.windows(16).any(|w| w == mark));
            ensure!(self.env, Secrecy, !shows, "relays can read {id:?}");
        }
        if vote.body != Body::Absent {
            round.carriers.insert(relay);
        }
        // Each relay that joins may add a carrier, and so may each that it replaces.
        let first = self.plan.network.quorum;
        let pool = self.hosts.len();
        let few = round.carriers.len() <= first.majority() + 2 * (pool - first.k());
        ensure!(self.env, Protocol, few, "{id:?} has more than t+1 carriers");
    }

    pub fn check_outcome(&mut self, outcome: &Outcome, number: u64) {
        let lane = &self.facts.lanes[&outcome.lane];
        let id = lane.key.message(number);
        let result = &outcome.result;
        self.env.log(format_args!("  outcome of {id}: {result:?}"));
        let Some(message) = self.facts.message(&id).filter(|message| message.sent.is_none()) else {
            return self.env.fail(Check::OneOutcome, format!("{id} has an outcome too many"));
        };
        let (seen, is_true) = match result {
            Ok(report) => self.judge_success(lane, message, report),
            Err(error) => self.judge_failure(lane, message, error),
        };
        self.env.count(seen);
        ensure!(self.env, TrueOutcome, is_true, "{id} is falsely reported as {seen:?}: {result:?}");
        let excused = result.is_ok() || matches!(seen, Seen::SendRejected | Seen::NotAll);
        let serene = self.plan.weather == Weather::Serene && !self.plan.outvoted;
        ensure!(self.env, Promptness, excused || !serene, "a minority made {id} fail: {result:?}");
        self.facts.message_mut(&id).expect("it was found above").sent = Some(result.is_ok());
    }

    fn judge_success(
        &self,
        lane: &LaneFacts,
        message: &MessageFacts,
        report: &Report,
    ) -> (Seen, bool) {
        let quorum = self.current_set_of(lane.producer.0);
        let grace = self.plan.network.limits.grace;
        if report.delivered() && !message.durable.contains(&Verdict::Accepted) {
            return (Seen::SentDelivered, false);
        }
        if report.delivered() && lane.terms.wait != Wait::All {
            return (Seen::SentDelivered, true);
        }
        if self.plan.outvoted {
            // `stored` is the relays' own word.
            return (Seen::SentStored, lane.terms.wait != Wait::Delivered);
        }
        let claimed = report.routes().iter().filter(|route| route.answer == Answer::Stored);
        let place = |name| self.plan.network.relays.iter().position(|relay| relay == name);
        let claimed: RelaySet = claimed.filter_map(|route| place(&route.relay)).collect();
        // A report tells of the weakest part, so each of the others is at as many relays.
        let rounds: Vec<_> = self.facts.rounds_of(message).collect();
        let backed = |round: &&RoundFacts| (round.stored | self.plan.liars).len() >= claimed.len();
        let exact = |round: &&RoundFacts| (claimed - self.plan.liars - round.stored).is_empty();
        let Some(last) = rounds.last() else { return (Seen::SentStored, false) };
        let whole = rounds.len() == usize::from(last.header.parts);
        let held = self.facts.is_settled(&last.header)
            || whole && rounds.iter().all(backed) && rounds.iter().any(exact);
        let everywhere = claimed == quorum.members();
        let waited = last.cut_at + grace.min(lane.terms.timeout) <= self.env.now;
        // Those only in the previous set have it too, or have had their chance.
        let retired = self.sets_of(lane.producer.0).members() - quorum.members() - self.plan.liars;
        let served = rounds.iter().all(|round| (retired - round.stored).is_empty());
        let held = held && (served || waited || !message.durable.is_empty());
        match lane.terms.wait {
            Wait::Delivered => (Seen::SentDelivered, false),
            Wait::All => (Seen::SentAll, held && everywhere),
            _ if everywhere => (Seen::SentStored, held),
            _ => (Seen::SentAfterGrace, held && quorum.is_met_by(claimed) && waited),
        }
    }

    fn judge_failure(
        &self,
        lane: &LaneFacts,
        message: &MessageFacts,
        error: &SendError,
    ) -> (Seen, bool) {
        let timed_out = message.submitted_at + lane.terms.timeout <= self.env.now;
        match error {
            SendError::NoQuorum(_) => (Seen::NoQuorum, timed_out),
            SendError::NotAll(_) => (Seen::NotAll, timed_out && lane.terms.wait == Wait::All),
            SendError::NotDelivered(_) => {
                (Seen::NotDelivered, timed_out && lane.terms.wait == Wait::Delivered)
            }
            SendError::Refused(_) => {
                let refused = self.facts.rounds_of(message).any(|round| !round.refused.is_empty());
                (Seen::SendRefused, refused || self.facts.turned_away || self.plan.outvoted)
            }
            SendError::Rejected(why) => {
                (Seen::SendRejected, message.durable.contains(&Verdict::rejected(why)))
            }
            SendError::Expired => {
                let clock = self.agents[lane.producer.0].clock.peak;
                let ran_out = message.header.as_ref().is_some_and(|h| h.expires_at <= clock);
                (Seen::SendExpired, ran_out || message.durable.contains(&Verdict::Expired))
            }
            SendError::LaneFailed => (Seen::SendLaneFailed, lane.has_failed_strictly()),
            _ => (Seen::SendRefused, false),
        }
    }
}
