//! Holds each round that wins a vote to the topology's protection.
//!
//! A round that fails leaves no trace but a notice: no verdict, no receipt and no place in the
//! order. Its id stays open for the true round, and the relays keep it, so that it comes again
//! if what was wrong was this agent's topology or keys.

use std::collections::BTreeMap;

use mirrornet_common::{
    Digest, Header, Keyring, Name, Now, RelayIndex, RelaySet, Tick,
    protection::{Opener, ProtectionError, RoundChecker, SigningIdentity},
};

use crate::{Notice, Receiver};

/// The most failed rounds remembered, at about 100 bytes each, to tell who else votes for them.
/// Past it they are all forgotten.
const MAX_FAILED: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Vetting {
    openers: RoundChecker,
    /// Each failed round, with all who have voted for it.
    failed: BTreeMap<Digest, (ProtectionError, RelaySet)>,
    series: BTreeMap<(Name, ProtectionError), Series>,
}

/// The rounds in one sender's name that have had one flaw.
#[derive(Debug, Default)]
struct Series {
    rounds: u64,
    named: RelaySet,
    reported_at: Tick,
}

impl Receiver {
    /// Gives the receiver its own keys, which `signed` and `sealed` need, and a secret random
    /// `seed`. Call it again whenever they or the network's keys have changed: rounds that failed
    /// are then asked for again.
    pub fn set_keys(&mut self, keys: &Keyring, seed: [u8; 32]) {
        self.identity = Some(SigningIdentity::new(keys, seed));
        self.receipts.forget_signed();
        if !std::mem::take(&mut self.vetting).failed.is_empty() {
            self.feeds.up.iter().for_each(|relay| self.subscribe(relay));
        }
    }

    /// Checks a round that `voters` have made a majority for, and returns what decrypts it if it
    /// is sealed. `None` means that it failed, and has been reported.
    pub(crate) fn vet(
        &mut self,
        now: Now,
        header: &Header,
        body_hash: Digest,
        voters: RelaySet,
    ) -> Option<Option<Opener>> {
        let own = self.identity.as_ref();
        let flaw = match self.vetting.openers.check(&self.network, own, header, body_hash) {
            Ok(opener) => return Some(opener),
            Err(flaw) => flaw,
        };
        if self.vetting.failed.len() == MAX_FAILED {
            self.vetting.failed.clear();
        }
        self.vetting.failed.insert(header.digest(body_hash), (flaw, voters));
        *if flaw.is_forgery() { &mut self.counts.forged } else { &mut self.counts.unreadable } += 1;
        self.report_flaw(now, header, flaw, voters, true);
        None
    }

    /// Whether a vote is for a round that has failed already. Its relay is named with the others.
    pub(crate) fn has_failed(
        &mut self,
        now: Now,
        relay: RelayIndex,
        header: &Header,
        digest: Digest,
    ) -> bool {
        let Some((flaw, voters)) = self.vetting.failed.get_mut(&digest) else { return false };
        voters.insert(relay);
        let flaw = *flaw;
        let voters = *voters;
        self.report_flaw(now, header, flaw, voters, false);
        true
    }

    fn report_flaw(
        &mut self,
        now: Now,
        header: &Header,
        flaw: ProtectionError,
        voters: RelaySet,
        new: bool,
    ) {
        let series = self.vetting.series.entry((header.lane.sender.clone(), flaw)).or_default();
        series.rounds += u64::from(new);
        let rounds = series.rounds;
        let due = rounds == 10u64.pow(rounds.ilog10())
            || series.reported_at + self.network.limits.gap_wait <= now.tick;
        let unnamed = flaw.is_forgery() && !(voters - series.named).is_empty();
        if !(new && due || unnamed) {
            return;
        }
        (series.named, series.reported_at) = (series.named | voters, now.tick);
        let first = header.round().first;
        let reason = flaw.to_string();
        self.notices.push(if flaw.is_forgery() {
            Notice::Forged { first, relays: self.network.names(voters), reason, rounds }
        } else {
            Notice::Unreadable { first, reason, rounds }
        });
    }
}
