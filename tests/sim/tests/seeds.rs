//! A quick share of the seeds, and checks on the simulator itself.

use mirrornet_sim::{Check, Coverage, Options, Protection, run};

#[test]
fn the_first_seeds_keep_every_promise_and_meet_every_fault() {
    let mut coverage = Coverage::default();
    let rotating = Options { rotation: true, ..Options::default() };
    let runs = (0..400).map(|seed| (seed, Options::default()));
    let protected = (0..150).map(|seed| {
        let protection = [Protection::Signed, Protection::Sealed][seed as usize % 2];
        let hostile_majority = seed % 5 < 3;
        let rotation = seed % 5 == 3;
        (seed, Options { protection, hostile_majority, rotation, trace: false })
    });
    for (seed, options) in runs.chain((0..150).map(|seed| (seed, rotating))).chain(protected) {
        match run(seed, options) {
            Ok(pass) => coverage.add(&pass.coverage),
            Err(failure) => panic!("{failure}"),
        }
    }
    assert_eq!(coverage.missing(), Vec::<String>::new());
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    for protection in [Protection::Quorum, Protection::Sealed] {
        let trace = |seed| run(seed, Options { protection, ..Options::default() }).unwrap().trace;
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
