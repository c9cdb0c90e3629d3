//! Under `signed` and `sealed`, a receipt is believed only if its receiver signed it. A purge
//! needs its signature under every protection.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{
    LaneId, Network, Protection, Receipt, RelayIndex, Verdict,
    protection::{ProtectionError, Purge, SigningIdentity, check_receipt},
};

use crate::lane::LaneState;

/// The most checked receipts kept, at under 1 KB each, so that each is checked once and not once
/// for each relay. Past it they are all dropped.
const MAX_CHECKED: usize = 1024;

/// What is known to have a good signature.
#[derive(Debug, Default)]
pub(crate) struct CheckedReceipts {
    /// By lane and numbers.
    receipts: BTreeMap<(LaneId, u64, u64), (Receipt, Verdict)>,
    last_purge: Option<Arc<Purge>>,
}

impl CheckedReceipts {
    /// What a receipt says of the batches that it has `touched`, if it can be believed. A relay whose
    /// receipt fails is not listened to again on those batches, which bounds what it can cost.
    pub(crate) fn believe(
        &mut self,
        network: &Network,
        identity: Option<&SigningIdentity>,
        relay: RelayIndex,
        receipt: &Receipt,
        lane: &mut LaneState,
        touched: &[u64],
    ) -> Option<Verdict> {
        if network.protection == Protection::Quorum {
            return Some(receipt.verdict.clone());
        }
        let key = (receipt.lane.id, receipt.numbers.start, receipt.numbers.end);
        if let Some((_, verdict)) = self.receipts.get(&key).filter(|(same, _)| same == receipt) {
            return Some(verdict.clone());
        }
        is_listened_to(relay, lane, touched).then_some(())?;
        match check_receipt(identity?, network, receipt) {
            Ok(verdict) => {
                if self.receipts.len() == MAX_CHECKED {
                    self.receipts.clear();
                }
                self.receipts.insert(key, (receipt.clone(), verdict.clone()));
                Some(verdict)
            }
            Err(error) => {
                doubt(relay, error, lane, touched);
                None
            }
        }
    }

    /// Whether a purge can be believed, by the same rules.
    pub(crate) fn believe_purge(
        &mut self,
        network: &Network,
        relay: RelayIndex,
        purge: &Arc<Purge>,
        lane: &mut LaneState,
        touched: &[u64],
    ) -> Option<()> {
        is_listened_to(relay, lane, touched).then_some(())?;
        if self.last_purge.as_ref() != Some(purge) {
            let checked = purge.check(network);
            // Honest relays still pass on the purges of an agent that has since lost the right.
            if checked == Err(ProtectionError::BadSignature) {
                doubt(relay, ProtectionError::BadSignature, lane, touched);
            }
            checked.ok()?;
            self.last_purge = Some(purge.clone());
        }
        Some(())
    }
}

fn is_listened_to(relay: RelayIndex, lane: &LaneState, touched: &[u64]) -> bool {
    let mut batches = touched.iter().filter_map(|&first| lane.batch(first));
    batches.any(|batch| batch.receipts.listens_to(relay))
}

fn doubt(relay: RelayIndex, error: ProtectionError, lane: &mut LaneState, touched: &[u64]) {
    for &first in touched {
        if let Some(batch) = lane.batch_mut(first) {
            batch.receipts.doubt(relay, error);
        }
    }
}
