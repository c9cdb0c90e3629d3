//! Finds the relays that lack mail which the rest of their set holds: those that were emptied,
//! restored from a copy or replaced, or that were away when it was sent. Such a relay passes every
//! canary, and has already failed for that mail.
//!
//! Mail counts as waiting if a majority of the set may hold it, where a relay that does not say may
//! hold anything. While no more than t relays are faulty, the others are such a majority. So a liar
//! can neither hide what another relay lacks nor invent mail for the others to lack.
//!
//! Receipts and writes reach the relays at different times, so the relays are asked twice. A relay
//! lacks mail only if it had less both times than the majority had both times.

use mirrornet_common::frame::backlog::Histogram;

use crate::{plan::CheckPlan, probe::Observation};

/// Whether each of the plan's relays lacks mail, by two observations of each.
pub(crate) fn lacking(
    plan: &CheckPlan,
    earlier: &[Observation],
    later: &[Observation],
) -> Vec<bool> {
    let mut lacks = vec![false; plan.relays.len()];
    for set in plan.sets.iter().filter(|set| !set.is_previous) {
        let members =
            (0..lacks.len()).filter(|&at| set.relays.contains(&plan.relays[at].route.name));
        let answers: Vec<_> = members
            .filter_map(|at| Some((at, earlier[at].histogram()?, later[at].histogram()?)))
            .collect();
        let unknown = set.quorum.k() - answers.len();
        let Some(rank) = set.quorum.majority().checked_sub(unknown + 1) else { continue };
        for period in 0..Histogram::LEN {
            let mut held: Vec<_> =
                answers.iter().map(|(_, a, b)| a.counts[period].min(b.counts[period])).collect();
            held.sort_unstable_by(|a, b| b.cmp(a));
            for (at, a, b) in &answers {
                lacks[*at] |= a.counts[period].max(b.counts[period]) < held[rank];
            }
        }
    }
    lacks
}
