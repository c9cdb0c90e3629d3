//! A run in which several consumers share one address. Each `host` runs the production `Pool` under
//! a `worker`, and the `history` checks P9.
//!
//! The relays that lie and those that fail are together at most t of each set, as P9 assumes. A
//! consumer that is cut off loses all the relays at once.

mod history;
mod host;
mod worker;

use std::mem;

use bytes::Bytes;
use mirrornet_agent::attempts::Handling;
use mirrornet_common::{Frame, LaneId, LaneKey, Payload, RelaySet};
use mirrornet_sender::LaneOptions;
use mirrornet_world::{AgentId, Event, PendingWrite, SenderProcess, Side, StateDir};

use self::{
    history::{Effect, History},
    host::{Host, State},
    worker::Journal,
};
use crate::{
    coverage::Case,
    plan::SENDERS,
    producer::{call_sender, start_sender},
    random::ms,
    report::Check,
    run::Run,
    schedule::{Action, PoolAction, WorkerAction},
    scheduler::Scheduler,
    trace::FrameSummary,
};

pub(crate) struct PoolRun {
    hosts: Vec<Host>,
    /// Each producer's host, and its one lane.
    producers: Vec<(AgentId, LaneKey)>,
    history: History,
    /// The honest relays that crash and lose connections.
    failing: RelaySet,
    /// How many more tasks may be ones that kill their workers.
    killers: usize,
}

impl PoolRun {
    /// Adds the hosts to the world, and schedules the starts, the tasks and the faults.
    pub(crate) fn new(run: &mut Run) -> Self {
        let hosts = draw_hosts(run);
        let length = run.plan.length;
        for agent in 0..hosts.len() {
            let latest = run.random.pick(&[ms(0), ms(0), ms(20), length]);
            run.within(latest, Action::Pool(PoolAction::Start(agent)));
        }
        let names = &SENDERS[..1 + run.random.below(2)];
        let producers = names.iter().map(|name| add_producer(run, name)).collect();
        for _ in 0..run.plan.bursts {
            let latest = run.random.pick(&[ms(0), length, length, length]);
            run.within(latest, Action::Pool(PoolAction::Burst));
        }
        (0..run.plan.faults).for_each(|_| run.within(length, Action::Pool(PoolAction::Fault)));

        let keeps_order = hosts.iter().all(|it| !it.is_shared && it.handling == Handling::Ordered);
        let limit = run.random.pick(&[2, 3]);
        // Someone must survive to count a task's victims.
        let counts = hosts.iter().all(|it| it.is_shared)
            || hosts.iter().all(|it| matches!(it.state, State::Lasting(..)));
        let failing = draw_failing_relays(run);
        Self {
            history: History::new(&run.plan, limit, keeps_order, failing),
            hosts,
            producers,
            failing,
            killers: usize::from(counts && run.plan.faults > 0 && run.random.one_in(4)),
        }
    }

    pub(crate) fn act(&mut self, run: &mut Run, scheduler: &mut Scheduler, action: PoolAction) {
        let Self { hosts, history, .. } = self;
        match action {
            PoolAction::Start(agent) => hosts[agent].start(run, history),
            PoolAction::Burst => self.submit_some(run),
            PoolAction::Fault => self.strike(run, scheduler),
            PoolAction::Work(holder, _) | PoolAction::Kill(holder) | PoolAction::Resume(holder)
                if hosts[holder.0].holder() != Some(holder) => {}
            PoolAction::Work((agent, _), action) => hosts[agent].work(run, history, action),
            PoolAction::Kill((agent, _)) => hosts[agent].kill(run, history),
            PoolAction::Resume((agent, _)) => hosts[agent].resume(run, history),
        }
    }

    pub(crate) fn handle_event(&mut self, run: &mut Run, event: Event) {
        match event {
            Event::Called(agent) if run.is_consumer(agent) => {
                self.hosts[agent].poll(run);
                if self.hosts[agent].leads(run) {
                    let leaders = self.hosts.iter().filter(|host| host.leads(run));
                    let leaders: Vec<_> = leaders.filter_map(Host::holder).collect();
                    self.history.check_leaders(run, &leaders);
                }
            }
            Event::Called(agent) => self.take_outcomes(run, agent),
            Event::Sent(.., bytes) => run.report.hash(bytes),
            Event::Received(conn, side, Ok(frame)) => {
                let relay = run.world.connection(conn).relay;
                let agent = run.world.connection(conn).agent.unwrap_or_default();
                let arrow = if side == Side::Agent { "<-" } else { "->" };
                let summary = FrameSummary(&frame);
                run.report.log(format_args!("  agent {agent} {arrow} relay {relay}: {summary}"));
                if let (Side::Relay, Frame::Receipt(receipt)) = (side, &frame) {
                    self.history.check_receipt(run, agent, relay, receipt);
                }
            }
            _ => {}
        }
    }

    /// What is still owed: a task's verdict, a consumer that is well, or exactly one leader.
    pub(crate) fn first_debt(&self, run: &mut Run) -> Option<(Check, String)> {
        if let Some(id) = self.history.first_debt() {
            return Some((Check::Delivery, format!("{id} has no verdict")));
        }
        let leaders = self.hosts.iter().filter(|host| host.leads(run)).count();
        let are_well = self.hosts.iter().all(|host| host.is_well(run.now()));
        (leaders != 1 || !are_well).then(|| (Check::OneLeader, format!("{leaders} consumers lead")))
    }

