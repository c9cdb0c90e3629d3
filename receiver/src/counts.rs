//! How much of each thing receivers have seen. Unlike notices, these miss nothing.

use std::collections::BTreeMap;

use mirrornet_common::{Name, Network, Verdict};

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Messages given out, and those among them that their lanes had gone on without.
    pub delivered: u64,
    pub late: u64,
    /// Messages by their verdict.
    pub acknowledged: u64,
    pub rejected: u64,
    pub expired: u64,
    /// Messages in gaps.
    pub skipped: u64,
    /// Rounds, as in the notices of the same names.
    pub unconfirmed: u64,
    pub forged: u64,
    pub unreadable: u64,
    pub dissent: BTreeMap<Name, u64>,
}

impl Counts {
    pub(crate) fn note_verdict(&mut self, verdict: &Verdict, messages: u64) {
        *match verdict {
            Verdict::Accepted => &mut self.acknowledged,
            Verdict::Rejected(_) => &mut self.rejected,
            Verdict::Expired => &mut self.expired,
        } += messages;
    }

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
