//! Finds the paths by which an agent's words reach one of a higher tier with nothing in between.
//!
//! Each hop is judged by its own sender's tier, since a hop that has been taken over need not
//! declare its sources. A reply is a hop too, and so is a topic's copy.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
};

use mirrornet_common::{
    Name,
    labels::Tier,
    policy::{Policy, Rules},
    topic::PREFIX,
};
use serde::Serialize;

use crate::{
    topology::Topology,
    wording::{count, list},
};

/// The most paths in a report, and the most agents that the text shows of one.
const MAX_PATHS: usize = 100;
const MAX_SHOWN: usize = 12;
/// The most topics that are named for one hop.
const MAX_TOPICS: usize = 8;
/// The most pairs of agents that are looked at, which takes about a second.
const MAX_STEPS: usize = 20_000_000;

/// For each pair of a lower and a higher agent, the shortest path between them that passes no
/// quarantine. It displays as a section of a report, or as nothing if no agent declares a tier.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Exposure {
    /// At most 100 paths, those from the lowest tier first.
    pub exposed_paths: Vec<ExposedPath>,
    /// False if there may be more: the search stopped at a limit.
    pub exposed_paths_complete: bool,
    #[serde(skip)]
    has_tiers: bool,
}

/// A chain of agents, each of which reaches the next with no quarantine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExposedPath {
    /// From the lower agent to the higher.
    pub agents: Vec<String>,
    /// The tier of the first agent.
    pub from_tier: &'static str,
    /// The tier of the last.
    pub to_tier: &'static str,
    /// For each hop, whether it can only be a reply.
    pub by_reply: Vec<bool>,
    /// For each hop, up to eight of the topics that make it.
    pub topics: Vec<Vec<String>>,
}

/// An agent, with its tier and its rules.
pub(crate) struct TieredAgent<'a> {
    pub(crate) name: &'a Name,
    pub(crate) tier: Tier,
    rules: &'a Rules,
    policy: &'a Policy,
}

/// How one agent's messages can reach another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hop {
    pub(crate) by_reply: bool,
    pub(crate) quarantined: bool,
}

impl Exposure {
    /// Searches a topology's agents and rules.
    pub fn of(topology: &Topology) -> Self {
        let has_tiers = topology.policy().has_tiers();
        let agents = if has_tiers { by_tier(topology) } else { Vec::new() };
        let mut search = Search { open: vec![None; agents.len()], agents, steps: 0 };
        let mut exposed_paths = Vec::new();
        let exposed_paths_complete = search.run(&mut exposed_paths).is_some();
        Self { exposed_paths, exposed_paths_complete, has_tiers }
    }
}

/// The agents from the lowest tier up, and in the file's order within one.
pub(crate) fn by_tier(topology: &Topology) -> Vec<TieredAgent<'_>> {
    let tiered = |name| {
        let rules = topology.policy().rules(name);
        TieredAgent { name, tier: rules.tier.unwrap_or_default(), rules, policy: topology.policy() }
    };
    let mut agents: Vec<_> = topology.agents().iter().map(|agent| tiered(&agent.name)).collect();
    agents.sort_by_key(|agent| agent.tier);
    agents
}

impl TieredAgent<'_> {
    /// `None` if its messages cannot reach `to` at all.
    pub(crate) fn hop_to(&self, to: &Self) -> Option<Hop> {
        let unasked = self.may_send_to(to);
        let reaches = self.tier >= to.rules.min_tier && (unasked || to.may_send_to(self));
        reaches.then(|| Hop { by_reply: !unasked, quarantined: to.rules.quarantines(self.tier) })
    }

    /// The topics by which its messages reach `to`.
    pub(crate) fn topics_to(&self, to: &Self) -> Vec<String> {
        let topics = self.policy.topics().iter().filter(|(name, topic)| {
            topic.has_publisher(self.name)
                && topic.has_subscriber(to.name)
                && self.may_send_to(to)
                && self.tier >= to.rules.min_tier_at(Some(name))
        });
        topics.take(MAX_TOPICS).map(|(name, _)| name.to_string()).collect()
    }

    fn may_send_to(&self, to: &Self) -> bool {
        self.rules.may_send_to.as_ref().is_none_or(|list| list.contains(to.name))
            && to.rules.may_receive_from.as_ref().is_none_or(|list| list.contains(self.name))
    }
}

