//! Whether the relays have voted on all that they held when the receiver started.
//!
//! Each subscription is followed by a ping, which a relay answers once it has sent every vote.

use std::time::Duration;

use mirrornet_common::{RouteSets, Tick};

use super::subscriptions::Subscriptions;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum CatchUp {
    #[default]
    AwaitingMajority,
    /// A majority has had nothing more to send since then, and the rest have `grace`.
    AwaitingRest(Tick),
    Complete,
}

impl CatchUp {
    pub(super) fn deadline(self, grace: Duration) -> Option<Tick> {
        match self {
            Self::AwaitingRest(since) => Some(since + grace),
            _ => None,
        }
    }

    /// It is complete once enough relays have sent all their votes, or the rest have had their time.
    pub(super) fn next(
        self,
        now: Tick,
        grace: Duration,
        sets: RouteSets,
        subscriptions: &Subscriptions,
        has_undecided_votes: bool,
    ) -> Self {
        let connected = subscriptions.connected() & sets.members();
        let finished = subscriptions.finished();
        let is_sending =
            sets.iter().any(|set| set.is_met_by(connected) && !set.is_met_by(finished));
        if is_sending || !sets.is_met_by(finished) {
            return Self::AwaitingMajority;
        }
        let since = if let Self::AwaitingRest(since) = self { since } else { now };
        // Each majority has an honest holder of whatever was sent. So a relay that has yet to
        // connect matters only if a vote is undecided.
        let needs_no_more = !has_undecided_votes && sets.iter().all(|set| set.is_met_by(finished));
        let awaited = if needs_no_more { connected } else { sets.members() };
        if (awaited - finished).is_empty() || since + grace <= now {
            Self::Complete
        } else {
            Self::AwaitingRest(since)
        }
    }
}
