//! Runs in which the route set changes, and each agent takes the change in its own time.
//!
//! The world numbers relays by their place in the pool. An agent's machines number them by seat,
//! as in production, so a later relay may sit where an earlier one did.

use std::sync::Arc;

use mirrornet_common::{Name, Network, PreviousSet, Quorum, RelayIndex, RelaySet, RouteSets, Tick};
use mirrornet_transport::ConnId;

use crate::{
    coverage::Seen,
    env::{Clock, Env, ms},
    net::Side,
    plan::Plan,
    world::{Agent, AgentIndex, Event, World},
};

/// A topology after a rotation, and the span in which agents take it.
#[derive(Debug)]
pub(crate) struct Revision {
    pub network: Arc<Network>,
    from: Tick,
    spread: Tick,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sequel {
    /// The previous set outlasts the run, and some agents never take the revision.
    #[default]
    Overlap,
    /// Its deadline passes at this time, by every clock that has not stepped.
    Lapse(Tick),
    /// A second rotation follows.
    Again,
}

impl Plan {
    /// Adds rotations to a plan, and picks liars anew: up to t in each set.
    pub fn add_rotations(&mut self, env: &mut Env) {
        let k = self.network.quorum.k();
        let skew = self.network.limits.max_skew;
        let from = env.up_to(self.length);
        let spread = env.up_to(ms(2000));
        let deadline = from + spread + skew + env.up_to(ms(1000));
        self.sequel = env.pick(&[Sequel::Overlap, Sequel::Lapse(deadline + skew), Sequel::Again]);
        let (until, end) = match self.sequel {
            Sequel::Lapse(past) => (deadline, past),
            _ => (self.network.limits.max_ttl, deadline),
        };
        let until = Clock::default().read(env).wall + until;
        self.length = self.length.max(end + ms(1500));

        let mut sets = vec![self.network.quorum];
        let mut pool = k;
        for _ in 0..1 + usize::from(self.sequel == Sequel::Again) {
            let mut members = sets[sets.len() - 1].members();
            let replaced = if env.one_in(2) { 1 } else { 1 + env.below(k) };
            for _ in 0..replaced {
                members.remove(env.pick(&members.iter().collect::<Vec<_>>()));
            }
            sets.extend(Quorum::new(members | (pool..pool + replaced).collect()));
            pool += replaced;
        }
        let all = Network::numbered("", pool | 1, &[]).expect("the pool is small");
        let relays = all.relays[..pool].to_vec();
        let relay_keys = all.relay_keys[..pool].to_vec();
        let first = Network { relays, relay_keys, ..Network::clone(&self.network) };
        for (pair, from) in sets.windows(2).zip([from, from + spread + ms(1000)]) {
            let previous = Some(PreviousSet { quorum: pair[0], until });
            let network = Arc::new(Network { quorum: pair[1], previous, ..first.clone() });
            self.revisions.push(Revision { network, from, spread });
        }
        self.network = Arc::new(first);

        // Relays that are in only one set go first, since they can add up to most.
        let mut line: Vec<_> = (0..pool).map(|relay| (env.below(100), relay)).collect();
        let shared = |relay| sets.iter().filter(|set| set.members().contains(relay)).count();
        let greedy = env.one_in(2);
        line.sort_by_key(|&(lot, relay)| (greedy.then(|| shared(relay)), lot));
        self.liars = RelaySet::EMPTY;
        for (_, relay) in line {
            let more = self.liars | RelaySet::only(relay);
            if !sets.iter().any(|set| set.is_met_by(more)) && (greedy || env.one_in(2)) {
                self.liars = more;
            }
        }
        self.ever_liars = self.liars;
        if (self.liars & (sets[0].members() | sets[1].members())).len() > k / 2 {
            env.count(Seen::LiarsOutnumberOneSet);
        }
    }

