//! A quick share of the seeds, and checks on the simulator itself.

use std::thread;

use mirrornet_sim::{Check, Coverage, Options, Protection, run};

#[test]
fn the_first_seeds_keep_every_promise_and_meet_every_fault() {
    let plain = Options::default();
    let protected = |seed| Options {
        protection: [Protection::Signed, Protection::Sealed][seed as usize % 2],
        hostile_majority: seed % 7 < 4,
        rotation: seed % 7 == 4,
        sharding: seed % 7 == 5,
        ..plain
    };
    let calls = |seed| Options {
        calls: true,
        protection: if seed % 10 == 0 { Protection::Sealed } else { Protection::Quorum },
        rotation: seed % 10 == 1,
        sharding: seed % 10 == 2,
        ..plain
    };
    let pool = |seed| Options {
        pool: true,
        protection: if seed % 10 == 0 { Protection::Sealed } else { Protection::Quorum },
        rotation: seed % 10 == 2,
        ..plain
    };
    let mut coverage = Coverage::default();
    thread::scope(|scope| {
        let kinds = [
            scope.spawn(|| run_all(220, |_| plain)),
            scope.spawn(|| run_all(100, |_| Options { rotation: true, ..plain })),
            scope.spawn(|| run_all(60, |_| Options { sharding: true, ..plain })),
            scope.spawn(|| run_all(120, protected)),
            scope.spawn(|| run_all(50, calls)),
            scope.spawn(|| run_all(52, pool)),
        ];
        kinds.into_iter().for_each(|kind| coverage.add(&kind.join().unwrap()));
    });
    assert_eq!(coverage.missing(), Vec::<String>::new());
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    for (protection, calls) in [(Protection::Quorum, true), (Protection::Sealed, false)] {
        let trace =
            |seed| run(seed, Options { protection, calls, ..Options::default() }).unwrap().trace;
        for seed in 0..5 {
            assert_eq!(trace(seed), trace(seed));
            assert_ne!(trace(seed), trace(seed + 1));
        }
    }
}

#[test]
fn a_hostile_majority_breaks_integrity_and_the_failure_names_its_seed() {
    let options = Options { hostile_majority: true, ..Options::default() };
    let mut failures = (0..200).filter_map(|seed| run(seed, options).err());
    let failure = failures.find(|failure| failure.check == Check::Integrity).unwrap();
    assert!(failure.to_string().contains(&format!("--seed {} ", failure.seed)));
    assert_eq!(run(failure.seed, options), Err(failure));
}

#[test]
fn a_majority_that_tells_two_consumers_that_each_is_alone_is_caught() {
    let options = Options { pool: true, hostile_majority: true, ..Options::default() };
    let mut failures = (0..200).filter_map(|seed| run(seed, options).err());
    let failure = failures.find(|failure| failure.what.ends_with("all lead")).unwrap();
    assert_eq!(failure.check, Check::OneLeader);
    assert!(failure.to_string().contains("--pool"));
}

/// Runs so many seeds from zero, which must all pass.
fn run_all(seeds: u64, options: impl Fn(u64) -> Options) -> Coverage {
    let mut coverage = Coverage::default();
    for seed in 0..seeds {
        let pass = run(seed, options(seed)).unwrap_or_else(|failure| panic!("{failure}"));
        coverage.add(&pass.coverage);
    }
    coverage
}
