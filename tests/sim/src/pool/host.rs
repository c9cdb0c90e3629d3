//! The host of one consumer, whose process starts, stops, is killed, is paused and is cut off.

use std::mem;

use mirrornet_agent::{attempts::Handling, pool::Event};
use mirrornet_common::Tick;
use mirrornet_world::{AgentId, ConsumerProcess, PendingWrite, Process, Side, StateDir, Task};

use super::{
    history::{History, Holder},
    worker::{Journal, Worker},
};
use crate::{
    coverage::Case,
    random::ms,
    run::Run,
    schedule::{Action, PoolAction, WorkerAction},
    scheduler::Scheduler,
};

pub(super) struct Host {
    agent: AgentId,
    pub is_shared: bool,
    pub handling: Handling,
    pub state: State,
    worker: Option<Worker>,
    /// What its application would have done, while it is paused.
    postponed: Option<Vec<WorkerAction>>,
    /// When its last pause or cut ends.
    recovers_at: Tick,
}

/// What each run of a consumer finds.
#[derive(Clone)]
pub(super) enum State {
    /// A directory that lasts, which other hosts may have too.
    Lasting(StateDir, Journal),
    /// An empty directory.
    Fresh,
    Memory,
}

impl Host {
    pub(super) fn new(agent: AgentId, is_shared: bool, handling: Handling, state: State) -> Self {
        let recovers_at = Tick::ZERO;
        Self { agent, is_shared, handling, state, worker: None, postponed: None, recovers_at }
    }

    /// Its process, if one is running.
    pub(super) fn holder(&self) -> Option<Holder> {
        self.worker.as_ref().map(|worker| worker.holder)
    }

    /// Whether it has a process that is not stopping, paused or cut off.
    pub(super) fn is_well(&self, now: Tick) -> bool {
        self.worker.as_ref().is_some_and(|worker| !worker.is_closing) && self.recovers_at < now
    }

    /// Whether it leads, and may start work now.
    pub(super) fn leads(&self, run: &mut Run) -> bool {
        let host = &mut run.world.agents[self.agent];
        let now = host.clock.read(run.world.now);
        let process = host.process::<ConsumerProcess>().filter(|_| host.is_running());
        process.is_some_and(|it| it.pool().term().is_some() && it.may_start(now))
    }

    pub(super) fn start(&mut self, run: &mut Run, history: &History) {
        if self.worker.is_some() {
            return;
        }
        if run.now() < self.recovers_at {
            return run.schedule.at(self.recovers_at, Action::Pool(PoolAction::Start(self.agent)));
        }
        let (dir, journal) = match &self.state {
            State::Lasting(dir, journal) => (Some(dir.clone()), journal.clone()),
            State::Fresh => (Some(StateDir::new(run.random.id())), Journal::default()),
            State::Memory => (None, Journal::default()),
        };
        let network = run.home(self.agent, self.agent).network.clone();
        let address = run.plan.consumers[self.agent].address.clone();
        let now = run.world.agents[self.agent].clock.read(run.world.now);
        let id = run.random.id();
        run.report.log(format_args!("  host {} starts consumer {id} = {id:x}", self.agent));
        let process = ConsumerProcess::new(now, network, address, id, self.is_shared, dir);
        run.world.start_agent(self.agent, process);
        let holder = (self.agent, run.world.agents[self.agent].life());
        let mut worker =
            Worker::new(run, holder, self.is_shared, self.handling, history.limit, journal);
        worker.wake(run, run.now());
        self.worker = Some(worker);
    }

    /// Its process has been called, so it may have news for the application, or have left.
    pub(super) fn poll(&mut self, run: &mut Run) {
        let process = run.world.agents[self.agent].process_mut::<ConsumerProcess>();
        let (Some(worker), Some(process)) = (&mut self.worker, process) else { return };
        let has_ended = process.has_ended();
        for (to, signal) in process.take_sent() {
            run.report.log(format_args!("  host {} tells {to:?}: {:?}", self.agent, signal.body));
        }
        for event in process.take_events() {
            match event {
                Event::Ready => {
                    let at = run.now() + run.random.up_to(ms(1));
                    worker.wake(run, at);
                }
                Event::Taken(_) => run.report.count(Case::TaskTaken),
                Event::StandsBy => run.report.count(Case::StoodBy),
                Event::Confirmed | Event::Control(_) | Event::Lost(_) | Event::Stalled(_) => {}
            }
        }
        if has_ended {
            run.report.count(Case::ConsumerStopped);
            self.end(run);
            run.world.stop_agent(self.agent);
        }
    }

    pub(super) fn work(&mut self, run: &mut Run, history: &mut History, action: WorkerAction) {
        match (&mut self.postponed, &mut self.worker) {
            (Some(postponed), _) => postponed.push(action),
            (None, Some(worker)) => worker.act(run, history, action),
            (None, None) => {}
        }
    }

    pub(super) fn kill(&mut self, run: &mut Run, history: &mut History) {
        let Some(holder) = self.holder() else { return };
        run.report.count(Case::ConsumerKilled);
        history.note_outage(holder, run.now(), run.now(), false);
        self.end(run);
        run.world.kill_agent(self.agent, PendingWrite::Lost);
    }

    /// The relays may give up its connections meanwhile.
    pub(super) fn pause(&mut self, run: &mut Run, history: &mut History, until: Tick) {
        let Some(holder) = self.holder() else { return };
        run.report.count(Case::ConsumerPaused);
        self.postponed = Some(Vec::new());
        run.world.call(self.agent, |it: &mut ConsumerProcess, _| it.set_paused(true));
        run.schedule.at(until, Action::Pool(PoolAction::Resume(holder)));
        history.note_outage(holder, run.now(), until, false);
        self.recovers_at = until;
    }

    /// Either its application or its links get to run first.
    pub(super) fn resume(&mut self, run: &mut Run, history: &mut History) {
        let catch_up = |it: &mut ConsumerProcess, now| it.handle_timeout(now);
        run.world.call(self.agent, |it: &mut ConsumerProcess, _| it.set_paused(false));
        if run.random.one_in(2) {
            run.world.call(self.agent, catch_up);
        }
        for action in mem::take(&mut self.postponed).into_iter().flatten() {
            self.work(run, history, action);
        }
        run.world.call(self.agent, catch_up);
    }

    /// Cuts it off from every relay. Its connections either all wait or all die.
    pub(super) fn cut_off(
        &mut self,
        run: &mut Run,
        history: &mut History,
        scheduler: &mut Scheduler,
        until: Tick,
    ) {
        let Some(holder) = self.holder() else { return };
        run.report.count(Case::ConsumerCutOff);
        let is_disconnected = run.random.one_in(2);
        for relay in run.all_relays().iter() {
            scheduler.partition(self.agent, relay, until);
            let conn = run.world.agents[self.agent].connection_to(relay);
            if let Some(conn) = conn.filter(|_| is_disconnected) {
                run.world.break_connection(conn);
                run.schedule.at(until, Action::Perform(Task::NoticeClose(conn, Side::Agent)));
            }
        }
        history.note_outage(holder, run.now(), until, is_disconnected);
        self.recovers_at = until;
    }

    /// Its process is ending, and another is to follow.
    fn end(&mut self, run: &mut Run) {
        let process = run.world.agents[self.agent].process::<ConsumerProcess>();
        process.into_iter().for_each(ConsumerProcess::drop_lock);
        self.worker = None;
        self.postponed = None;
        let delay = ms(run.random.pick(&[1, 300, 5000]));
        run.within(delay, Action::Pool(PoolAction::Start(self.agent)));
    }
}
