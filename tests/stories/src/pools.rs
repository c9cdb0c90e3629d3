//! What a pool's consumers say to each other, and how that grows with their number.

use std::time::Duration;

use mirrornet_agent::pool::{
    Event as PoolEvent, Stall, consumer_address,
    signal::{Body, Identity, Recipient, Signal, Task},
};
use mirrornet_common::{Address, Arrival, Frame};
use mirrornet_world::*;

#[test]
fn workers_that_start_together_find_their_leader_without_writing_to_all() {
    let mut w = ManualWorld::new(3);
    let leader = start(&mut w, 1);
    w.pass(SECOND);
    let workers: Vec<_> = (2..22).map(|place| start(&mut w, place)).collect();
    w.pass(3 * SECOND);
    let latecomer = start(&mut w, 22);
    w.pass(SECOND);

    assert_eq!(leaders(&w, &[leader]), 1);
    for worker in workers.into_iter().chain([latecomer]) {
        let to_all = sent(&mut w, worker).into_iter().filter(|it| it.0 == Recipient::All);
        assert_eq!(to_all.count(), 0);
        assert!(may_start(&w, worker));
    }
}

#[test]
fn few_of_the_workers_that_replace_a_killed_pool_write_to_all() {
    let mut w = ManualWorld::new(3);
    let old = [1, 2].map(|place| start(&mut w, place));
    w.pass(3 * SECOND);
    // The relays take a paused process for a live one, as they do one whose machine has gone.
    old.into_iter().for_each(|agent| set_paused(&mut w, agent, true));
    let workers: Vec<_> = (3..23).map(|place| start(&mut w, place)).collect();
    w.pass(5 * SECOND);

    assert_eq!(leaders(&w, &workers), 1);
    assert!(workers.iter().all(|&worker| may_start(&w, worker)));
    let signals = workers.iter().flat_map(|&worker| sent(&mut w, worker));
    let claims = signals.filter(|(_, signal)| matches!(signal.body, Body::Claim { .. })).count();
    assert!(claims <= 5 * workers.len(), "{claims} claims");
}

#[test]
fn a_member_stays_with_a_leader_that_is_seconds_behind_and_sends_it_fewer_beats() {
    let mut w = ManualWorld::new(3);
    let leader = start(&mut w, 1);
    w.pass(SECOND);
    let member = start(&mut w, 2);
    w.pass(SECOND);
    sent(&mut w, member);
    for _ in 0..5 {
        set_paused(&mut w, leader, true);
        w.pass(2400 * MILLISECOND);
        set_paused(&mut w, leader, false);
        w.run();
    }
    let signals = sent(&mut w, member);
    assert!(signals.iter().all(|(_, signal)| matches!(signal.body, Body::Beat { .. })));
    assert!(signals.len() < 22, "{} beats in 12 s", signals.len());
}

#[test]
fn a_task_costs_its_member_one_signal_and_its_leader_one() {
    const TASKS: usize = 30;
    let mut w = ManualWorld::new(3);
    let leader = start(&mut w, 1);
    w.pass(SECOND);
    let member = start(&mut w, 2);
    let alice = w.lane("alice", "bob");
    (0..=TASKS).for_each(|_| _ = w.send(alice, "m"));
    w.pass(SECOND);
    let mut task = take(&mut w, member);
    [leader, member].into_iter().for_each(|agent| drop(sent(&mut w, agent)));
    for _ in 0..TASKS {
        w.pass(100 * MILLISECOND);
        w.call(member, |it: &mut ConsumerProcess, now| it.acknowledge(now, &task));
        task = take(&mut w, member);
    }
    let count = |signals: Vec<(_, Signal)>, is_counted: fn(&Body) -> bool| {
        signals.iter().filter(|(_, signal)| is_counted(&signal.body)).count()
    };
    assert_eq!(count(sent(&mut w, member), |it| matches!(it, Body::Reports { .. })), TASKS);
    assert_eq!(count(sent(&mut w, leader), |it| matches!(it, Body::Orders { .. })), TASKS);
}

#[test]
fn a_member_is_not_sent_back_to_a_leader_whose_goodbye_it_has_read() {
    let mut w = ManualWorld::new(3);
    let [(leader, old), (successor, next), (member, _)] = three_workers(&mut w);
    set_paused(&mut w, successor, true);
    w.call(leader, |it: &mut ConsumerProcess, now| it.stop(now));
    w.run();
    let Some((_, Signal { body: Body::Join(join), .. })) = sent(&mut w, member).pop() else {
        panic!("it has not joined the successor");
    };

    // That join has overtaken the goodbye.
    tell(&mut w, member, next, Body::Redirect { session: join.session, leader: Some(old) });
    w.pass(100 * MILLISECOND);
    let told: Vec<_> = sent(&mut w, member).into_iter().map(|(to, _)| to).collect();
    assert_eq!(told, [Recipient::One(next.id)]);
}

#[test]
fn a_member_that_reads_two_goodbyes_out_of_order_follows_neither_sender() {
    let mut w = ManualWorld::new(3);
    let [(leader, old), (successor, next), (member, own)] = three_workers(&mut w);
    [leader, successor].into_iter().for_each(|agent| set_paused(&mut w, agent, true));
    for (from, successors) in [(next, vec![own]), (old, vec![next, own])] {
        let goodbye = Body::Goodbye { successors, suspects: Vec::new(), keys: Vec::new() };
        tell(&mut w, member, from, goodbye);
    }
    w.run();
    assert_eq!(leaders(&w, &[member]), 1);
}

