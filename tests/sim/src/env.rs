//! Simulated time and chance, the queue of events, and the verdict on a run.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
    time::Duration,
};

use mirrornet_common::{Now, Tick, Timestamp};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{Coverage, Failure, Options, Pass, coverage::Seen, world::Event};

/// The wall clock when a run starts.
const EPOCH_MS: i64 = 1_800_000_000_000;

/// What a failure broke. `docs/internals/simulator.md` says what each one demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Integrity,
    Secrecy,
    Delivery,
    Promptness,
    Order,
    StoredIsOnDisk,
    NoEviction,
    Once,
    ReceiptIsOnDisk,
    TrueVerdict,
    Finished,
    AttemptLimit,
    Bounds,
    Drained,
    OneOutcome,
    TrueOutcome,
    DisorderIsReported,
    LossIsReported,
    Blame,
    Protocol,
    NoSpin,
    NoPanic,
}

/// Fails the run unless a condition holds.
macro_rules! ensure {
    ($env:expr, $check:ident, $holds:expr, $($what:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $env.fail($crate::Check::$check, format!($($what)+));
        }
    };
}
pub(crate) use ensure;

pub(crate) struct Env {
    pub now: Tick,
    rng: Xoshiro256PlusPlus,
    queue: BinaryHeap<Reverse<(Tick, u64, Event)>>,
    pub scheduled: u64,
    coverage: Coverage,
    hasher: DefaultHasher,
    printing: bool,
    failure: Option<(Check, String)>,
}

impl Env {
    pub fn new(seed: u64, printing: bool) -> Self {
        Self {
            now: Tick::ZERO,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            queue: BinaryHeap::new(),
            scheduled: 0,
            coverage: Coverage::default(),
            hasher: DefaultHasher::new(),
            printing,
            failure: None,
        }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.below(n) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn id(&mut self) -> u128 {
        self.rng.random()
    }

    /// A span from zero to `most`.
    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(0..=most.as_micros() as u64))
    }

    pub fn at(&mut self, when: Tick, event: Event) {
        self.scheduled += 1;
        self.queue.push(Reverse((when.max(self.now), self.scheduled, event)));
    }

    /// Schedules an event for some time within `most` from now.
    pub fn within(&mut self, most: Duration, event: Event) {
        let when = self.now + self.up_to(most);
        self.at(when, event);
    }

    /// Moves time on to the next event, or to `limit` if there is none before that.
    pub fn next(&mut self, limit: Tick) -> Option<Event> {
        if self.has_failed() || self.queue.peek().is_none_or(|next| next.0.0 > limit) {
            self.now = limit;
            return None;
        }
        let Reverse((when, _, event)) = self.queue.pop()?;
        self.now = when;
        self.record((when, event));
        self.log(format_args!("{event:?}"));
        Some(event)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn count(&mut self, seen: Seen) {
        self.coverage.count(seen);
        if seen != Seen::Frames {
            self.log(format_args!("  ({seen:?})"));
        }
    }

    /// Adds to the trace's hash.
    pub fn record(&mut self, what: impl Hash) {
        what.hash(&mut self.hasher);
    }

    pub fn log(&self, line: fmt::Arguments<'_>) {
        if self.printing {
            println!("{:11.6} {line}", self.now.as_secs_f64());
        }
    }

    pub fn fail(&mut self, check: Check, what: String) {
        self.failure.get_or_insert((check, format!("at {:.6?}, {what}", self.now)));
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn finish(self, seed: u64, options: Options) -> Result<Pass, Failure> {
        match self.failure {
            Some((check, what)) => Err(Failure { seed, check, what, options }),
            None => Ok(Pass { trace: self.hasher.finish(), coverage: self.coverage }),
        }
    }
}

/// One machine's clocks, and its process's timer.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    offset_ms: i64,
    /// The least and the greatest offset that it has had.
    extremes: Option<(i64, i64)>,
    /// The latest time it has ever shown. What expires by then may rightly be gone.
    pub peak: Timestamp,
    alarm: Option<Tick>,
}

impl Clock {
    pub fn offset_ms(&self) -> i64 {
        self.offset_ms
    }

    pub fn set(&mut self, offset_ms: i64) {
        let (least, greatest) = self.extremes.unwrap_or((offset_ms, offset_ms));
        self.extremes = Some((least.min(offset_ms), greatest.max(offset_ms)));
        self.offset_ms = offset_ms;
    }

    /// What anyone who has read it, and carried that forward, may take it to show now.
    pub fn seems(&self, env: &Env) -> RangeInclusive<Timestamp> {
        let (least, greatest) = self.extremes.unwrap_or_default();
        wall(env, least)..=wall(env, greatest)
    }

    pub fn read(&mut self, env: &Env) -> Now {
        let wall = wall(env, self.offset_ms);
        self.peak = self.peak.max(wall);
        Now { wall, tick: env.now }
    }

    pub fn ring_by(&mut self, env: &mut Env, when: Option<Tick>, event: Event) {
        let Some(when) = when.map(|when| when.max(env.now)) else { return };
        if self.alarm.is_none_or(|alarm| when < alarm) {
            self.alarm = Some(when);
            env.at(when, event);
        }
    }

    /// Whether a timer event finds the machine's own `timeout` due. It is never called early.
    pub fn rings(&mut self, env: &Env, timeout: Option<Tick>) -> bool {
        self.alarm.take_if(|alarm| *alarm <= env.now);
        timeout.is_some_and(|at| at <= env.now)
    }
}

fn wall(env: &Env, offset_ms: i64) -> Timestamp {
    Timestamp((EPOCH_MS + env.now.as_millis() as i64 + offset_ms) as u64)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
