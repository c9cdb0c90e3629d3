//! The ledger's records on disk, for a sender that has more of them than fit in memory.

use std::fmt::Debug;

use mirrornet_common::LaneKey;

use super::record::LaneRecord;

/// The most runs kept in memory for one sender, at about 300 bytes each. A one-shot send, a
/// request and a reply each leave one.
pub(crate) const RUNS_IN_MEMORY: usize = 250_000;

/// Reads back what the receiver's commits have written. If a read fails, its driver must take no
/// further message or commit from the receiver.
pub trait Archive: Debug + Send {
    /// The record of one lane, if there is one.
    fn lane(&self, lane: &LaneKey) -> Option<LaneRecord>;
    /// The next few records in any fixed order, from the start or `after` a lane. The end is an
    /// empty list.
    fn lanes(&self, after: Option<&LaneKey>) -> Vec<(LaneKey, LaneRecord)>;
}
