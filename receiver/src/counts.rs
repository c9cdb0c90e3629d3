//! How much of each thing receivers have seen. Unlike notices, these miss nothing.

use std::collections::BTreeMap;

use mirrornet_common::{Name, Network};

/// Running totals, which become an agent's metrics.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Messages given to the application.
    pub delivered: u64,
    /// Those among them that their lanes had gone on without.
    pub late: u64,
    /// Messages that the application accepted.
    pub acknowledged: u64,
    /// Messages that the application or the receiver rejected.
    pub rejected: u64,
    /// Messages that expired undelivered.
    pub expired: u64,
    /// Messages in gaps.
    pub skipped: u64,
    /// Rounds that only a minority voted for, or whose sender is not in the topology.
    pub unconfirmed: u64,
    /// Rounds that a majority voted for, and their sender cannot be shown to have sent.
    pub forged: u64,
    /// Rounds that cannot be taken with this agent's topology and keys.
    pub unreadable: u64,
    /// Rounds on which each relay dissented. They go by name, so that a new key resets no counter.
    pub dissent: BTreeMap<Name, u64>,
}

impl Counts {
    /// Adds `more`, and forgets the relays that have left `network`.
    pub(crate) fn absorb(&mut self, more: Self, network: &Network) {
        self.delivered += more.delivered;
        self.late += more.late;
        self.acknowledged += more.acknowledged;
        self.rejected += more.rejected;
        self.expired += more.expired;
        self.skipped += more.skipped;
        self.unconfirmed += more.unconfirmed;
        self.forged += more.forged;
        self.unreadable += more.unreadable;
        for (relay, rounds) in more.dissent {
            *self.dissent.entry(relay).or_default() += rounds;
        }
        self.forget_departed(network);
    }

    pub(crate) fn forget_departed(&mut self, network: &Network) {
        let members = network.sets().members();
        self.dissent.retain(|name, _| members.iter().any(|relay| network.relays[relay] == *name));
    }
}
