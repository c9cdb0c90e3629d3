//! Under `signed` and `sealed`, a receipt is believed only if its receiver signed it.

use std::collections::BTreeMap;

use mirrornet_common::{
    LaneId, Network, Protection, Receipt, RelayIndex, Verdict,
    protection::{SigningIdentity, check_receipt},
};

use crate::lane::LaneState;

/// The most checked receipts kept, at under 1 KB each, so that each is checked once and not once
/// for each relay. Past it they are all dropped.
const MAX_CHECKED: usize = 1024;

/// The receipts whose signatures are known to be good, by lane and numbers.
#[derive(Debug, Default)]
pub(crate) struct CheckedReceipts(BTreeMap<(LaneId, u64, u64), (Receipt, Verdict)>);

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
        if let Some((_, verdict)) = self.0.get(&key).filter(|(same, _)| same == receipt) {
            return Some(verdict.clone());
        }
        let mut batches = touched.iter().filter_map(|&first| lane.batch(first));
        batches.any(|batch| batch.receipts.listens_to(relay)).then_some(())?;
        match check_receipt(identity?, network, receipt) {
            Ok(verdict) => {
                if self.0.len() == MAX_CHECKED {
                    self.0.clear();
                }
                self.0.insert(key, (receipt.clone(), verdict.clone()));
                Some(verdict)
            }
            Err(error) => {
                for &first in touched {
                    lane.batch_mut(first)?.receipts.doubt(relay, error);
                }
                None
            }
        }
    }
}
