//! Chooses which relays of the pool should vote.

use std::{cmp::Reverse, fmt};

use mirrornet_common::{MAX_RELAYS, Name, Quorum, RelayIndex, RelaySet};
use serde::Serialize;

use crate::{
    check::CheckReport,
    cover::Cover,
    entries::Tolerate,
    error::TopologyError,
    topology::Topology,
    wording::{count, list},
};

/// How many times the search may examine a group before it settles for the best choice so far.
/// Counting work and not time gives every machine the same plan.
const MAX_STEPS: u64 = 20_000_000;

/// A choice of voting relays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Whether no choice is better. If so, an unsafe plan proves that no safe choice exists.
    pub exact: bool,
    /// The relays that should vote, in the file's order.
    pub voting: Vec<String>,
    /// The rest of the pool.
    pub standby: Vec<String>,
    /// The chosen relays that the file has on standby.
    pub promote: Vec<String>,
    /// The relays that vote in the file and were not chosen.
    pub demote: Vec<String>,
    /// The chosen relays that are spares, and so have to be listed in the set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub enlist: Vec<String>,
    /// The check of the choice.
    #[serde(flatten)]
    pub report: CheckReport,
}

impl Plan {
    /// Picks relays that are not retired for the set with this name, or for the only set. It picks
    /// `k`, or as many as vote in the file.
    ///
    /// A safe choice beats an unsafe one; then the more groups it takes to break, the better; then
    /// the smaller worst case. The file's own choice stays unless another is better.
    pub fn new(
        topology: &Topology,
        set: Option<&Name>,
        k: Option<usize>,
    ) -> Result<Self, TopologyError> {
        Self::within(MAX_STEPS, topology, set, k)
    }

    fn within(
        budget: u64,
        topology: &Topology,
        set: Option<&Name>,
        k: Option<usize>,
    ) -> Result<Self, TopologyError> {
        let set = topology.set(set)?;
        let k = k.unwrap_or(set.quorum.k());
        let pool: RelaySet = (0..set.relays.len()).filter(|&r| !set.relays[r].retired).collect();
        let most = pool.len().min(MAX_RELAYS);
        let Some(shape) = Quorum::of(k).filter(|_| k <= most) else {
            let problem = format!("cannot plan for {k} relays: ask for an odd number up to {most}");
            return Err(topology.error(problem));
        };
        let current = set.quorum.members();
        let mut search = Search {
            groups: set.group_members().into_iter().filter(|group| group.len() > 1).collect(),
            pool: current.iter().chain((pool - current).iter()).collect(),
            shape,
            tolerate: set.tolerate,
            budget,
        };
        let mut best = search.good_guess();
        if current.len() == k {
            let own = search.rate(current);
            best = if own.score >= best.score { own } else { best };
        }
        let exact = search.improve(RelaySet::EMPTY, pool, &mut best);
        let chosen = best.relays;
        let spares = chosen.iter().filter(|&relay| set.relays[relay].set != set.name);
        let report =
            CheckReport::of_choice(set, Quorum::new(chosen).expect("k relays were chosen"));
        Ok(Self {
            enlist: set.names(spares.collect()),
            exact,
            voting: set.names(chosen),
            standby: set.names(pool - chosen),
            promote: set.names(chosen - current),
            demote: set.names(current - chosen),
            report: CheckReport { warnings: topology.warnings().to_vec(), ..report },
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choice = count(self.voting.len(), "relay");
        let pool = self.voting.len() + self.standby.len();
        let lead = match (self.report.safe, self.exact) {
            (true, true) => format!("The best choice of {choice} from {pool}"),
            (true, false) => format!("The best choice found of {choice} from {pool}"),
            (false, true) => format!("No safe choice of {choice} from {pool} exists. The best"),
            (false, false) => format!("No safe choice of {choice} from {pool} was found. The best"),
        };
        writeln!(f, "{lead}: {}", list(&self.voting))?;
        if !self.exact {
            writeln!(f, "  the search reached its limit, so a better choice may exist")?;
        }
        if !self.promote.is_empty() {
            writeln!(f, "  remove `standby` from {}", list(&self.promote))?;
        }
        if !self.enlist.is_empty() {
            writeln!(f, "  add {} to the set's `relays`", list(&self.enlist))?;
        }
        if !self.demote.is_empty() {
            writeln!(f, "  set `standby = true` on {}", list(&self.demote))?;
        }
        if self.promote.is_empty() && self.demote.is_empty() {
            writeln!(f, "  these are the relays that vote already")?;
        }
        self.report.fmt(f)
    }
}

/// Greater is better, field by field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    safe: bool,
    groups_to_break: usize,
    worst_case: Reverse<usize>,
}

#[derive(Clone, Copy)]
struct Choice {
    relays: RelaySet,
    score: Score,
}

struct Search {
    groups: Vec<RelaySet>,
    /// The relays that vote in the file come first, so that ties change little.
    pool: Vec<RelayIndex>,
    /// Any quorum of the size wanted.
    shape: Quorum,
    tolerate: Tolerate,
    /// The steps left.
    budget: u64,
}

impl Search {
    /// Spreads the relays over the groups, then swaps one at a time while that helps. It leaves
    /// half of the budget for the exact search.
    fn good_guess(&mut self) -> Choice {
        let mut relays = RelaySet::EMPTY;
        for _ in 0..self.shape.k() {
            let larger = self.outside(relays).map(|relay| relays | RelaySet::only(relay));
            relays = larger.min_by_key(|&set| self.crowding(set)).expect("the pool has k relays");
        }
        let reserve = self.budget / 2;
        let mut best = self.rate(relays);
        while let Some(better) = self.better_swap(best, reserve) {
            best = better;
        }
        best
    }

