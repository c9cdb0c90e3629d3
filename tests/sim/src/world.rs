//! Everything in a run, and its three acts: the trouble, the recovery and the draining.

use std::{collections::VecDeque, sync::Arc};

use mirrornet_common::{Name, Network, RelayIndex, Tick};
use mirrornet_transport::ConnId;

use crate::{
    Options,
    env::{Clock, Env, ensure, ms},
    facts::Facts,
    liar::Gang,
    net::{Conn, Side},
    plan::{Plan, RECEIVERS, SENDERS},
    receivers::Consumer,
    relays::Host,
    senders::{Directory, Producer},
};

/// A run that needs more events than this is going round in circles.
const MAX_EVENTS: u64 = 2_000_000;
/// How long an honest majority has to do all that it owes.
const RECOVERY: Tick = ms(120_000);

/// A place in [`World::agents`].
pub(crate) type AgentIndex = usize;

/// Where an event has a `u32`, that is the life of the process it is for. It dies with that life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Event {
    Dial(AgentIndex, u32, RelayIndex),
    Arrive(ConnId, Side),
    Closed(ConnId, Side),
    StartRelay(RelayIndex),
    RelayTimer(RelayIndex),
    Written(RelayIndex, u32),
    Read(RelayIndex, u32),
    Mischief(RelayIndex),
    Burst(AgentIndex),
    SenderTimer(AgentIndex),
    StartReceiver(AgentIndex),
    ReceiverTimer(AgentIndex),
    Committed(AgentIndex, u32),
    Take(AgentIndex, u32),
    Ack(AgentIndex, u32),
    AttemptEnds(AgentIndex, u32),
    PauseEnds(AgentIndex, u32),
    DeadLetterSent(AgentIndex, u32),
    Fault,
    Revise(AgentIndex),
    TakeOver,
}

/// A machine that runs one sender or one receiver at a time.
pub(crate) struct Agent {
    pub name: Name,
    pub clock: Clock,
    pub life: u32,
    pub links: Vec<Option<ConnId>>,
    /// Until when each relay is out of its reach.
    pub cut_off: Vec<Tick>,
    /// How many rotations it has taken, its network since, and each relay's index in that.
    pub revision: usize,
    pub network: Arc<Network>,
    pub seats: Vec<Option<RelayIndex>>,
}