    /// The topology after so many rotations.
    pub fn revision(&self, number: usize) -> &Network {
        number.checked_sub(1).map_or(&self.network, |at| &self.revisions[at].network)
    }
}

impl Agent {
    /// The index by which its machines know a relay, if they do.
    pub fn seat(&self, relay: RelayIndex) -> Option<RelayIndex> {
        self.seats[relay]
    }

    pub fn conn_at(&self, seat: RelayIndex) -> Option<ConnId> {
        self.links[self.seats.iter().position(|&taken| taken == Some(seat))?]
    }

    pub fn take_seats(&mut self, network: Arc<Network>, pool: &Network) {
        let seat =
            |name: &Name| network.sets().members().iter().find(|&at| network.relays[at] == *name);
        self.seats = pool.relays.iter().map(seat).collect();
        self.network = network;
    }
}

impl World {
    pub fn schedule_rotations(&mut self) {
        for agent in 0..self.agents.len() {
            for &Revision { from, spread, .. } in &self.plan.revisions {
                if self.plan.sequel == Sequel::Overlap && self.env.one_in(4) {
                    self.env.count(Seen::StayedBehind);
                } else {
                    let at = from + self.env.up_to(spread);
                    self.env.at(at, Event::Revise(agent));
                }
            }
        }
        // A clock that is set back before a restart does bring the previous set back.
        if let (Sequel::Lapse(past), false) = (self.plan.sequel, self.plan.is_stormy()) {
            self.env.at(past, Event::TakeOver);
        }
    }

    /// An agent takes the next revision. The links of a lapsed set are left up, so that the
    /// machines alone must keep its deadline.
    pub fn revise(&mut self, agent: AgentIndex) {
        let machine = &mut self.agents[agent];
        machine.revision += 1;
        let next = self.plan.revision(machine.revision);
        let life = machine.life;
        let members = next.sets().members();
        let before = self.plan.revision(machine.revision - 1).sets().members();
        let running = machine.network.clone();
        let seated = next.seated_after(&machine.network);
        for relay in (before - members).iter() {
            if let Some(conn) = self.agents[agent].links[relay] {
                self.hang_up(conn, Side::Agent, false);
                self.link_down(agent, relay, None);
            }
        }
        let reused =
            (running.sets().members() & seated.sets().members()) - running.shared_with(&seated);
        let seated = Arc::new(seated);
        self.agents[agent].take_seats(seated.clone(), &self.plan.network);
        let taken = if self.is_consumer(agent) {
            self.drive_receiver(agent, |receiver, now| receiver.handle_network(now, seated))
        } else {
            self.drive_sender(agent, |sender, now| sender.handle_network(now, seated))
        };
        if taken.is_some() {
            self.env.count(if reused.is_empty() { Seen::Revised } else { Seen::SeatReused });
            for relay in (members - before).iter() {
                self.env.within(self.plan.latency * 3, Event::Dial(agent, life, relay));
            }
        }
    }

    /// Once the deadline has passed, the gang takes every retired relay.
    pub fn take_over(&mut self) {
        let old = self.plan.network.quorum;
        let new = self.plan.revision(1).quorum;
        self.plan.liars = self.plan.liars | (old.members() - new.members());
        self.plan.ever_liars = self.plan.liars;
        self.gang.members = self.plan.liars;
        if old.is_met_by(self.plan.liars) {
            self.env.count(Seen::LapsedSetTaken);
        }
        for relay in self.plan.liars.iter().cycle().take(12) {
            self.env.within(ms(1500), Event::Mischief(relay));
        }
    }

    /// The route sets that an agent has never had cause to give up, by place in the pool.
    pub fn sets_of(&self, agent: AgentIndex) -> RouteSets {
        let machine = &self.agents[agent];
        self.plan.revision(machine.revision).sets().at(machine.clock.peak)
    }

    pub fn current_set_of(&self, agent: AgentIndex) -> Quorum {
        self.plan.revision(self.agents[agent].revision).quorum
    }
}
