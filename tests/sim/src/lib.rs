//! Runs the production state machines against a simulated network, disks and clocks, all drawn
//! from one seed, and checks the promises as it goes. `docs/internals/simulator.md` is the manual.

mod checks;
mod coverage;
mod env;
mod facts;
mod faults;
mod handlers;
mod keys;
mod ledger;
mod liar;
mod net;
mod plan;
mod receivers;
mod relays;
mod rotation;
mod senders;
mod world;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
};

pub use coverage::Coverage;
pub use env::Check;
pub use mirrornet_common::Protection;

/// How to run a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Print every event.
    pub trace: bool,
    pub protection: Protection,
    /// Compromise t+1 relays, which breaks `quorum`, or under the other modes anything up to all k.
    pub hostile_majority: bool,
    /// Change the route set during the run.
    pub rotation: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            trace: false,
            protection: Protection::Quorum,
            hostile_majority: false,
            rotation: false,
        }
    }
}

/// A seed that kept every promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// A hash of every event and frame, with its time.
    pub trace: u64,
    pub coverage: Coverage,
}

/// The first promise that a seed broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub seed: u64,
    pub check: Check,
    pub what: String,
    pub options: Options,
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
        f.write_str(if options.rotation { " --rotation" } else { "" })
    }
}

pub fn run(seed: u64, options: Options) -> Result<Pass, Failure> {
    let mut world = world::World::new(seed, options);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.run())) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        world.env.fail(Check::NoPanic, text.unwrap_or("a panic").into());
    }
    world.env.finish(seed, options)
}
