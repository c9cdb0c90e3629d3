//! A leader that was paused comes back, and still holds messages that its standby now answers for.

use mirrornet_agent::pool::Event as PoolEvent;
use mirrornet_common::{Address, Arrival};
use mirrornet_world::*;

#[test]
fn a_standby_waits_for_the_earlier_message_that_its_old_leader_still_holds() {
    let Takeover { mut w, old, new, held } = Takeover::of(1);
    resume(&mut w, old);
    assert!(take(&mut w, new).is_none());

    w.call(old, |it: &mut ConsumerProcess, now| it.acknowledge(now, &held[0]));
    w.pass(SECOND);
    assert_eq!(take(&mut w, new).unwrap().number(), 1);
    assert_eq!(take(&mut w, new).unwrap().number(), 2);
}

#[test]
fn an_old_leader_loses_the_messages_that_follow_one_which_its_standby_has_begun() {
    let Takeover { mut w, old, new, held } = Takeover::of(3);
    assert_eq!(take(&mut w, new).unwrap().number(), 0);
    resume(&mut w, old);

    let events = w.call(old, |it: &mut ConsumerProcess, _| it.take_events()).unwrap();
    let taken = events.into_iter().filter_map(|event| match event {
        PoolEvent::Taken(id) => Some(id),
        _ => None,
    });
    assert!(taken.eq(held.iter().map(Arrival::id)));
    assert_eq!(take(&mut w, new).unwrap().number(), 1);
}

/// Of three messages, the `old` leader has taken some and is paused, and the `new` one leads.
struct Takeover {
    w: ManualWorld,
    old: AgentId,
    new: AgentId,
    held: Vec<Arrival>,
}

impl Takeover {
    fn of(count: usize) -> Self {
        let mut w = ManualWorld::new(3);
        let old = start(&mut w, 1 << 64);
        let new = start(&mut w, 2 << 64);
        let alice = w.lane("alice", "bob");
        (0..3).for_each(|_| _ = w.send(alice, "m"));
        let held = (0..count).map(|_| take(&mut w, old).unwrap()).collect();
        w.call(old, |it: &mut ConsumerProcess, _| it.set_paused(true));
        w.pass(10 * SECOND);
        assert!(w.agents[new].process::<ConsumerProcess>().unwrap().may_start(w.now));
        Self { w, old, new, held }
    }
}

fn start(w: &mut ManualWorld, run: u128) -> AgentId {
    let address: Address = "bob".parse().unwrap();
    let agent = w.add_agent(address.agent.clone());
    let process = ConsumerProcess::new(w.now, network(3).into(), address, run, false, None);
    w.start_agent(agent, process);
    w.pass(SECOND);
    agent
}

fn resume(w: &mut ManualWorld, agent: AgentId) {
    w.call(agent, |it: &mut ConsumerProcess, now| {
        it.set_paused(false);
        it.handle_timeout(now);
    });
    w.pass(2 * SECOND);
}

fn take(w: &mut ManualWorld, agent: AgentId) -> Option<Arrival> {
    let poll = |it: &mut ConsumerProcess, now| it.call(now, |pool, to| pool.poll_task(now, to));
    w.call(agent, poll).flatten().map(|task| task.arrival)
}
