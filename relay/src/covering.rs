//! Keeps a recipient's receipts in order, so that none covers another.

use std::{collections::BTreeMap, ops::Range};

use mirrornet_common::{Address, LaneKey, Name, Receipt};

/// A receipt's inbox, lane and first number.
pub(crate) type Start = (Option<Name>, LaneKey, u64);

pub(crate) fn start(to: &Address, lane: &LaneKey, number: u64) -> Start {
    (to.inbox.clone(), lane.clone(), number)
}

/// Removes and returns what a new receipt covers, or nothing at all if it is covered itself.
pub(crate) fn make_way<T>(
    kept: &mut BTreeMap<Start, T>,
    new: &Receipt,
    receipt_of: impl Fn(&T) -> &Receipt,
) -> Option<Vec<T>> {
    let at = |number| start(&new.to, &new.lane, number);
    let Range { start, end } = new.numbers;
    let before = kept.range(at(0)..=at(start)).next_back();
    if before.is_some_and(|(_, it)| end <= receipt_of(it).numbers.end) {
        return None;
    }
    Some(remove_from(kept, at(start)..at(end), |it| receipt_of(it).numbers.end <= end))
}

/// Removes and returns those among `starts` that it `picks`.
pub(crate) fn remove_from<T>(
    kept: &mut BTreeMap<Start, T>,
    starts: Range<Start>,
    picks: impl Fn(&T) -> bool,
) -> Vec<T> {
    let picked = kept.range(starts).filter(|(_, it)| picks(it));
    let picked: Vec<_> = picked.map(|(start, _)| start.clone()).collect();
    picked.iter().filter_map(|start| kept.remove(start)).collect()
}