    fn better_swap(&mut self, from: Choice, reserve: u64) -> Option<Choice> {
        let to_beat = (from.score, Reverse(self.crowding(from.relays)));
        for joins in self.outside(from.relays).collect::<Vec<_>>() {
            for leaves in from.relays.iter() {
                if self.budget <= reserve {
                    return None;
                }
                let swap =
                    self.rate((from.relays - RelaySet::only(leaves)) | RelaySet::only(joins));
                if (swap.score, Reverse(self.crowding(swap.relays))) > to_beat {
                    return Some(swap);
                }
            }
        }
        None
    }

    /// Tries every way to complete `chosen` from `open` that could beat `best`. False if the budget
    /// ran out first.
    fn improve(&mut self, chosen: RelaySet, mut open: RelaySet, best: &mut Choice) -> bool {
        if self.budget == 0 {
            return false;
        }
        let bound = self.rate(chosen);
        if chosen.len() == self.shape.k() && bound.score > best.score {
            *best = bound;
        }
        while bound.score > best.score && (chosen | open).len() >= self.shape.k() {
            let Some(&relay) = self.pool.iter().find(|&&relay| open.contains(relay)) else { break };
            open.remove(relay);
            if !self.improve(chosen | RelaySet::only(relay), open, best) {
                return false;
            }
            // A relay in exactly the same groups would only repeat what was just tried.
            open = open.iter().filter(|&other| !self.are_alike(relay, other)).collect();
        }
        true
    }

    /// Scores `relays` as if relays that share nothing filled any places left, which no real
    /// completion can beat.
    fn rate(&mut self, relays: RelaySet) -> Choice {
        let mut cover = Cover::new(relays, &self.groups);
        let worst_case = cover.most_with(self.shape.k() - relays.len(), self.tolerate.groups);
        let within = self.shape.majority().min(relays.len());
        let score = Score {
            safe: worst_case + self.tolerate.crashes <= self.shape.t(),
            groups_to_break: cover.fewest(within).len() + self.shape.majority() - within,
            worst_case: Reverse(worst_case),
        };
        self.budget = self.budget.saturating_sub(cover.steps);
        Choice { relays, score }
    }

    /// Grows as `relays` gather in the same groups, which tells apart choices of equal score.
    fn crowding(&self, relays: RelaySet) -> usize {
        self.groups.iter().map(|&group| (group & relays).len().pow(3)).sum()
    }

    fn outside(&self, relays: RelaySet) -> impl Iterator<Item = RelayIndex> {
        self.pool.iter().copied().filter(move |&relay| !relays.contains(relay))
    }

    fn are_alike(&self, a: RelayIndex, b: RelayIndex) -> bool {
        self.groups.iter().all(|group| group.contains(a) == group.contains(b))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_runs_out_does_not_claim_that_nothing_is_safe() {
        let text = r#"
            relay = [{ name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }, { name = "e" }]
            group = [{ name = "x", relays = ["a", "b", "c"] }, { name = "y", relays = ["d", "e"] }]
        "#;
        let topology = Topology::parse(text, "test").unwrap();
        let hasty = Plan::within(1, &topology, None, Some(3)).unwrap();
        assert!(!hasty.exact);
        assert_eq!(hasty.voting.len(), 3);
        assert!(hasty.to_string().contains("a better choice may exist"));
        let thorough = Plan::new(&topology, None, Some(3)).unwrap();
        assert!(thorough.to_string().starts_with("No safe choice of 3 relays from 5 exists"));
    }
}
