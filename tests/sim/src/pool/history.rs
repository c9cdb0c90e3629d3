//! What has really happened to each task and each consumer of a pool, and P9 as checks against that.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use bytes::Bytes;
use mirrornet_agent::{End, pool::Timing};
use mirrornet_common::{Arrival, MessageId, Quorum, Receipt, RelaySet, Tick};
use mirrornet_world::{AgentId, RelayId};

use crate::{
    coverage::Case,
    plan::Plan,
    report::{Check, ensure},
    run::Run,
};

/// One run of a consumer's process: its host, and that host's life.
pub(super) type Holder = (AgentId, u32);

pub(super) struct History {
    timing: Timing,
    /// How many attempts a task gets.
    pub limit: u32,
    /// Whether every consumer is a standby that runs one sender's tasks one at a time.
    keeps_order: bool,
    /// The relays that lie or fail.
    faulty: RelaySet,
    /// Each route set in turn.
    sets: Vec<Quorum>,
    /// When an overlap of route sets is ended early.
    early_end: Option<Range<Tick>>,
    tasks: BTreeMap<MessageId, TaskFacts>,
    outages: Vec<Outage>,
    /// Whether a consumer has stopped, and so may have taken counts of attempts with it.
    pub has_stopped_any: bool,
}

/// What a task does to its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    FailsAtTimes,
    AlwaysFails,
    KillsItsWorker,
}

struct TaskFacts {
    payload: Bytes,
    effect: Effect,
    is_sent: bool,
    /// The attempts that are under way or have finished it.
    holds: Vec<Hold>,
    failures: u32,
    is_finished: bool,
    receipted: RelaySet,
    first_receipt_at: Option<Tick>,
    /// When every sound relay that its consumer knew of had its receipt.
    safe_at: Option<Tick>,
}

#[derive(Clone, Copy, Debug)]
struct Hold {
    holder: Holder,
    since: Tick,
}

/// A span in which a consumer was dead, paused or cut off.
struct Outage {
    holder: Holder,
    from: Tick,
    until: Tick,
    /// Whether the relays may have taken it for gone while its lease still ran.
    is_disconnected: bool,
}

impl History {
    pub(super) fn new(plan: &Plan, limit: u32, keeps_order: bool, failing: RelaySet) -> Self {
        Self {
            timing: Timing::of(&plan.network),
            limit,
            keeps_order,
            faulty: plan.liars | failing,
            sets: plan.revisions.route_sets(),
            early_end: plan.revisions.early_end(plan.network.limits.max_skew),
            tasks: BTreeMap::new(),
            outages: Vec::new(),
            has_stopped_any: false,
        }
    }

    pub(super) fn note_submitted(&mut self, id: MessageId, payload: Bytes, effect: Effect) {
        let facts = TaskFacts {
            payload,
            effect,
            is_sent: false,
            holds: Vec::new(),
            failures: 0,
            is_finished: false,
            receipted: RelaySet::EMPTY,
            first_receipt_at: None,
            safe_at: None,
        };
        self.tasks.insert(id, facts);
    }

    pub(super) fn note_sent(&mut self, id: &MessageId) {
        self.task(id).is_sent = true;
    }

    pub(super) fn note_outage(
        &mut self,
        holder: Holder,
        from: Tick,
        until: Tick,
        is_disconnected: bool,
    ) {
        // One that is out as an overlap ends may be connected to no relay that still counts.
        let misses_end =
            self.early_end.as_ref().is_some_and(|it| from < it.end && it.start < until);
        let is_disconnected = is_disconnected || misses_end;
        self.outages.push(Outage { holder, from, until, is_disconnected });
    }

    /// A consumer's receipt has reached a relay.
    pub(super) fn check_receipt(
        &mut self,
        run: &mut Run,
        consumer: AgentId,
        relay: RelayId,
        receipt: &Receipt,
    ) {
        let sound = run.sets(consumer, consumer).members() - self.faulty;
        let lane = &receipt.lane;
        let ids = lane.message(receipt.numbers.start)..lane.message(receipt.numbers.end);
        for (id, task) in self.tasks.range_mut(ids) {
            ensure!(run, Finished, task.is_finished, "{id} has a receipt, and is not finished");
            task.receipted.insert(relay);
            task.first_receipt_at.get_or_insert(run.now());
            if (sound - task.receipted).is_empty() {
                task.safe_at.get_or_insert(run.now());
            }
        }
    }

