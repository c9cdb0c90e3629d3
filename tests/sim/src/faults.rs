//! What goes wrong for honest hosts, and how it is put right.

use mirrornet_common::{RelaySet, Tick};
use mirrornet_transport::ConnId;
use mirrornet_world::{Clock, PendingWrite, RelayId};

use crate::{
    consumer::Consumer, coverage::Case, facts::RoundFacts, producer::Producers, random::ms,
    run::Run, schedule::Action, scheduler::Scheduler,
};

const TWO_DAYS_MS: i64 = 2 * 24 * 60 * 60 * 1000;

/// Causes one fault, of a kind that the run's level allows.
pub(crate) fn strike(
    run: &mut Run,
    scheduler: &mut Scheduler,
    producers: &mut Producers,
    consumers: &mut [Consumer],
) {
    let relay = run.random.below(run.world.relays.len());
    let producer = producers.pick(run);
    let consumer = run.random.below(consumers.len());
    let until = run.now() + run.random.up_to(run.plan.outage);
    match run.random.below(if run.plan.is_severe() { 23 } else { 14 }) {
        0..=2 => {
            let conns = run.world.connections_of(relay);
            if !conns.is_empty() {
                run.report.count(Case::ConnectionCut);
                run.world.break_connection(run.random.pick(&conns));
            }
        }
        3..=4 => partition(run, scheduler, until),
        5..=7 => crash_relay(run, relay, until),
        8..=10 => {
            run.report.count(Case::ReceiverCrash);
            consumers[consumer].kill(run);
            run.schedule.at(until, Action::StartReceiver(consumer));
        }
        11..=12 => {
            run.report.count(Case::SenderCrash);
            producers.kill(run, producer);
        }
        13 => producers.delete_or_restore_anchors(run, producer),
        14..=16 => scheduler.fail_disk(relay, until),
        17 if run.random.one_in(2) => {
            run.report.count(Case::RelayWiped);
            run.world.kill_relay(relay, PendingWrite::Lost);
            run.world.relays[relay].disk.clear();
            run.facts.note_lost(relay, |_| true);
            run.schedule.at(until, Action::StartRelay(relay));
        }
        17 => run.all_relays().iter().for_each(|relay| crash_relay(run, relay, until)),
        18 => {
            run.report.count(Case::StateLost);
            consumers[consumer].lose_state(run);
            run.schedule.at(until, Action::StartReceiver(consumer));
        }
        19 => {
            // The jump outlasts every ttl, and is put right later or in the recovery.
            run.report.count(Case::ClockJump);
            let clock = &mut run.world.agents[consumer].clock;
            clock.set(if clock.offset_ms() > TWO_DAYS_MS / 2 { 0 } else { TWO_DAYS_MS });
        }
        _ => {
            run.report.count(Case::ClockStep);
            let size = run.random.pick(&[1000, 1000, 10_000, 10_000, 10_000_000]);
            let step = run.random.below(2 * size) as i64 - size as i64;
            let host = run.random.below(host_count(run));
            let clock = clock_of(run, host);
            clock.set(clock.offset_ms() + step);
        }
    }
}

/// Sets each clock off by up to half of `max_skew`, so that any two are within it.
pub(crate) fn skew_clocks(run: &mut Run) {
    let most = run.plan.network.limits.max_skew.as_millis() as usize;
    for host in 0..host_count(run) {
        let offset_ms = run.random.below(most) as i64 - most as i64 / 2;
        clock_of(run, host).set(offset_ms);
    }
}

/// Restores an honest majority of each route set, and sometimes no more than that.
pub(crate) fn heal_relays(run: &mut Run, scheduler: &mut Scheduler) {
    scheduler.repair_disks();
    if run.plan.is_severe() {
        skew_clocks(run);
    }
    let sets = run.plan.revisions.route_sets();
    for relay in run.all_relays().iter() {
        let faulty = run.facts.liars | run.facts.left_dead | RelaySet::only(relay);
        let is_spare =
            !run.facts.liars.contains(relay) && !sets.iter().any(|set| set.is_met_by(faulty));
        if is_spare && run.plan.is_severe() && run.random.one_in(4) {
            run.report.count(Case::RelayLeftDead);
            run.facts.left_dead.insert(relay);
            kill_relay(run, relay);
        } else {
            run.world.start_relay(relay);
        }
    }
}

/// Moves every clock past every expiry.
pub(crate) fn expire_everything(run: &mut Run) {
    let now = run.world.now.wall;
    let hosts = 0..host_count(run);
    let ahead = hosts.clone().map(|host| clock_of(run, host).peak().since(now)).max();
    let step = ahead.unwrap_or_default() + run.plan.network.limits.max_ttl + ms(60_000);
    hosts.for_each(|host| clock_of(run, host).set(step.as_millis() as i64));
    // A relay believes its clock once an agent has connected by it.
    for relay in run.all_relays().iter() {
        let name = run.world.agents[0].name.clone();
        run.world.call_relay(relay, |machine, now| {
            machine.handle_open(now, ConnId::MAX, name);
            machine.handle_close(now, ConnId::MAX);
        });
    }
}

fn crash_relay(run: &mut Run, relay: RelayId, until: Tick) {
    run.report.count(Case::RelayCrash);
    kill_relay(run, relay);
    run.schedule.at(until, Action::StartRelay(relay));
}

/// A write that was under way has happened wholly or not at all.
fn kill_relay(run: &mut Run, relay: RelayId) {
    let write = if run.random.one_in(3) { PendingWrite::Kept } else { PendingWrite::Lost };
    if write == PendingWrite::Lost && run.world.relays[relay].is_writing() {
        run.report.count(Case::RelayWriteLost);
    }
    run.world.kill_relay(relay, write);
    run.facts.note_lost(relay, RoundFacts::is_volatile);
}

/// Cuts some agents off from some relays. Each connection across the cut waits or dies.
fn partition(run: &mut Run, scheduler: &mut Scheduler, until: Tick) {
    run.report.count(Case::Partition);
    let relays: RelaySet = run.all_relays().iter().filter(|_| run.random.one_in(2)).collect();
    for agent in 0..run.world.agents.len() {
        let is_cut_off = run.random.one_in(2);
        for relay in relays.iter().filter(|_| is_cut_off) {
            scheduler.partition(agent, relay, until);
            if let Some(conn) = run.world.agents[agent].connection_to(relay)
                && run.random.one_in(3)
            {
                run.world.break_connection(conn);
            }
        }
    }
}

fn host_count(run: &Run) -> usize {
    run.world.relays.len() + run.world.agents.len()
}

/// The relays' hosts come first, and then the agents'.
fn clock_of(run: &mut Run, host: usize) -> &mut Clock {
    match host.checked_sub(run.world.relays.len()) {
        Some(agent) => &mut run.world.agents[agent].clock,
        None => &mut run.world.relays[host].clock,
    }
}
