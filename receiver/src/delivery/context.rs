//! The receiver's other parts, as delivery borrows them for one call.

use std::{ops::Range, time::Duration};

use mirrornet_common::{Header, Now, Tick, Timestamp, Verdict};

use super::assemblies::Assemblies;
use crate::{
    earlier::EarlierVerdicts, home::Home, ledger::Ledger, observations::Observations,
    receipts::Receipts, voting::Voting,
};

pub(crate) struct DeliveryContext<'a> {
    pub now: Now,
    /// The age at which the inbox treats a message as expired.
    pub max_age: Option<Duration>,
    pub home: &'a mut Home,
    pub voting: &'a mut Voting,
    pub assemblies: &'a mut Assemblies,
    pub earlier: &'a EarlierVerdicts,
    pub ledger: &'a mut Ledger,
    pub receipts: &'a mut Receipts,
    pub observations: &'a mut Observations,
}

impl DeliveryContext<'_> {
    /// Whether `moment` has come by both the local clock and a majority of relays.
    pub(super) fn has_come(&self, moment: Timestamp) -> bool {
        self.home.has_come(self.now, moment)
    }

    /// Whether `gap_wait` has passed since then.
    pub(super) fn has_timed_out(&self, since: Tick) -> bool {
        since + self.home.limits().gap_wait <= self.now.tick
    }

    /// Gives a verdict to those of a round's messages that have none, and counts and returns them.
    pub(super) fn settle(
        &mut self,
        header: &Header,
        numbers: Range<u64>,
        verdict: &Verdict,
    ) -> Vec<Range<u64>> {
        let settled = self.ledger.settle(&header.lane, numbers, verdict.clone(), header.into());
        self.observations.count_verdict(verdict, settled.iter().map(|it| it.end - it.start).sum());
        settled
    }
}