#[test]
fn a_slow_members_signals_share_receipts_as_a_quick_ones_do() {
    let mut w = ManualWorld::new(3);
    let [(_, leader), (member, _), (other, _)] = three_workers(&mut w);
    w.call(other, |it: &mut ConsumerProcess, now| it.stop(now));
    let alice = w.lane("alice", "bob");
    (0..8).for_each(|_| _ = w.send(alice, "m"));
    let inbox = consumer_address(&"bob".parse().unwrap(), leader.id);
    let receipts = |w: &ManualWorld| {
        w.relays[0].receipts.iter().filter(|(_, receipt)| receipt.to == inbox).count()
    };
    w.pass(3 * SECOND);
    let before = receipts(&w);
    for _ in 0..8 {
        let task = take(&mut w, member);
        w.pass(SECOND);
        w.call(member, |it: &mut ConsumerProcess, now| it.acknowledge(now, &task));
    }
    let while_busy = receipts(&w);
    assert!(while_busy <= before + 1, "{} receipts", while_busy - before);

    w.pass(3 * SECOND);
    assert!(receipts(&w) > while_busy);
}

#[test]
fn a_task_that_kills_a_new_leader_as_it_starts_is_counted_by_the_next() {
    let mut w = ManualWorld::new(3);
    let leader = start(&mut w, 1);
    w.pass(SECOND);
    let member = start(&mut w, 2);
    let alice = w.lane("alice", "bob");
    w.send(alice, "poison");
    w.pass(SECOND);
    ask(&mut w, leader);
    assert!(poll(&mut w, leader).is_none());
    w.pass(50 * MILLISECOND);
    assert_eq!(poll(&mut w, leader).unwrap().losses, 0);
    w.kill_agent(leader, PendingWrite::Lost);

    w.pass(6 * SECOND);
    ask(&mut w, member);
    assert_eq!(poll(&mut w, member).unwrap().losses, 1);
}

#[test]
fn a_consumer_that_the_relays_keep_from_leading_says_why_once() {
    for stall in [Stall::NoMajority, Stall::ClaimUnheard] {
        let mut w = ManualWorld::new(3);
        w.kill(2);
        match stall {
            Stall::NoMajority => w.kill(1),
            Stall::ClaimUnheard => {
                w.relays[1].tamper = |it| Some(it).filter(|it| !matches!(it, Frame::Vote(_)));
            }
        }
        let bob = start(&mut w, 1);
        w.pass(Duration::from_secs(20));
        let events = w.call(bob, |it: &mut ConsumerProcess, _| it.take_events()).unwrap();
        assert!(matches!(events[..], [PoolEvent::Stalled(why)] if why == stall), "{events:?}");
    }
}

/// Starts a worker, whose id has nothing to do with its place.
fn start(w: &mut ManualWorld, place: u128) -> AgentId {
    let address: Address = "bob".parse().unwrap();
    let agent = w.add_agent(address.agent.clone());
    let run = (place * 0x9e37_79b9_7f4a_7c15) << 64;
    let process = ConsumerProcess::new(w.now, network(3).into(), address, run, true, None);
    w.start_agent(agent, process);
    agent
}

/// A leader and two members, oldest first.
fn three_workers(w: &mut ManualWorld) -> [(AgentId, Identity); 3] {
    let agents = [1, 2, 3].map(|place| {
        let agent = start(w, place);
        w.pass(SECOND);
        agent
    });
    agents.map(|agent| (agent, sent(w, agent)[0].1.from))
}

/// Hands a consumer a signal ahead of any that the relays bring.
fn tell(w: &mut ManualWorld, agent: AgentId, from: Identity, body: Body) {
    let signal = Signal { from, body };
    w.call(agent, |it: &mut ConsumerProcess, now| {
        it.drive(now, |pool, receiver| pool.handle_signal(now, Recipient::All, signal, receiver));
    });
}

fn set_paused(w: &mut ManualWorld, agent: AgentId, is_paused: bool) {
    w.call(agent, |it: &mut ConsumerProcess, now| {
        it.set_paused(is_paused);
        it.handle_timeout(now);
    });
}

fn leaders(w: &ManualWorld, agents: &[AgentId]) -> usize {
    agents.iter().filter(|&&agent| process(w, agent).pool().term().is_some()).count()
}

fn may_start(w: &ManualWorld, agent: AgentId) -> bool {
    process(w, agent).may_start(w.now)
}

fn process(w: &ManualWorld, agent: AgentId) -> &ConsumerProcess {
    w.agents[agent].process().unwrap()
}

fn sent(w: &mut ManualWorld, agent: AgentId) -> Vec<(Recipient, Signal)> {
    w.call(agent, |it: &mut ConsumerProcess, _| it.take_sent()).unwrap()
}

/// Asks for one task, which must come without any time passing.
fn take(w: &mut ManualWorld, agent: AgentId) -> Arrival {
    ask(w, agent);
    poll(w, agent).unwrap().arrival
}

fn ask(w: &mut ManualWorld, agent: AgentId) {
    w.call(agent, |it: &mut ConsumerProcess, now| {
        it.drive(now, |pool, _| pool.work().want(now.tick, 1, false));
    });
    w.run();
}

fn poll(w: &mut ManualWorld, agent: AgentId) -> Option<Task> {
    let poll = |it: &mut ConsumerProcess, now| it.call(now, |pool, to| pool.poll_task(now, to));
    w.call(agent, poll).flatten()
}
