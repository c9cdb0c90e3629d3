//! Under `signed` and `sealed`, a receipt is believed only if its receiver signed it.

use std::collections::BTreeMap;

use mirrornet_common::{
    Keyring, LaneId, Protection, Receipt, RelayIndex, Verdict,
    protection::{SigningIdentity, check_receipt},
};

use crate::{Sender, batch::BatchId, receipts::Receipts};

/// The most checked receipts kept, at under 1 KB each, so that each is checked once and not once
/// for each relay. Past it they are all dropped.
const MAX_CHECKED: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Checked(BTreeMap<(LaneId, u64, u64), (Receipt, Verdict)>);

impl Sender {
    /// Gives the sender its own keys, which `signed` and `sealed` need, and a secret random `seed`.
    /// Call it again whenever they have changed.
    pub fn set_keys(&mut self, keys: &Keyring, seed: [u8; 32]) {
        self.identity = Some(SigningIdentity::new(keys, seed));
        self.recheck();
    }

    /// Receipts that failed their check may pass with other keys. Sending their rounds again
    /// brings them back.
    pub(crate) fn recheck(&mut self) {
        self.checked.0.clear();
        for batch in self.lanes.values_mut().flat_map(|lane| lane.batches.values_mut()) {
            let relays = batch.receipts.lift_doubt();
            for round in &mut batch.rounds {
                round.sent = round.sent - (relays - round.awaiting);
            }
            relays.iter().for_each(|relay| self.links[relay].cursor = 0);
            self.woken = self.woken | relays;
        }
    }

    /// What a receipt says of the batches that it touches, if it can be believed. A relay whose
    /// receipt fails is not listened to again on those batches, which bounds what it can cost.
    pub(crate) fn believe(
        &mut self,
        relay: RelayIndex,
        receipt: &Receipt,
        touched: &[u64],
    ) -> Option<Verdict> {
        if self.network.protection == Protection::Quorum {
            return Some(receipt.verdict.clone());
        }
        let key = (receipt.lane.id, receipt.numbers.start, receipt.numbers.end);
        if let Some((_, verdict)) = self.checked.0.get(&key).filter(|(same, _)| same == receipt) {
            return Some(verdict.clone());
        }
        let lane = self.lanes.get_mut(&receipt.lane.id)?;
        let listens = |first| lane.batches.get(first).is_some_and(|b| b.receipts.listens_to(relay));
        touched.iter().any(listens).then_some(())?;
        match check_receipt(self.identity.as_ref()?, &self.network, receipt) {
            Ok(verdict) => {
                if self.checked.0.len() == MAX_CHECKED {
                    self.checked.0.clear();
                }
                self.checked.0.insert(key, (receipt.clone(), verdict.clone()));
                Some(verdict)
            }
            Err(flaw) => {
                for first in touched {
                    lane.batches.entry(*first).and_modify(|b| b.receipts.doubt(relay, flaw));
                }
                None
            }
        }
    }

    /// What may lie behind a batch's lack of an acknowledgement, besides an absent receiver.
    pub(crate) fn explain_silence(&self, (id, first): BatchId) -> Option<String> {
        let lane = self.lanes.get(&id)?;
        let mode = self.network.protection;
        let Receipts { doubt, .. } = &lane.batches.get(&first)?.receipts;
        let agent = &lane.to.agent;
        match *doubt {
            Some((relays, flaw)) => {
                let relays = self.network.names(relays);
                let relays: Vec<_> = relays.iter().map(|relay| relay.as_str()).collect();
                let relays = relays.join(", ");
                Some(format!(
                    "{relays} passed on a receipt from {agent} that was not believed: {flaw}"
                ))
            }
            None => (mode != Protection::Quorum).then(|| {
                format!(
                    "if {agent} is running, see its log: its topology must say \
                     `protection = \"{mode}\"` too, and list the same keys"
                )
            }),
        }
    }
}
