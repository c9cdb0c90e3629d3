//! Consumers of one address that wake from a pause, and find that another has gone ahead.

use mirrornet_agent::pool::Event as PoolEvent;
use mirrornet_common::{Address, Arrival, Frame, Now, Timestamp};
use mirrornet_world::*;

#[test]
fn a_standby_waits_for_the_earlier_message_that_its_old_leader_still_holds() {
    let Takeover { mut w, old, new, held } = Takeover::of(1);
    // Both are candidates when it wakes, and the standby has the better claim.
    w.pass(3200 * MILLISECOND);
    resume(&mut w, old);
    assert!(leads(&w, new));
    assert!(take(&mut w, new).is_none());

    w.call(old, |it: &mut ConsumerProcess, now| it.acknowledge(now, &held[0]));
    w.pass(SECOND);
    assert_eq!(take(&mut w, new).unwrap().number(), 1);
    assert_eq!(take(&mut w, new).unwrap().number(), 2);
}

#[test]
fn an_old_leader_loses_the_messages_that_follow_one_which_its_standby_has_begun() {
    let Takeover { mut w, old, new, held } = Takeover::of(3);
    for relay in &mut w.relays {
        relay.tamper = |frame| match frame {
            Frame::Vote(vote) if vote.header.to.inbox.is_none() && vote.header.first > 0 => None,
            other => Some(other),
        };
    }
    w.pass(10 * SECOND);
    assert_eq!(take(&mut w, new).unwrap().number(), 0);
    resume(&mut w, old);

    let events = w.call(old, |it: &mut ConsumerProcess, _| it.take_events()).unwrap();
    let taken = events.into_iter().filter_map(|event| match event {
        PoolEvent::Taken(id) => Some(id),
        _ => None,
    });
    assert!(taken.eq(held.iter().map(Arrival::id)));
}

#[test]
fn a_candidate_that_was_paused_as_it_listened_leads_only_once_the_relays_have_answered() {
    let mut w = ManualWorld::new(3);
    // With a relay down, it cannot be sure that it is alone.
    w.kill(2);
    let bob = start(&mut w, 1 << 64, START);
    assert!(!leads(&w, bob));
    w.call(bob, |it: &mut ConsumerProcess, _| it.set_paused(true));
    w.pass(2 * SECOND);

    w.call(bob, |it: &mut ConsumerProcess, now| {
        it.set_paused(false);
        it.handle_timeout(now);
    });
    assert!(!leads(&w, bob));
    w.run();
    assert!(leads(&w, bob));
}

#[test]
fn a_standby_counts_none_of_its_own_pause_as_its_leaders_silence() {
    let mut w = ManualWorld::new(3);
    let old = start(&mut w, 1 << 64, START);
    let new = start(&mut w, 2 << 64, START);
    set_paused(&mut w, new, true);
    w.pass(2800 * MILLISECOND);
    set_paused(&mut w, old, true);
    set_paused(&mut w, new, false);
    takes_over_in_turn(&mut w, old, new);
}

#[test]
fn a_candidate_waits_out_the_lease_of_a_leader_whose_claim_it_reads_late() {
    let mut w = ManualWorld::new(3);
    let gone = start(&mut w, 1 << 64, START);
    set_paused(&mut w, gone, true);
    let new = start(&mut w, 2 << 64, START);
    w.pass(2 * SECOND);
    set_paused(&mut w, new, true);
    let old = start(&mut w, 3 << 64, START);
    w.pass(4 * SECOND);
    set_paused(&mut w, old, true);
    set_paused(&mut w, new, false);
    takes_over_in_turn(&mut w, old, new);
}

#[test]
fn a_consumer_that_reconnects_waits_for_a_newcomer_that_was_alone_meanwhile() {
    for is_named in [false, true] {
        let mut w = ManualWorld::new(3);
        let leaving = is_named.then(|| start(&mut w, 1 << 64, START));
        let returning = start(&mut w, 2 << 64, START);
        w.disconnect(returning);
        if let Some(leaving) = leaving {
            w.call(leaving, |it: &mut ConsumerProcess, now| it.stop(now));
            w.run();
            w.stop_agent(leaving);
            w.run();
        }
        let newcomer = start(&mut w, 3 << 64, START);
        set_paused(&mut w, newcomer, true);
        w.reconnect(returning);
        takes_over_in_turn(&mut w, newcomer, returning);
    }
}

/// Of three messages, the `old` leader has taken some and has just been paused.
struct Takeover {
    w: ManualWorld,
    old: AgentId,
    new: AgentId,
    held: Vec<Arrival>,
}

impl Takeover {
    fn of(count: usize) -> Self {
        let mut w = ManualWorld::new(3);
        let old = start(&mut w, 1 << 64, START);
        let new = start(&mut w, 2 << 64, Timestamp(START.0 - 1));
        let alice = w.lane("alice", "bob");
        (0..3).for_each(|_| _ = w.send(alice, "m"));
        let held = (0..count).map(|_| take(&mut w, old).unwrap()).collect();
        w.call(old, |it: &mut ConsumerProcess, _| it.set_paused(true));
        Self { w, old, new, held }
    }
}

/// Starts a consumer that ranks as if it had been running `since` then.
fn start(w: &mut ManualWorld, run: u128, since: Timestamp) -> AgentId {
    let address: Address = "bob".parse().unwrap();
    let agent = w.add_agent(address.agent.clone());
    let now = Now { wall: since, ..w.now };
    let process = ConsumerProcess::new(now, network(3).into(), address, run, false, None);
    w.start_agent(agent, process);
    w.pass(SECOND / 2);
    agent
}

fn leads(w: &ManualWorld, agent: AgentId) -> bool {
    w.agents[agent].process::<ConsumerProcess>().unwrap().pool().term().is_some()
}

/// The `old` leader is paused, and could start work if it woke. The `new` one leads once it could not.
fn takes_over_in_turn(w: &mut ManualWorld, old: AgentId, new: AgentId) {
    let may_start =
        |w: &ManualWorld| w.agents[old].process::<ConsumerProcess>().unwrap().may_start(w.now);
    assert!(leads(w, old) && may_start(w));
    for _ in 0..45 {
        w.pass(100 * MILLISECOND);
        assert!(!(may_start(w) && leads(w, new)), "both lead at {:?}", w.now.tick);
    }
    assert!(leads(w, new));
}

fn set_paused(w: &mut ManualWorld, agent: AgentId, is_paused: bool) {
    w.call(agent, |it: &mut ConsumerProcess, now| {
        it.set_paused(is_paused);
        it.handle_timeout(now);
    });
}

fn resume(w: &mut ManualWorld, agent: AgentId) {
    set_paused(w, agent, false);
    w.pass(3 * SECOND);
}

fn take(w: &mut ManualWorld, agent: AgentId) -> Option<Arrival> {
    let poll = |it: &mut ConsumerProcess, now| it.call(now, |pool, to| pool.poll_task(now, to));
    w.call(agent, poll).flatten().map(|task| task.arrival)
}
