//! All that a receiver reports of what it has seen: notices, counts, and the record of dissent.

use std::{collections::BTreeMap, mem};

use mirrornet_common::{
    Digest, MessageId, Name, Network, Now, RelayIndex, RelaySet, Verdict,
    protection::ProtectionError,
};

use crate::{
    dissent::DissentRecord,
    notice::{Notice, Notices, is_power_of_ten},
};

#[derive(Debug)]
pub(crate) struct Observations {
    pub notices: Notices,
    pub counts: Counts,
    pub dissent: DissentRecord,
    /// The unconfirmed rounds that no notice has told of yet, and who voted for them.
    unconfirmed_rounds: u64,
    unconfirmed_by: RelaySet,
}

impl Observations {
    pub(crate) fn new(network: &Network) -> Self {
        Self {
            notices: Notices::default(),
            counts: Counts::default(),
            dissent: DissentRecord::new(network.id),
            unconfirmed_rounds: 0,
            unconfirmed_by: RelaySet::EMPTY,
        }
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    pub(crate) fn count_delivery(&mut self, is_late: bool) {
        self.counts.delivered += 1;
        self.counts.late += u64::from(is_late);
    }

    pub(crate) fn count_verdict(&mut self, verdict: &Verdict, messages: u64) {
        match verdict {
            Verdict::Accepted => self.counts.acknowledged += messages,
            Verdict::Rejected(_) => self.counts.rejected += messages,
            Verdict::Expired => self.counts.expired += messages,
        }
    }

    pub(crate) fn count_flaw(&mut self, flaw: ProtectionError) {
        if flaw.is_forgery() {
            self.counts.forged += 1;
        } else {
            self.counts.unreadable += 1;
        }
    }

    /// A lane has gone on without `count` messages that may still come.
    pub(crate) fn note_gap(&mut self, first: MessageId, count: u64) {
        self.counts.skipped += count;
        self.notify(Notice::Gap { first, count });
    }

    /// `count` messages have expired, and get no verdict for it.
    pub(crate) fn note_expired(&mut self, first: MessageId, count: u64) {
        self.counts.expired += count;
        self.notify(Notice::Expired { first, count });
    }

    /// The one place where dissent is recorded: a relay `voted` for another digest than was
    /// `accepted`, on the round that starts at `first`.
    pub(crate) fn note_dissent(
        &mut self,
        now: Now,
        network: &Network,
        relay: RelayIndex,
        first: &MessageId,
        voted: Digest,
        accepted: Digest,
    ) {
        if let Some(rounds) = self.count_dissent(now, network, relay, first) {
            let relay = network.relays[relay].clone();
            self.notify(Notice::Dissent { relay, first: first.clone(), voted, accepted, rounds });
        }
    }

    /// A false share counts as dissent.
    pub(crate) fn note_false_share(
        &mut self,
        now: Now,
        network: &Network,
        relay: RelayIndex,
        first: &MessageId,
    ) {
        if let Some(rounds) = self.count_dissent(now, network, relay, first) {
            let relay = network.relays[relay].clone();
            self.notify(Notice::FalseShare { relay, first: first.clone(), rounds });
        }
    }

    /// Returns on how many of the sender's rounds the relay has now dissented, if that is due a notice.
    fn count_dissent(
        &mut self,
        now: Now,
        network: &Network,
        relay: RelayIndex,
        first: &MessageId,
    ) -> Option<u64> {
        let rounds = self.dissent.note(network, now.wall, relay, &first.lane.sender);
        *self.counts.dissent.entry(network.relays[relay].clone()).or_default() += 1;
        is_power_of_ten(rounds).then_some(rounds)
    }

    pub(crate) fn note_unconfirmed(&mut self, rounds: u64, voted_by: RelaySet) {
        if rounds > 0 {
            self.counts.unconfirmed += rounds;
            self.unconfirmed_rounds += rounds;
            self.unconfirmed_by = self.unconfirmed_by | voted_by;
        }
    }

    pub(crate) fn has_unconfirmed(&self) -> bool {
        self.unconfirmed_rounds > 0
    }

    /// Gives one notice for all the unconfirmed rounds since the last.
    pub(crate) fn report_unconfirmed(&mut self, network: &Network) {
        if self.has_unconfirmed() {
            let rounds = mem::take(&mut self.unconfirmed_rounds);
            let relays = network.names(mem::take(&mut self.unconfirmed_by));
            self.notify(Notice::Unconfirmed { rounds, relays });
        }
    }

    /// Forgets the relays of the `old` network that are `gone` from the `new` one.
    pub(crate) fn forget_relays(&mut self, gone: RelaySet, old: &Network, new: &Network) {
        gone.iter().for_each(|relay| self.dissent.note_departure(&old.relay_keys[relay]));
        self.counts.forget_departed(new);
        self.unconfirmed_by = self.unconfirmed_by - gone;
        if self.unconfirmed_by.is_empty() {
            self.unconfirmed_rounds = 0;
        }
    }
}

/// Running totals, which become an agent's metrics. Unlike notices, they miss nothing.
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
    /// Messages that were settled undelivered, because another had their idempotency key.
    pub repeated: u64,
    /// Messages in gaps.
    pub skipped: u64,
    /// Rounds that only a minority voted for, or whose sender is not in the topology.
    pub unconfirmed: u64,
    /// Rounds that a majority voted for, and their sender cannot be shown to have sent.
    pub forged: u64,
    /// Rounds that cannot be taken with this agent's topology and keys, or for want of shares.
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
        self.repeated += more.repeated;
        self.skipped += more.skipped;
        self.unconfirmed += more.unconfirmed;
        self.forged += more.forged;
        self.unreadable += more.unreadable;
        for (relay, rounds) in more.dissent {
            *self.dissent.entry(relay).or_default() += rounds;
        }
        self.forget_departed(network);
    }

    fn forget_departed(&mut self, network: &Network) {
        let members = network.sets().members();
        self.dissent.retain(|name, _| members.iter().any(|relay| network.relays[relay] == *name));
    }
}
