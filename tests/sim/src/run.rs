//! What every part of a simulation acts on: the world, the plan, the facts, chance and time.

use std::time::Duration;

use mirrornet_common::{Name, RelaySet, RouteSets, Tick};
use mirrornet_world::{AgentId, World};

use crate::{
    facts::Facts,
    options::Options,
    plan::Plan,
    random::Random,
    report::Report,
    revisions::{HomeNetwork, Revision},
    schedule::{Action, Schedule},
};

/// One seed's run.
pub(crate) struct Run {
    pub plan: Plan,
    pub world: World,
    pub facts: Facts,
    pub random: Random,
    pub schedule: Schedule,
    pub report: Report,
}

impl Run {
    /// A run whose world has its relays' hosts, and no agent yet.
    pub(crate) fn new(seed: u64, options: Options) -> Self {
        let mut random = Random::new(seed);
        let mut report = Report::new(seed, options);
        let plan = Plan::draw(&mut random, &mut report, options);
        report.log(format_args!("{plan:?}"));
        let mut world = World::new(plan.window);
        for (relay, &key) in plan.network.relay_keys.iter().enumerate() {
            world.add_relay(key, plan.revisions.all[0].network_of_relay(relay));
        }
        Self { plan, world, facts: Facts::default(), random, schedule: Schedule::default(), report }
    }

    pub(crate) fn add_agent(&mut self, name: Name) -> AgentId {
        self.facts.revisions_taken.push(0);
        self.world.add_agent(name)
    }

    pub(crate) fn now(&self) -> Tick {
        self.world.now.tick
    }

    /// Schedules an action for some time within `most` from now.
    pub(crate) fn within(&mut self, most: Duration, action: Action) {
        let when = self.now() + self.random.up_to(most);
        self.schedule.at(when, action);
    }

    pub(crate) fn is_consumer(&self, agent: AgentId) -> bool {
        agent < self.plan.consumers.len()
    }

    pub(crate) fn all_relays(&self) -> RelaySet {
        (0..self.world.relays.len()).collect()
    }

    /// The revision of the topology that an agent runs on.
    pub(crate) fn revision(&self, agent: AgentId) -> &Revision {
        &self.plan.revisions.all[self.facts.revisions_taken[agent]]
    }

    /// Each home that an agent has in turn, one for each revision.
    pub(crate) fn homes_of(&self, agent: AgentId) -> impl Iterator<Item = &HomeNetwork> {
        let name = &self.world.agents[agent].name;
        self.plan.revisions.all.iter().map(|revision| revision.home_of(name))
    }

    /// The home of `owner`, by the revision that `agent` runs on.
    pub(crate) fn home(&self, agent: AgentId, owner: AgentId) -> &HomeNetwork {
        self.revision(agent).home_of(&self.world.agents[owner].name)
    }

    /// That home's route sets, less any that `agent` has ever had cause to give up.
    pub(crate) fn sets(&self, agent: AgentId, owner: AgentId) -> RouteSets {
        self.home(agent, owner).sets.at(self.world.agents[agent].clock.peak())
    }
}