    fn submit_some(&mut self, run: &mut Run) {
        let (agent, lane) = &self.producers[run.random.below(self.producers.len())];
        for _ in 0..=run.random.below(6) {
            let payload = Bytes::copy_from_slice(&run.random.id().to_be_bytes());
            let content = Payload::from(payload.clone()).into();
            let number = call_sender(run, *agent, |it, now| it.submit(now, lane.id, &content));
            let effect = match run.random.below(20) {
                0 => Effect::AlwaysFails,
                1..=4 if mem::take(&mut self.killers) > 0 => Effect::KillsItsWorker,
                _ => Effect::FailsAtTimes,
            };
            let id = lane.message(number.expect("an open lane takes a message"));
            run.report.log(format_args!("  {id} is submitted, and {effect:?}"));
            self.history.note_submitted(id, payload, effect);
        }
    }

    fn take_outcomes(&mut self, run: &mut Run, agent: AgentId) {
        let Some((_, lane)) = self.producers.iter().find(|it| it.0 == agent) else { return };
        let process = run.world.agents[agent].process_mut::<SenderProcess>();
        for outcome in process.map(|it| mem::take(&mut it.outcomes)).unwrap_or_default() {
            let sent = outcome.numbers.filter(|_| outcome.result.is_ok());
            sent.for_each(|number| self.history.note_sent(&lane.message(number)));
        }
    }

    /// Causes one fault. Half of those that strike a consumer pick the leader.
    fn strike(&mut self, run: &mut Run, scheduler: &mut Scheduler) {
        let leader = self.hosts.iter().position(|host| host.leads(run));
        let any = run.random.below(self.hosts.len());
        let agent = leader.filter(|_| run.random.one_in(2)).unwrap_or(any);
        let longest = ms(run.random.pick(&[500, 5000, 10_000]));
        let until = run.now() + run.random.up_to(longest);
        let relay = run.random.below(run.world.relays.len());
        let Self { hosts, history, .. } = self;
        let host = &mut hosts[agent];
        match run.random.below(10) {
            0 if self.failing.contains(relay) => {
                run.report.count(Case::RelayCrash);
                run.world.kill_relay(relay, PendingWrite::Lost);
                run.schedule.at(until, Action::StartRelay(relay));
            }
            1 if (self.failing | run.plan.liars).contains(relay) && host.is_well(run.now()) => {
                let conn = run.world.agents[agent].connection_to(relay);
                conn.into_iter().for_each(|conn| run.world.break_connection(conn));
                scheduler.partition(agent, relay, until);
            }
            2 | 3 => host.kill(run, history),
            _ if !host.is_well(run.now()) => {}
            4 | 5 => host.pause(run, history, until),
            6 | 7 => host.cut_off(run, history, scheduler, until),
            _ => {
                history.has_stopped_any = true;
                host.work(run, history, WorkerAction::BeginClosing);
            }
        }
    }
}

/// All standbys, all workers, or some of each. Likewise for their state directories.
fn draw_hosts(run: &mut Run) -> Vec<Host> {
    let lasting =
        |run: &mut Run| State::Lasting(StateDir::new(run.random.id()), Journal::default());
    let common = lasting(run);
    let sharing = run.random.pick(&[Some(false), Some(false), Some(true), Some(true), None]);
    let keeping = run.random.below(5);
    let handling = run.random.pick(&[Handling::Ordered, Handling::Ordered, Handling::Concurrent]);
    let hosts = (0..run.plan.consumers.len()).map(|place| {
        let agent = run.add_agent(run.plan.consumers[place].address.agent.clone());
        let is_shared = sharing.unwrap_or_else(|| run.random.one_in(2));
        let state = match if keeping == 4 { run.random.below(4) } else { keeping } {
            0 => common.clone(),
            1 => lasting(run),
            2 => State::Fresh,
            _ => State::Memory,
        };
        let kind = if keeping == 4 { "any" } else { ["one", "own", "fresh", "no"][keeping] };
        run.report.log(format_args!("host {agent}: shared {is_shared}, {handling:?}, {kind} dir"));
        Host::new(agent, is_shared, handling, state)
    });
    hosts.collect()
}

fn add_producer(run: &mut Run, name: &str) -> (AgentId, LaneKey) {
    let agent = run.add_agent(name.parse().expect("it is a valid name"));
    start_sender(run, agent);
    let id = LaneId(run.random.id());
    let to = run.plan.consumers[0].address.clone();
    let lane = call_sender(run, agent, |it, _| it.open_lane(id, to, LaneOptions::default(), None));
    (agent, lane.expect("the lane's options are valid"))
}

/// As many as leave a sound majority in every set.
fn draw_failing_relays(run: &Run) -> RelaySet {
    let sets = run.plan.revisions.route_sets();
    let mut faulty = run.plan.liars;
    for relay in run.all_relays().iter() {
        let more = faulty | RelaySet::only(relay);
        if !sets.iter().any(|set| set.is_met_by(more)) {
            faulty = more;
        }
    }
    faulty - run.plan.liars
}
