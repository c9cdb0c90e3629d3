//! The simulator's command line.

use std::{
    num::NonZeroUsize,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use clap::Parser;
use mirrornet_sim::{Coverage, Options, Protection, run};

/// Checks MIRROR's promises under simulated faults and attacks.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Print every event and frame.
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,
    /// The network's protection: quorum, signed or sealed.
    #[arg(long, default_value = "quorum", value_parser = protection)]
    protection: Protection,
    /// Compromise a majority of the relays.
    #[arg(long, conflicts_with_all = ["rotation", "sharding"])]
    hostile_majority: bool,
    /// Change the route set during each run.
    #[arg(long)]
    rotation: bool,
    /// Give the agents two homes, and move a receiver between them during each run.
    #[arg(long, conflicts_with = "rotation")]
    sharding: bool,
    /// Make calls, and give plain messages idempotency keys.
    #[arg(long)]
    calls: bool,
    /// Give one address several consumers.
    #[arg(long, conflicts_with_all = ["sharding", "calls"])]
    pool: bool,
    /// Stop once this many seeds have failed.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    failures: u64,
    /// How many threads to use [default: one for each core].
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let Arguments { trace, protection, hostile_majority, rotation, sharding, calls, pool, .. } =
        arguments;
    let options = Options { trace, protection, hostile_majority, rotation, sharding, calls, pool };
    let threads = arguments.threads.or(thread::available_parallelism().ok());
    let next = AtomicU64::new(0);
    let passed = AtomicU64::new(0);
    let failed = AtomicU64::new(0);
    let coverage = Mutex::new(Coverage::default());
    let start = Instant::now();
    let work = || {
        while failed.load(Relaxed) < arguments.failures {
            let index = next.fetch_add(1, Relaxed);
            if index >= arguments.seeds {
                return;
            }
            match run(arguments.seed.wrapping_add(index), options) {
                Ok(pass) => {
                    passed.fetch_add(1, Relaxed);
                    coverage.lock().unwrap().add(&pass.coverage);
                }
                Err(failure) => {
                    failed.fetch_add(1, Relaxed);
                    println!("{failure}");
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads.map_or(1, NonZeroUsize::get) {
            scope.spawn(work);
        }
    });
    let passed = passed.into_inner();
    let failed = failed.into_inner();
    if failed == 0 {
        print!("{}", coverage.into_inner().unwrap());
    }
    println!("{passed} passed and {failed} failed in {:.1?}", start.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn protection(name: &str) -> Result<Protection, &'static str> {
    let mut modes = [Protection::Quorum, Protection::Signed, Protection::Sealed].into_iter();
    modes.find(|mode| mode.to_string() == name).ok_or("choose quorum, signed or sealed")
}
