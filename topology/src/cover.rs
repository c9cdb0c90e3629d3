//! How many relays a few groups can cover. This is the maximum coverage problem, solved exactly by
//! branch and bound.
//!
//! The search takes one relay and asks which group covers it, or whether none does. What is left
//! to decide depends only on the relays still open and the picks still to make, so a dead end is
//! remembered under those two and never explored twice.

use std::{cmp::Reverse, collections::HashMap};

use mirrornet_common::{MAX_RELAYS, RelayIndex, RelaySet};

/// The most dead ends remembered, at some 50 bytes each. Past it the search is slower, and as exact.
const MAX_DEAD_ENDS: usize = 1 << 20;

/// Answers questions about one set of relays, each of which is also a group of its own.
pub(crate) struct Cover {
    relays: RelaySet,
    /// The groups that no other contains, largest first.
    groups: Vec<RelaySet>,
    /// For open relays and a number of picks, the least need found to be out of reach.
    dead_ends: HashMap<(RelaySet, usize), usize>,
    /// The groups examined so far: a measure of work that is the same on every machine.
    pub(crate) steps: u64,
}

impl Cover {
    /// `relays` are at most [`MAX_RELAYS`]. Members of `groups` outside them are ignored.
    pub(crate) fn new(relays: RelaySet, groups: &[RelaySet]) -> Self {
        let all =
            groups.iter().map(|&group| group & relays).chain(relays.iter().map(RelaySet::only));
        let steps = (groups.len() + relays.len()) as u64;
        Self { relays, groups: undominated(all.collect()), dead_ends: HashMap::new(), steps }
    }

    /// At most `picks` groups that cover `need` relays or more, if there are any.
    pub(crate) fn find(&mut self, picks: usize, need: usize) -> Option<Vec<RelaySet>> {
        self.search(self.relays, picks, need)
    }

    /// The most relays that `picks` groups cover.
    pub(crate) fn most(&mut self, picks: usize) -> usize {
        let mut covered = 0;
        while let Some(better) = self.find(picks, covered + 1) {
            covered = union(&better).len();
        }
        covered
    }

    /// The fewest groups that cover `need` relays, which must not be more than there are.
    pub(crate) fn fewest(&mut self, need: usize) -> Vec<RelaySet> {
        (0..=need).find_map(|picks| self.find(picks, need)).expect("each relay is a group")
    }

    /// What [`most`](Self::most) would be with `extra` more relays that share nothing.
    pub(crate) fn most_with(&mut self, extra: usize, picks: usize) -> usize {
        let covered = self.most(picks);
        if covered < self.relays.len() {
            return covered;
        }
        covered + extra.min(picks - self.fewest(covered).len())
    }

    fn search(&mut self, open: RelaySet, picks: usize, need: usize) -> Option<Vec<RelaySet>> {
        if need == 0 {
            return Some(Vec::new());
        }
        let is_dead_end = self.dead_ends.get(&(open, picks)).is_some_and(|&least| need >= least);
        if picks == 0 || open.len() < need || is_dead_end {
            return None;
        }
        self.steps += self.groups.len() as u64;
        if picks == 1 {
            let enough = self.groups.iter().find(|&&group| (group & open).len() >= need);
            return enough.map(|&group| vec![group]);
        }
        if self.largest_gains(open, picks) < need {
            return None;
        }
        let found = self.branch(open, picks, need);
        if found.is_none() && self.dead_ends.len() < MAX_DEAD_ENDS {
            self.dead_ends.insert((open, picks), need);
        }
        found
    }

    fn branch(&mut self, open: RelaySet, picks: usize, need: usize) -> Option<Vec<RelaySet>> {
        let busiest = self.busiest_first(open);
        if picks > 2 && self.is_out_of_reach(open, &busiest, picks, need) {
            return None;
        }
        let relay = busiest[0];
        let holders = self.groups.iter().filter(|group| group.contains(relay));
        for gain in undominated(holders.map(|&group| group & open).collect()) {
            let rest = self.search(open - gain, picks - 1, need.saturating_sub(gain.len()));
            if let Some(mut chosen) = rest {
                chosen.extend(self.groups.iter().find(|&&group| group & open == gain));
                return Some(chosen);
            }
        }
        self.search(open - RelaySet::only(relay), picks, need)
    }

    /// An upper bound on what `picks` groups cover of `open`: it assumes that they do not overlap.
    fn largest_gains(&self, open: RelaySet, mut picks: usize) -> usize {
        let mut groups_gaining = [0; MAX_RELAYS + 1];
        for &group in &self.groups {
            groups_gaining[(group & open).len()] += 1;
        }
        let mut total = 0;
        for (gain, &groups) in groups_gaining.iter().enumerate().rev() {
            let taken = picks.min(groups);
            total += gain * taken;
            picks -= taken;
        }
        total
    }

    /// A tighter bound where many groups overlap in a few relays: grant the busiest relays for
    /// free, so that each counts once, and bound the gain on the others.
    fn is_out_of_reach(
        &mut self,
        mut open: RelaySet,
        busiest: &[RelayIndex],
        picks: usize,
        need: usize,
    ) -> bool {
        busiest.iter().zip(1..need).any(|(&relay, granted)| {
            open.remove(relay);
            self.steps += self.groups.len() as u64;
            granted + self.largest_gains(open, picks) < need
        })
    }

    /// The open relays, ordered by how many others they share groups with, repeats included.
    fn busiest_first(&self, open: RelaySet) -> Vec<RelayIndex> {
        let mut ties = [0; u64::BITS as usize];
        for &group in &self.groups {
            let gain = group & open;
            gain.iter().for_each(|relay| ties[relay] += gain.len() - 1);
        }
        let mut relays: Vec<RelayIndex> = open.iter().collect();
        relays.sort_by_key(|&relay| Reverse(ties[relay]));
        relays
    }
}

pub(crate) fn union(groups: &[RelaySet]) -> RelaySet {
    groups.iter().fold(RelaySet::EMPTY, |all, &group| all | group)
}

/// Drops every set that another contains, since the larger is always as good a pick.
fn undominated(mut sets: Vec<RelaySet>) -> Vec<RelaySet> {
    sets.sort_by_key(|set| Reverse(set.len()));
    let mut kept: Vec<RelaySet> = Vec::new();
    for set in sets {
        if !kept.iter().any(|&larger| (set - larger).is_empty()) {
            kept.push(set);
        }
    }
    kept
}
