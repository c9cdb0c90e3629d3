//! Whether a receiver has seen all that the relays held when it started.
//!
//! Each subscription is followed by a ping, which a relay answers once it has sent every vote.

use std::time::Duration;

use mirrornet_common::{MessageId, Now, Tick};

use crate::{
    Receiver,
    unit::{Stage, Unit},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CatchUp {
    #[default]
    AwaitingMajority,
    /// A majority has had nothing more to send since then, and the rest have `grace`.
    AwaitingRest(Tick),
    /// The votes are in.
    Delivering,
    Done,
}

impl CatchUp {
    pub fn has_votes(self) -> bool {
        matches!(self, Self::Delivering | Self::Done)
    }

    pub fn deadline(self, grace: Duration) -> Option<Tick> {
        match self {
            Self::AwaitingRest(since) => Some(since + grace),
            _ => None,
        }
    }
}

impl Receiver {
    /// Whether every message that was waiting at the start has been handed out, settled or
    /// reported missing. Once it is so, it stays so.
    pub fn poll_caught_up(&mut self) -> bool {
        if self.catch_up == CatchUp::Delivering && self.opened.is_empty() {
            let mut units = self.units.iter().filter(|unit| unit.in_backlog);
            if !units.any(|unit| unit.is_decided() && unit.stage != Stage::Parked) {
                self.catch_up = CatchUp::Done;
            }
        }
        self.catch_up == CatchUp::Done
    }

    /// Moves on if enough relays have sent all their votes, or the rest have had their time.
    pub(crate) fn advance_catch_up(&mut self, now: Now) {
        if self.catch_up.has_votes() {
            return;
        }
        let up = self.feeds.up & self.sets.members();
        let finished = self.feeds.finished();
        let is_flowing = self.sets.iter().any(|set| set.is_met_by(up) && !set.is_met_by(finished));
        if is_flowing || !self.sets.is_met_by(finished) {
            self.catch_up = CatchUp::AwaitingMajority;
            return;
        }
        if self.catch_up == CatchUp::AwaitingMajority {
            self.catch_up = CatchUp::AwaitingRest(now.tick);
        }
        // Each majority has an honest holder of whatever was sent. So a relay that has yet to
        // connect matters only if a vote is undecided.
        let needs_no_more =
            self.ballots.is_empty() && self.sets.iter().all(|set| set.is_met_by(finished));
        let awaited = if needs_no_more { up } else { self.sets.members() };
        let deadline = self.catch_up.deadline(self.network.limits.grace);
        if (awaited - finished).is_empty() || deadline.is_some_and(|at| at <= now.tick) {
            self.catch_up = CatchUp::Delivering;
            self.advance_all(now);
        }
    }

    /// Whether what a unit waits for, `before`, must have been settled by another consumer.
    ///
    /// An honest relay holds a message that was reported as sent until it is settled, and each
    /// majority has such a relay. A predecessor in the unit's own lane may still be on its way, so
    /// this holds for it only if the unit was in the backlog.
    pub(crate) fn was_settled_elsewhere(&self, unit: &Unit, before: &MessageId) -> bool {
        let was_sent = unit.in_backlog || before.lane != unit.header.lane;
        if !(was_sent && self.catch_up.has_votes())
            || unit.is_strict()
            || self.ledger.knows_all_of(&before.lane)
        {
            return false;
        }
        let mut lacking = self.feeds.finished();
        let spans = self.ledger.spans(&before.lane);
        for (numbers, _) in spans.pieces(0..before.number + 1).filter(|(_, mark)| mark.is_none()) {
            if self.units.has_any(&before.lane, numbers.clone()) {
                return false;
            }
            lacking = lacking - self.ballots.voters_on(&before.lane, numbers);
        }
        // During a rotation, older mail may be with the previous set alone.
        self.sets.is_met_by(lacking & unit.voters().0)
            && self.sets.iter().all(|set| set.is_met_by(lacking))
    }
}