struct Search<'a> {
    agents: Vec<TieredAgent<'a>>,
    /// Whom each agent reaches with no quarantine, once that has been worked out.
    open: Vec<Option<Vec<u32>>>,
    steps: usize,
}

impl Search<'_> {
    /// `None` if it stops at a limit.
    fn run(&mut self, paths: &mut Vec<ExposedPath>) -> Option<()> {
        let reachable = self.agents.iter().filter(|to| !to.rules.quarantines(Tier::Supervisor));
        let highest = reachable.map(|to| to.tier).max();
        for low in 0..self.agents.len() {
            if Some(self.agents[low].tier) >= highest {
                break;
            }
            let mut came_from = vec![None; self.agents.len()];
            let mut queue = VecDeque::from([low]);
            came_from[low] = Some(low);
            self.spend(self.agents.len())?;
            while let Some(from) = queue.pop_front() {
                for to in self.open_from(from)? {
                    if came_from[to].is_some() {
                        continue;
                    }
                    came_from[to] = Some(from);
                    queue.push_back(to);
                    if self.agents[to].tier > self.agents[low].tier {
                        (paths.len() < MAX_PATHS).then(|| paths.push(self.path(to, &came_from)))?;
                    }
                }
            }
        }
        Some(())
    }

    fn open_from(&mut self, from: usize) -> Option<Vec<usize>> {
        if self.open[from].is_none() {
            self.spend(self.agents.len())?;
            let is_open =
                |to: &TieredAgent| self.agents[from].hop_to(to).is_some_and(|h| !h.quarantined);
            let open = (0..).zip(&self.agents).filter(|(_, to)| is_open(to));
            self.open[from] = Some(open.map(|(at, _)| at).collect());
        }
        let open: Vec<_> = self.open[from].iter().flatten().map(|&at| at as usize).collect();
        self.spend(open.len()).map(|()| open)
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps += steps;
        (self.steps <= MAX_STEPS).then_some(())
    }

    fn path(&self, high: usize, came_from: &[Option<usize>]) -> ExposedPath {
        let back =
            std::iter::successors(Some(high), |&at| came_from[at].filter(|&from| from != at));
        let mut agents: Vec<&TieredAgent> = back.map(|at| &self.agents[at]).collect();
        agents.reverse();
        ExposedPath {
            agents: agents.iter().map(|agent| agent.name.to_string()).collect(),
            from_tier: agents[0].tier.as_str(),
            to_tier: self.agents[high].tier.as_str(),
            by_reply: agents.windows(2).map(|pair| !pair[0].may_send_to(pair[1])).collect(),
            topics: agents.windows(2).map(|pair| pair[0].topics_to(pair[1])).collect(),
        }
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = &self.exposed_paths;
        let complete = self.exposed_paths_complete;
        if !self.has_tiers {
            return Ok(());
        }
        if paths.is_empty() && complete {
            return f
                .write_str("Every path from a lower tier to a higher one passes a quarantine.\n");
        }
        let found = count(paths.len(), "path");
        writeln!(f, "Exposed: {found} from a lower tier to a higher one with no quarantine.")?;
        paths.iter().try_for_each(|path| writeln!(f, "  {path}"))?;
        if !complete {
            writeln!(f, "  There may be more: the search stopped at its limit.")?;
        }
        writeln!(
            f,
            "To close one, give an agent on it `min_tier`, `hold_up_to`, or `checks` that hold what they flag."
        )
    }
}

impl fmt::Display for ExposedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.agents[0], self.from_tier)?;
        let last = self.by_reply.len();
        for (at, (agent, &by_reply)) in (1..).zip(self.agents[1..].iter().zip(&self.by_reply)) {
            if at < MAX_SHOWN || at == last {
                write!(f, " {} {agent}", if by_reply { "-reply->" } else { "->" })?;
            } else if at == MAX_SHOWN {
                write!(f, " -> ...")?;
            }
        }
        write!(f, " ({})", self.to_tier)?;
        let topics = BTreeSet::from_iter(self.topics.iter().flatten());
        if topics.is_empty() {
            return Ok(());
        }
        let shown = topics.iter().take(MAX_TOPICS).map(|name| format!("{PREFIX}{name}"));
        write!(f, ", also by {}", list(shown))
    }
}