    /// A consumer begins an attempt. Returns what the task will do to it.
    pub(super) fn check_start(&mut self, run: &mut Run, by: Holder, message: &Arrival) -> Effect {
        let id = message.id();
        run.report.log(format_args!("  consumer {by:?} starts {id}"));
        let Some(task) = self.tasks.get(&id).filter(|it| it.payload == message.payload().bytes())
        else {
            run.report.fail(Check::Integrity, format!("{id} was not sent so"));
            return Effect::FailsAtTimes;
        };
        let now = run.now();
        let is_unaware = self.is_unaware(by, now);
        let is_beyond_promise = self.has_too_many_failed(task, now);
        for hold in &task.holds {
            run.report.count(Case::RanTwice);
            let may_repeat =
                is_unaware || is_beyond_promise || self.was_lost(hold, task.safe_at.unwrap_or(now));
            ensure!(run, OneConsumer, may_repeat, "{by:?} starts {id}, despite {hold:?}");
        }
        if self.keeps_order && !is_unaware {
            let mut earlier = self.tasks.range(id.lane.message(0)..id.clone());
            let overtaken = earlier.find(|(_, it)| !it.is_finished).map(|(id, _)| id);
            ensure!(run, Order, overtaken.is_none(), "{by:?} starts {id} before {overtaken:?}");
        }
        let has_attempts = task.failures < self.limit || self.may_have_lost_counts();
        ensure!(run, AttemptLimit, has_attempts, "{id} is tried after all its attempts");
        let task = self.task(&id);
        task.holds.push(Hold { holder: by, since: now });
        task.effect
    }

    pub(super) fn note_end(&mut self, by: Holder, id: &MessageId, end: &End) {
        let task = self.task(id);
        task.failures += u32::from(matches!(end, End::Failed { .. }));
        if *end == End::Done {
            task.is_finished = true;
        } else if let Some(last) = task.holds.iter().rposition(|hold| hold.holder == by) {
            task.holds.remove(last);
        }
    }

    /// Only a failure or a lost consumer uses up an attempt. Several may have counted one loss.
    pub(super) fn check_dead_letter(&mut self, run: &mut Run, id: &MessageId) {
        let TaskFacts { failures, effect, .. } = *self.task(id);
        let is_killer = effect == Effect::KillsItsWorker;
        run.report.count(if is_killer { Case::KillerGivenUp } else { Case::DeadLetter });
        let made = failures + self.outages.len() as u32;
        ensure!(run, AttemptLimit, self.limit <= made, "{id} is given up after {made} attempts");
        self.task(id).is_finished = true;
    }

    /// Of the `leaders` that may start work now, all but one must have an excuse.
    pub(super) fn check_leaders(&self, run: &mut Run, leaders: &[Holder]) {
        let now = run.now();
        let sure = leaders.iter().filter(|&&leader| !self.is_unaware(leader, now)).count();
        ensure!(run, OneLeader, sure <= 1, "{leaders:?} all lead");
    }

    /// A task that was sent, and has no receipt at any relay.
    pub(super) fn first_debt(&self) -> Option<&MessageId> {
        let mut tasks = self.tasks.iter();
        tasks.find(|(_, task)| task.is_sent && task.receipted.is_empty()).map(|(id, _)| id)
    }

    /// Once an overlap is ended early, a relay that joined and lacks an earlier receipt counts as
    /// failed. Says whether that makes more than t of its set.
    fn has_too_many_failed(&self, task: &TaskFacts, now: Tick) -> bool {
        let ([first, second, ..], Some(end)) = (&self.sets[..], &self.early_end) else {
            return false;
        };
        let failed = second.members() - first.members() - task.receipted;
        task.first_receipt_at.is_some_and(|at| at < end.end)
            && end.start <= now
            && second.is_met_by(self.faulty | failed)
    }

    /// Whether a consumer died, was paused or was cut off while it answered for a task.
    fn was_lost(&self, hold: &Hold, until: Tick) -> bool {
        let mut own = self.outages.iter().filter(|outage| outage.holder == hold.holder);
        own.any(|outage| outage.from <= until && hold.since <= outage.until + self.recovery())
    }

    /// Whether a consumer has lost its connections so lately that it cannot know of its successor.
    fn is_unaware(&self, holder: Holder, now: Tick) -> bool {
        let mut own = self.outages.iter().filter(|it| it.holder == holder && it.is_disconnected);
        own.any(|outage| {
            let lease_end = outage.from + self.timing.lease();
            now <= if outage.until < lease_end { outage.until + self.recovery() } else { lease_end }
        })
    }

    /// How long it takes to reconnect after an outage, and to exchange claims.
    fn recovery(&self) -> Duration {
        self.timing.unit * 2
    }

    fn may_have_lost_counts(&self) -> bool {
        self.has_stopped_any || !self.outages.is_empty()
    }

    fn task(&mut self, id: &MessageId) -> &mut TaskFacts {
        self.tasks.get_mut(id).expect("it was submitted")
    }
}
