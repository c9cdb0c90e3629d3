//! Counts the receipts that relays pass on, message by message.
//!
//! Any t relays can invent a receipt, so a verdict stands only when a majority gives the same
//! one, reason and all. A relay's first word on a message is the one that counts.

use std::{collections::BTreeMap, ops::Range};

use mirrornet_common::{RelayIndex, RelaySet, RouteSets, Verdict, protection::ProtectionError};

use crate::renumbering::Renumbering;

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    messages: Vec<Backers>,
    /// Who has said what, other than "accepted", of which message.
    others: BTreeMap<(usize, Verdict), RelaySet>,
    /// For each relay, how many messages it has spoken of.
    heard: Vec<usize>,
    settled: usize,
    accepted: usize,
    /// The relays that passed on a receipt that failed its check, and why the first one did.
    doubt: Option<(RelaySet, ProtectionError)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Backers {
    heard: RelaySet,
    accepted: RelaySet,
    /// Two route sets could each bring a verdict. The first stands.
    settled: bool,
}

impl Receipts {
    /// Counts a receipt for `range` of a batch of `len` messages, and returns the runs of messages
    /// that it has brought to a majority. One that is not believed has no `verdict`, and counts
    /// only as its relay's word that it no longer needs those messages.
    pub(crate) fn count(
        &mut self,
        sets: RouteSets,
        relay: RelayIndex,
        len: usize,
        range: Range<usize>,
        verdict: Option<&Verdict>,
    ) -> Vec<Range<usize>> {
        self.messages.resize(len, Backers::default());
        self.heard.resize(self.heard.len().max(relay + 1), 0);
        let mut runs: Vec<Range<usize>> = Vec::new();
        for at in range {
            let message = &mut self.messages[at];
            if !message.heard.insert(relay) {
                continue;
            }
            self.heard[relay] += 1;
            let Some(verdict) = verdict else { continue };
            let backers = match verdict {
                Verdict::Accepted => &mut message.accepted,
                _ => self.others.entry((at, verdict.clone())).or_default(),
            };
            backers.insert(relay);
            if message.settled || !sets.is_met_by(*backers) {
                continue;
            }
            message.settled = true;
            self.settled += 1;
            self.accepted += usize::from(*verdict == Verdict::Accepted);
            match runs.last_mut() {
                Some(run) if run.end == at => run.end += 1,
                _ => runs.push(at..at + 1),
            }
        }
        runs
    }

    /// Passes to another network. What the relays that left have said is forgotten, but verdicts
    /// that stand go on standing.
    pub(crate) fn renumber(&mut self, renumbering: &Renumbering) {
        let counts = self.messages.iter_mut().flat_map(|it| [&mut it.heard, &mut it.accepted]);
        let doubted = self.doubt.iter_mut().map(|(relays, _)| relays);
        for relays in counts.chain(self.others.values_mut()).chain(doubted) {
            *relays = renumbering.apply(*relays);
        }
        self.doubt.take_if(|(relays, _)| relays.is_empty());
        let before = std::mem::take(&mut self.heard);
        for (old, new) in renumbering.staying().filter(|&(old, _)| old < before.len()) {
            self.heard.resize(self.heard.len().max(new + 1), 0);
            self.heard[new] = before[old];
        }
    }

    /// Whether `relay` has passed on a receipt for every message.
    pub(crate) fn is_complete_at(&self, relay: RelayIndex) -> bool {
        self.heard.get(relay).is_some_and(|&heard| heard == self.messages.len())
    }

    /// Whether a receipt from `relay` is worth checking.
    pub(crate) fn listens_to(&self, relay: RelayIndex) -> bool {
        !self.is_complete_at(relay) && self.doubt.is_none_or(|(relays, _)| !relays.contains(relay))
    }

    pub(crate) fn doubt(&mut self, relay: RelayIndex, error: ProtectionError) {
        self.doubt.get_or_insert((RelaySet::EMPTY, error)).0.insert(relay);
    }

    pub(crate) fn doubted(&self) -> Option<(RelaySet, ProtectionError)> {
        self.doubt
    }

    /// Lets the relays in doubt speak again, and returns them. What has stood stands.
    pub(crate) fn lift_doubt(&mut self) -> RelaySet {
        let relays = self.doubt.take().map_or(RelaySet::EMPTY, |(relays, _)| relays);
        for message in self.messages.iter_mut().filter(|_| !relays.is_empty()) {
            message.heard = message.heard - relays;
        }
        relays.iter().for_each(|relay| self.heard[relay] = 0);
        relays
    }

    pub(crate) fn all_settled(&self) -> bool {
        self.settled > 0 && self.settled == self.messages.len()
    }

    pub(crate) fn all_accepted(&self) -> bool {
        self.accepted > 0 && self.accepted == self.messages.len()
    }
}
