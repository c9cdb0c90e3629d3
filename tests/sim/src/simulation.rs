//! The main loop, and a run's three phases: the faults, the recovery and the draining.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mirrornet_common::Tick;
use mirrornet_world::{Event, SenderProcess, Task};

use crate::{
    calls::Calls,
    checks::{ending, events},
    consumer::Consumer,
    coverage::Case,
    faults,
    liars::Liars,
    options::Options,
    pool::PoolRun,
    producer::Producers,
    random::ms,
    report::{Check, Failure, Pass, ensure},
    rollout,
    run::Run,
    schedule::Action,
    scheduler::Scheduler,
};

/// A run that needs more turns than this is going round in circles.
const MAX_TURNS: u64 = 10_000_000;
/// How long an honest majority has to do all that it owes.
const RECOVERY: Tick = ms(120_000);

/// Runs one seed to its end, or to the first promise that it breaks.
pub fn run(seed: u64, options: Options) -> Result<Pass, Failure> {
    let mut simulation = Simulation::new(Run::new(seed, options));
    let ended = catch_unwind(AssertUnwindSafe(|| {
        if options.pool {
            return simulation.run_pool();
        }
        simulation.send_under_faults();
        simulation.recover();
        simulation.drain();
    }));
    let Run { mut report, world, .. } = simulation.run;
    if let Err(panic) = ended {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        report.fail(Check::NoPanic, text.unwrap_or("a panic").into());
    }
    report.finish(world.now.tick)
}

struct Simulation {
    run: Run,
    scheduler: Scheduler,
    consumers: Vec<Consumer>,
    producers: Producers,
    calls: Option<Calls>,
    pool: Option<PoolRun>,
    liars: Liars,
    turns: u64,
}

impl Simulation {
    fn new(mut run: Run) -> Self {
        let consumers = (0..run.plan.plain_consumers).map(|_| Consumer::new(&mut run)).collect();
        let calls = (run.plan.callers > 0).then(|| Calls::new(&mut run));
        let producers = Producers::new(&mut run);
        let liars = Liars::new(&mut run);
        let scheduler = Scheduler::default();
        Self { run, scheduler, consumers, producers, calls, pool: None, liars, turns: 0 }
    }

    /// The faults end by themselves. Then every task must be finished, and one consumer must lead.
    fn run_pool(&mut self) {
        let run = &mut self.run;
        run.all_relays().iter().for_each(|relay| run.world.start_relay(relay));
        self.pool = Some(PoolRun::new(run));
        faults::skew_clocks(run);
        rollout::schedule(run);
        let length = run.plan.length;
        self.run_until(length);
        self.run.facts.is_healed = true;
        while !self.run.report.has_failed() {
            self.run_until(self.run.now() + ms(1000));
            let run = &mut self.run;
            match self.pool.as_ref().and_then(|pool| pool.first_debt(run)) {
                None => return self.liars.wipe(run),
                Some((check, what)) if run.now() >= length + RECOVERY => {
                    run.report.fail(check, what)
                }
                Some(_) => {}
            }
        }
    }

    fn send_under_faults(&mut self) {
        let run = &mut self.run;
        let length = run.plan.length;
        faults::skew_clocks(run);
        rollout::schedule(run);
        run.all_relays().iter().for_each(|relay| run.world.start_relay(relay));
        for agent in 0..self.consumers.len() {
            let starts_late = run.plan.faults > 0 && run.random.one_in(4);
            run.within(length * 2 * starts_late.into(), Action::StartReceiver(agent));
        }
        self.calls.iter_mut().for_each(|calls| calls.start(run));
        for _ in 0..run.plan.bursts {
            let agent = self.producers.pick(run);
            run.within(length, Action::Burst(agent));
            run.within(length, Action::DropIdleHomes(agent));
        }
        (0..run.plan.faults).for_each(|_| run.within(length, Action::Fault));
        self.run_until(length);
    }

    /// Honest hosts stop failing, and all that is owed must happen. The liars go on lying.
    fn recover(&mut self) {
        let run = &mut self.run;
        run.report.log(format_args!("the recovery begins"));
        run.facts.is_healed = true;
        faults::heal_relays(run, &mut self.scheduler);
        self.consumers.iter_mut().for_each(|consumer| consumer.start(run));
        self.calls.iter_mut().for_each(|calls| calls.start(run));
        self.run_until_nothing_is_owed(false);
        self.consumers.iter_mut().for_each(|consumer| consumer.restart_if_careless(&mut self.run));
        self.run_until_nothing_is_owed(true);
        ending::check_order(&mut self.run);
    }

    /// The senders end, the liars are wiped and all mail expires. Nothing may be left.
    fn drain(&mut self) {
        self.run.report.log(format_args!("the draining begins"));
        self.producers.stop_all(&mut self.run);
        self.calls.iter_mut().for_each(|calls| calls.stop(&mut self.run));
        self.liars.wipe(&mut self.run);
        faults::expire_everything(&mut self.run);
        let limit = self.run.now() + RECOVERY;
        self.run_until(limit);
        ensure!(self.run, Drained, self.next_due().is_none(), "timers run on with nothing to do");
        ending::check_drained(&mut self.run);
    }