pub(crate) struct World {
    pub env: Env,
    pub plan: Plan,
    pub facts: Facts,
    pub conns: Vec<Conn>,
    /// Ends of connections that are due to be asked for frames.
    pub writers: VecDeque<(ConnId, Side)>,
    pub hosts: Vec<Host>,
    pub gang: Gang,
    /// The consumers' machines, then the producers'.
    pub agents: Vec<Agent>,
    pub consumers: Vec<Consumer>,
    pub producers: Vec<Producer>,
    /// One for each of [`SENDERS`]. Producers with the same name share it.
    pub directories: [Directory; SENDERS.len()],
    /// Whether honest machines have stopped failing.
    pub healed: bool,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut env = Env::new(seed, options.trace);
        let plan = Plan::draw(&mut env, options);
        env.log(format_args!("{plan:?}"));
        let k = plan.network.quorum.k();
        let pool = plan.network.relays.len();
        let addresses = RECEIVERS[..plan.receivers].iter().map(|text| text.parse().unwrap());
        let consumers: Vec<_> = addresses.map(|to| Consumer::new(&mut env, &plan, to)).collect();
        let producers: Vec<_> = (0..plan.senders).map(|_| Producer::new(&mut env)).collect();
        let names = consumers.iter().map(|consumer| consumer.address.agent.clone());
        let names = names.chain(producers.iter().map(|p| SENDERS[p.directory].parse().unwrap()));
        let agents = names.map(|name| Agent {
            name,
            clock: Clock::default(),
            life: 0,
            links: vec![None; pool],
            cut_off: vec![Tick::ZERO; pool],
            revision: 0,
            network: plan.network.clone(),
            seats: (0..pool).map(|relay| (relay < k).then_some(relay)).collect(),
        });
        Self {
            agents: agents.collect(),
            hosts: (0..pool).map(|_| Host::default()).collect(),
            gang: Gang::new(&mut env, &plan),
            env,
            plan,
            facts: Facts::default(),
            conns: Vec::new(),
            writers: VecDeque::new(),
            consumers,
            producers,
            directories: Default::default(),
            healed: false,
        }
    }

    pub fn run(&mut self) {
        self.begin();
        self.run_until(self.plan.length);

        self.heal();
        self.recover(false);
        // What the application dropped must come again, once its inbox is reopened.
        for agent in 0..self.consumers.len() {
            if self.consumers[agent].dropped_some {
                self.stop_receiver(agent);
                self.start_receiver(agent);
            }
        }
        self.recover(true);
        self.check_order();

        self.retire();
        let limit = self.env.now + RECOVERY;
        while !self.env.is_idle() && self.env.now < limit && !self.env.has_failed() {
            self.run_until(self.env.now + ms(5000));
        }
        self.check_drained();
    }

    fn begin(&mut self) {
        self.skew_clocks();
        self.schedule_rotations();
        (0..self.hosts.len()).for_each(|relay| self.start_relay(relay));
        for agent in 0..self.consumers.len() {
            let offline = self.plan.faults > 0 && self.env.one_in(4);
            self.env.within(self.plan.length * 2 * offline.into(), Event::StartReceiver(agent));
        }
        for _ in 0..self.plan.bursts {
            let agent = self.consumers.len() + self.env.below(self.producers.len());
            self.env.within(self.plan.length, Event::Burst(agent));
        }
        (0..self.plan.faults).for_each(|_| self.env.within(self.plan.length, Event::Fault));
        for relay in self.plan.liars.iter() {
            for _ in 0..self.env.below(12) {
                self.env.within(self.plan.length + ms(1000), Event::Mischief(relay));
            }
        }
    }

    /// Runs until nothing more is owed, and fails if that takes too long.
    fn recover(&mut self, acknowledged: bool) {
        let limit = self.env.now + RECOVERY;
        while !self.env.has_failed() {
            self.run_until(self.env.now + ms(1000));
            match self.first_debt(acknowledged) {
                None => return,
                Some((check, what)) if self.env.now >= limit => self.env.fail(check, what),
                Some(_) => {}
            }
        }
    }

    fn run_until(&mut self, limit: Tick) {
        self.pump();
        while let Some(event) = self.env.next(limit) {
            self.handle(event);
            self.pump();
            ensure!(self.env, NoSpin, self.env.scheduled < MAX_EVENTS, "{event:?} never ends");
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Dial(agent, life, _)
            | Event::Committed(agent, life)
            | Event::Take(agent, life)
            | Event::Ack(agent, life)
            | Event::AttemptEnds(agent, life)
            | Event::PauseEnds(agent, life)
            | Event::DeadLetterSent(agent, life)
                if self.agents[agent].life != life => {}
            Event::Written(relay, life) | Event::Read(relay, life)
                if self.hosts[relay].life != life => {}
            Event::Dial(agent, _, relay) => self.dial(agent, relay),
            Event::Arrive(conn, side) => self.read(conn, side),
            Event::Closed(conn, side) => self.notice_close(conn, side),
            Event::StartRelay(relay) => self.start_relay(relay),
            Event::RelayTimer(relay) => self.relay_timer(relay),
            Event::Written(relay, _) => self.finish_write(relay),
            Event::Read(relay, _) => self.finish_read(relay),
            Event::Mischief(relay) => self.mischief(relay),
            Event::Burst(agent) => self.burst(agent),
            Event::SenderTimer(agent) => self.sender_timer(agent),
            Event::StartReceiver(agent) => self.start_receiver(agent),
            Event::ReceiverTimer(agent) => self.receiver_timer(agent),
            Event::Committed(agent, _) => self.finish_commit(agent),
            Event::Take(agent, _) if self.consumers[agent].handlers.is_some() => self.serve(agent),
            Event::Take(agent, _) => self.take(agent),
            Event::Ack(agent, _) => self.ack_one(agent),
            Event::AttemptEnds(agent, _) => self.end_attempt(agent),
            Event::PauseEnds(agent, _) => self.wake_application(agent),
            Event::DeadLetterSent(agent, _) => self.finish_storing(agent),
            Event::Fault => self.fault(),
            Event::Revise(agent) => self.revise(agent),
            Event::TakeOver => self.take_over(),
        }
    }

    pub fn is_consumer(&self, agent: AgentIndex) -> bool {
        agent < self.consumers.len()
    }
}
