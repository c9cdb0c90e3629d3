//! Gives each of the world's tasks its delay, and has a task fail while a fault is in its way.

use std::collections::BTreeMap;

use mirrornet_common::{Tick, frame::Code};
use mirrornet_transport::ConnId;
use mirrornet_world::{AgentId, Link, RelayId, Side, Task};

use crate::{coverage::Case, random::ms, run::Run, schedule::Action};

#[derive(Default)]
pub(crate) struct Scheduler {
    /// When the last frame that was written to each end arrives. No later one overtakes it.
    last_arrivals: BTreeMap<(ConnId, Side), Tick>,
    /// Until when each relay is out of each agent's reach.
    partitions: BTreeMap<(AgentId, RelayId), Tick>,
    /// Until when each relay's disk fails.
    failing_disks: BTreeMap<RelayId, Tick>,
}

impl Scheduler {
    /// Until then the agent cannot dial the relay, and frames between them wait.
    pub(crate) fn partition(&mut self, agent: AgentId, relay: RelayId, until: Tick) {
        self.partitions.insert((agent, relay), until);
    }

    pub(crate) fn fail_disk(&mut self, relay: RelayId, until: Tick) {
        self.failing_disks.insert(relay, until);
    }

    pub(crate) fn repair_disks(&mut self) {
        self.failing_disks.clear();
    }

    /// Schedules a task that the world has just handed out.
    pub(crate) fn add(&mut self, run: &mut Run, task: Task) {
        let action = Action::Perform(task);
        match task {
            Task::Dial(_) => run.within(run.plan.latency * 3, action),
            Task::Redial(link) if run.facts.left_dead.contains(link.relay) => {}
            // A pool has many links, and a liar may turn each of them away every time.
            Task::Redial(link) if run.plan.is_pool && run.plan.liars.contains(link.relay) => {
                run.within(ms(2000), action);
            }
            Task::Redial(_) => run.within(ms(if run.plan.is_severe() { 600 } else { 100 }), action),
            Task::Arrive(conn, side) => {
                let arrival = self.draw_arrival(run, conn, side);
                run.schedule.at(arrival, action);
            }
            Task::NoticeClose(conn, _) if run.world.connection(conn).is_broken => {
                let is_slow = run.random.one_in(3);
                run.within(if is_slow { run.plan.outage } else { run.plan.latency }, action);
            }
            Task::NoticeClose(conn, side) => {
                let last = self.last_arrivals.get(&(conn, side)).copied().unwrap_or_default();
                run.schedule.at(last.max(run.now()) + run.plan.latency, action);
            }
            Task::FinishWrite(..) | Task::FinishRead(..) | Task::FinishCommit(..) => {
                run.within(run.plan.disk_latency, action);
            }
        }
    }

    /// Does a task whose time has come, or has it fail.
    pub(crate) fn perform(&mut self, run: &mut Run, task: Task) {
        match task {
            Task::Dial(link) | Task::Redial(link) => return self.dial(run, link),
            // Each arrival that is left out costs the stream one more frame of its tail.
            Task::Arrive(conn, _)
                if run.world.connection(conn).is_broken && run.random.one_in(2) =>
            {
                return run.report.count(Case::FramesLost);
            }
            Task::FinishWrite(relay, _) => self.set_disk(run, relay, Case::RelayWriteFailed),
            Task::FinishRead(relay, _) => self.set_disk(run, relay, Case::RelayReadFailed),
            _ => {}
        }
        run.world.perform(task);
    }

    fn draw_arrival(&mut self, run: &mut Run, conn: ConnId, side: Side) -> Tick {
        let connection = run.world.connection(conn);
        let agent = connection.agent.expect("a run has no raw connection");
        let start = run.now().max(self.partitioned_until(agent, connection.relay));
        let mut arrival = start + run.random.up_to(run.plan.latency);
        // A lost packet is sent again, and everything behind it waits.
        if !run.facts.is_healed && !run.plan.loss_delay.is_zero() && run.random.one_in(40) {
            run.report.count(Case::PacketLoss);
            arrival += run.random.up_to(run.plan.loss_delay);
        }
        let last = self.last_arrivals.entry((conn, side)).or_default();
        *last = arrival.max(*last);
        *last
    }

    fn dial(&self, run: &mut Run, link: Link) {
        let relay = &run.world.relays[link.relay];
        let skew = run.world.agents[link.agent].clock.offset_ms().abs_diff(relay.clock.offset_ms());
        if run.now() < self.partitioned_until(link.agent, link.relay) {
            run.world.fail_dial(link, None);
        } else if relay.is_running() && ms(skew) > run.plan.network.limits.max_skew {
            run.report.count(Case::ClockRefusal);
            run.facts.has_refused_a_connection = true;
            run.world.fail_dial(link, Some(Code::CLOCK));
        } else {
            run.world.perform(Task::Dial(link));
        }
    }

    fn set_disk(&self, run: &mut Run, relay: RelayId, failure: Case) {
        let fails = self.failing_disks.get(&relay).is_some_and(|&until| run.now() < until);
        run.world.relays[relay].disk_fails = fails;
        if fails {
            run.report.count(failure);
        }
    }

    fn partitioned_until(&self, agent: AgentId, relay: RelayId) -> Tick {
        self.partitions.get(&(agent, relay)).copied().unwrap_or_default()
    }
}
