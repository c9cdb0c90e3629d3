//! How a run's later revisions reach its relays and agents, each in its own time.

use mirrornet_world::{AgentId, ConsumerProcess, ReceiverProcess, RelayId, SenderProcess};

use crate::{coverage::Case, liars::Liars, revisions::Aftermath, run::Run, schedule::Action};

pub(crate) fn schedule(run: &mut Run) {
    let revisions = &run.plan.revisions;
    for (number, revision) in revisions.all.iter().enumerate().skip(1) {
        // A relay that is behind refuses a moved agent's mail, which is a fault like any other.
        for relay in 0..run.world.relays.len() {
            let delay = run.random.up_to(revision.spread) * run.plan.is_severe().into();
            run.schedule.at(revision.from + delay, Action::ReviseRelay(relay, number));
        }
        for agent in 0..run.world.agents.len() {
            if revisions.aftermath == Aftermath::Overlap && run.random.one_in(4) {
                run.report.count(Case::StayedBehind);
            } else {
                let at = revision.from + run.random.up_to(revision.spread);
                run.schedule.at(at, Action::ReviseAgent(agent));
            }
        }
    }
    // Under severe faults, a clock that is set back before a restart does bring the old set back.
    if let Aftermath::Lapse(past) = revisions.aftermath
        && !run.plan.is_severe()
    {
        run.schedule.at(past, Action::CompromiseRetired);
    }
}

pub(crate) fn revise_relay(run: &mut Run, relay: RelayId, revision: usize) {
    let network = run.plan.revisions.all[revision].network_of_relay(relay);
    run.world.relays[relay].network = network.clone();
    run.world.call_relay(relay, |machine, _| machine.handle_network(network));
}

/// An agent takes the next revision. The links of a set that lapses are left up, so that the
/// machines alone must keep its deadline.
pub(crate) fn revise_agent(run: &mut Run, agent: AgentId) {
    run.facts.revisions_taken[agent] += 1;
    if !run.world.agents[agent].is_running() {
        return;
    }
    run.report.count(Case::Revised);
    if run.is_consumer(agent) {
        let network = run.home(agent, agent).network.clone();
        run.world
            .call(agent, |it: &mut ConsumerProcess, now| it.change_network(now, network.clone()));
        let change = |it: &mut ReceiverProcess, now| it.change_network(now, &network);
        if run.world.call(agent, change).is_some_and(|reused| !reused.is_empty()) {
            run.report.count(Case::IndexReused);
        }
    } else {
        if has_mail_for_a_mover(run, agent) {
            run.report.count(Case::MovedWithMailInFlight);
        }
        let networks = run.revision(agent).networks_for(&run.world.agents[agent].name);
        run.world.call(agent, |it: &mut SenderProcess, now| it.change_networks(now, networks));
    }
}

/// Once the deadline has passed, the liars take every relay that is in no consumer's home.
pub(crate) fn compromise_retired(run: &mut Run, liars: &Liars) {
    let consumers = 0..run.plan.consumers.len();
    let homes = consumers.map(|agent| run.home(agent, agent).current.members());
    let retired = homes.fold(run.all_relays(), |others, home| others - home);
    liars.compromise(run, retired);
    if run.homes_of(0).any(|home| home.current.is_met_by(run.facts.liars)) {
        run.report.count(Case::LapsedSetTaken);
    }
}

/// Whether a producer is waiting for the outcome of a message whose recipient is moving.
fn has_mail_for_a_mover(run: &Run, agent: AgentId) -> bool {
    let life = run.world.agents[agent].life();
    run.facts.lanes.values().any(|lane| {
        (lane.producer, lane.producer_life) == (agent, life)
            && run.home(agent, lane.consumer).is_move()
            && lane
                .messages
                .iter()
                .any(|message| message.header.is_some() && message.sent.is_none())
    })
}
