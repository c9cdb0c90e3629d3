//! The record of which relays have contradicted a majority.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::{Digest, Name, Network, RelayIndex, RelaySet, RoundId};

/// How many finished rounds are remembered, at about 300 bytes each, to judge votes that come late.
const HISTORY: usize = 32_768;

/// A relay whose votes have differed from the majority's since the inbox was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dissent {
    /// Its name in the topology.
    pub relay: Name,
    /// On how many rounds.
    pub rounds: u64,
    /// Whose rounds they were.
    pub senders: Vec<Name>,
}

impl Dissent {
    /// Whether it dissented on more than one sender's rounds. Until then the sender may be at
    /// fault instead: one that gives relays different rounds makes an honest relay dissent.
    pub fn is_corroborated(&self) -> bool {
        self.senders.len() > 1
    }
}

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    counts: BTreeMap<RelayIndex, BTreeMap<Name, u64>>,
    /// Finished rounds: the decided digest, and who has already dissented.
    finished: BTreeMap<RoundId, (Digest, RelaySet)>,
    oldest_first: VecDeque<RoundId>,
}

impl Evidence {
    /// Counts a dissent, and returns how many this relay now has on this sender's rounds.
    pub fn record(&mut self, relay: RelayIndex, sender: &Name) -> u64 {
        let count = self.counts.entry(relay).or_default().entry(sender.clone()).or_default();
        *count += 1;
        *count
    }

    pub fn remember(&mut self, id: RoundId, digest: Digest, dissented: RelaySet) {
        if self.finished.insert(id.clone(), (digest, dissented)).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > HISTORY {
            self.oldest_first.pop_front().map(|oldest| self.finished.remove(&oldest));
        }
    }

    pub fn finished(&mut self, id: &RoundId) -> Option<&mut (Digest, RelaySet)> {
        self.finished.get_mut(id)
    }

    pub fn forget_relays(&mut self, gone: RelaySet) {
        self.counts.retain(|&relay, _| !gone.contains(relay));
        self.finished.values_mut().for_each(|(_, dissented)| *dissented = *dissented - gone);
    }

    pub fn forget_rounds(&mut self, unwanted: impl Fn(&RoundId) -> bool) {
        self.finished.retain(|id, _| !unwanted(id));
        self.oldest_first.retain(|id| !unwanted(id));
    }

    pub fn summary(&self, network: &Network) -> Vec<Dissent> {
        let summary = self.counts.iter().map(|(&relay, senders)| Dissent {
            relay: network.relays[relay].clone(),
            rounds: senders.values().sum(),
            senders: senders.keys().cloned().collect(),
        });
        summary.collect()
    }
}
