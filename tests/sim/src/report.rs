//! What a run has to tell: its trace, its coverage, and the first promise that it broke.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use mirrornet_common::{Protection, Tick};

use crate::{
    coverage::{Case, Coverage},
    options::Options,
};

/// What a failure broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// What is delivered, recorded or reported missing was sent, exactly so.
    Integrity,
    /// Under `sealed`, no round shows its payload and no receipt its reason.
    Secrecy,
    /// Every owed message comes, unless its strict lane fails and says so.
    Delivery,
    /// While no honest host fails, liars make no send fail and delay no message.
    Promptness,
    /// Messages keep their order through brief faults, and a strict lane never skips.
    Order,
    /// An honest relay says `Stored` only of what it has synced.
    StoredIsOnDisk,
    /// A relay deletes only what is settled, or has expired by an agent's clock and its own.
    NoEviction,
    /// Nothing comes twice in one run, after its verdict is on disk, after its expiry, or while
    /// another message has its idempotency key.
    Once,
    /// A receipt repeats a verdict that has reached the receiver's disk.
    ReceiptIsOnDisk,
    /// A verdict has a cause, and changes only by expiring.
    TrueVerdict,
    /// A message is acknowledged only once it is handled or its dead letter is stored.
    Finished,
    /// A message becomes a dead letter when it has had its attempts, and no sooner.
    AttemptLimit,
    /// Relays, receivers and streams stay within their quotas, budgets and windows.
    Bounds,
    /// Relays delete settled rounds, and in the end no round, lane record or timer is left.
    Drained,
    /// Each message gets exactly one outcome.
    OneOutcome,
    /// An outcome is true, and not early.
    TrueOutcome,
    /// An overtaken message is marked late, and its gap is reported.
    DisorderIsReported,
    /// An expiry at the receiver has a notice.
    LossIsReported,
    /// No honest relay is named, and a liar that dissents after the delivery is.
    Blame,
    /// A call's chunks are read in order, from one run of its handler, with none missing.
    Chunks,
    /// Nothing follows a call's end, and a stream breaks off only if its handler has run again.
    OneEnd,
    /// A request that was withdrawn before it left is never delivered.
    Withdrawn,
    /// Every call ends, unless its own reader has stopped or one of its own messages is lost.
    Answered,
    /// A cancel reaches a handler that is running.
    Cancelled,
    /// No call's message waits for another's.
    Independence,
    /// A consumer starts what another holds or has finished only if one of them died, was paused or
    /// was cut off.
    OneConsumer,
    /// At most one consumer leads, unless one has just been cut off. In the end exactly one does.
    OneLeader,
    /// Honest parties understand each other.
    Protocol,
    /// The machines come to rest.
    NoSpin,
    /// No machine panics.
    NoPanic,
}

/// A seed that kept every promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// A hash of every action and frame, with its time.
    pub trace: u64,
    /// What happened in the run.
    pub coverage: Coverage,
}

/// The first promise that a seed broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// With `options`, this replays the run.
    pub seed: u64,
    /// The kind of run that it was.
    pub options: Options,
    /// The promise.
    pub check: Check,
    /// When and how it was broken.
    pub what: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, check, what, options } = self;
        writeln!(f, "seed {seed} failed {check:?}: {what}")?;
        write!(f, "  replay: cargo run --release -p mirrornet-sim -- --seed {seed} --trace")?;
        if options.protection != Protection::Quorum {
            write!(f, " --protection {}", options.protection)?;
        }
        f.write_str(if options.hostile_majority { " --hostile-majority" } else { "" })?;
        f.write_str(if options.rotation { " --rotation" } else { "" })?;
        f.write_str(if options.sharding { " --sharding" } else { "" })?;
        f.write_str(if options.pool { " --pool" } else { "" })?;
        f.write_str(if options.calls { " --calls" } else { "" })
    }
}

/// Fails a run unless a condition holds.
macro_rules! ensure {
    ($run:expr, $check:ident, $holds:expr, $($what:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $run.report.fail($crate::report::Check::$check, format!($($what)+));
        }
    };
}
pub(crate) use ensure;

pub(crate) struct Report {
    seed: u64,
    options: Options,
    coverage: Coverage,
    hasher: DefaultHasher,
    failure: Option<(Check, String)>,
}

impl Report {
    pub(crate) fn new(seed: u64, options: Options) -> Self {
        let coverage = Coverage::default();
        Self { seed, options, coverage, hasher: DefaultHasher::new(), failure: None }
    }

    pub(crate) fn count(&mut self, case: Case) {
        self.coverage.count(case);
        if case != Case::Frames {
            self.log(format_args!("  ({case:?})"));
        }
    }

    pub(crate) fn coverage(&mut self) -> &mut Coverage {
        &mut self.coverage
    }

    /// Adds to the trace's hash.
    pub(crate) fn hash(&mut self, what: impl Hash) {
        what.hash(&mut self.hasher);
    }

    pub(crate) fn log(&self, line: fmt::Arguments<'_>) {
        if self.options.trace {
            println!("{line}");
        }
    }

    /// Only the first failure is kept, and the run stops there.
    pub(crate) fn fail(&mut self, check: Check, what: String) {
        self.failure.get_or_insert((check, what));
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// The result of a run that stopped at `now`.
    pub(crate) fn finish(self, now: Tick) -> Result<Pass, Failure> {
        let Self { seed, options, coverage, hasher, failure } = self;
        match failure {
            Some((check, what)) => {
                Err(Failure { seed, options, check, what: format!("at {now:.6?}, {what}") })
            }
            None => Ok(Pass { trace: hasher.finish(), coverage }),
        }
    }
}