    fn run_until_nothing_is_owed(&mut self, acknowledged: bool) {
        let limit = self.run.now() + RECOVERY;
        while !self.run.report.has_failed() {
            self.run_until(self.run.now() + ms(1000));
            if let Some(calls) = self.calls.as_mut().filter(|_| acknowledged) {
                calls.end_waits(&mut self.run);
            }
            match ending::first_debt(&self.run, acknowledged) {
                None => return,
                Some((check, what)) if self.run.now() >= limit => self.run.report.fail(check, what),
                Some(_) => {}
            }
        }
    }

    /// Does all that is due by `limit`, and moves the time there. A failure stops the time.
    fn run_until(&mut self, limit: Tick) {
        while !self.run.report.has_failed() {
            self.take_output();
            self.turns += 1;
            ensure!(self.run, NoSpin, self.turns < MAX_TURNS, "the run never ends");
            if self.run.report.has_failed() || self.run.world.step() {
                continue;
            }
            let Some(next) = self.next_due().filter(|&next| next <= limit) else {
                return self.run.world.advance_to(limit);
            };
            self.run.world.advance_to(next);
            let now = self.run.now();
            let is_action = self.run.schedule.next_due() == Some(next);
            let action = is_action.then(|| self.run.schedule.pop()).flatten();
            self.run.report.hash((now, action));
            match action {
                Some(action) => {
                    self.run.report.log(format_args!("{now:.6?} {action:?}"));
                    self.handle(action);
                }
                None => {
                    self.run.report.log(format_args!("{now:.6?} timers fire"));
                    self.run.world.fire_timers();
                }
            }
        }
    }

    fn next_due(&self) -> Option<Tick> {
        self.run.schedule.next_due().into_iter().chain(self.run.world.next_timeout()).min()
    }

    /// Checks the world's events, passes them on to the applications, and schedules its tasks.
    fn take_output(&mut self) {
        let run = &mut self.run;
        while let Some(event) = run.world.poll_event() {
            if let Some(pool) = &mut self.pool {
                pool.handle_event(run, event);
                continue;
            }
            match (event, &mut self.calls) {
                (Event::Called(agent), Some(calls)) if calls.has_host(agent) => {
                    calls.poll(run, agent)
                }
                (Event::MessageReady(agent), Some(calls)) if calls.has_host(agent) => {
                    run.schedule.at(run.now(), Action::Receive(agent));
                }
                (Event::Called(agent), _) if !run.is_consumer(agent) => {
                    self.producers.poll(run, agent)
                }
                (Event::MessageReady(agent), _) => self.consumers[agent].wake(run),
                (event, _) => events::check(run, event),
            }
        }
        while let Some(task) = run.world.poll_task() {
            self.scheduler.add(run, task);
        }
    }

    fn handle(&mut self, action: Action) {
        let run = &mut self.run;
        let commits_fail = run.plan.is_severe() && !run.facts.is_healed;
        match action {
            Action::Perform(task) if !run.world.is_wanted(task) => {}
            // An inbox that cannot write stops.
            Action::Perform(Task::FinishCommit(agent, _))
                if commits_fail && agent < self.consumers.len() && run.random.one_in(100) =>
            {
                run.report.count(Case::CommitFailed);
                self.consumers[agent].kill(run);
                run.within(run.plan.outage, Action::StartReceiver(agent));
            }
            Action::Perform(task) => self.scheduler.perform(run, task),
            Action::StartRelay(relay) if run.facts.left_dead.contains(relay) => {}
            Action::StartRelay(relay) => run.world.start_relay(relay),
            Action::StartReceiver(agent) => self.consumers[agent].start(run),
            Action::Burst(agent) => self.producers.burst(run, agent),
            Action::DropIdleHomes(agent) => {
                if run.world.call(agent, |it: &mut SenderProcess, _| it.drop_idle_homes())
                    == Some(true)
                {
                    run.report.count(Case::IdleHomeDropped);
                }
            }
            Action::Consume(agent, life, _) if run.world.agents[agent].life() != life => {}
            Action::Consume(agent, _, action) => self.consumers[agent].act(run, action),
            Action::Call(action) => self.calls.iter_mut().for_each(|calls| calls.act(run, action)),
            Action::Pool(action) => {
                self.pool.iter_mut().for_each(|pool| pool.act(run, &mut self.scheduler, action));
            }
            Action::Receive(agent) => self.calls.iter_mut().for_each(|it| it.receive(run, agent)),
            Action::Fault => {
                faults::strike(run, &mut self.scheduler, &mut self.producers, &mut self.consumers);
            }
            Action::ReviseAgent(agent) => rollout::revise_agent(run, agent),
            Action::ReviseRelay(relay, revision) => rollout::revise_relay(run, relay, revision),
            Action::CompromiseRetired => rollout::compromise_retired(run, &self.liars),
        }
    }
}
