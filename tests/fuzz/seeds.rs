//! Runs each fuzz target on its seeds, so that none stops compiling or holding unnoticed.

#[path = "fuzz_targets"]
mod targets {
    pub(crate) mod grants;
    pub(crate) mod histories;
    pub(crate) mod json;
    pub(crate) mod nats;
    pub(crate) mod records;
    pub(crate) mod topology;
    pub(crate) mod tunnel;
    pub(crate) mod wire;
}

use std::{fs, path::Path};

/// The seeds of one are as good as any other bytes to the rest.
#[test]
fn every_target_passes_on_every_seed() {
    let checks = [
        targets::grants::check,
        targets::histories::check,
        targets::json::check,
        targets::nats::check,
        targets::records::check,
        targets::topology::check,
        targets::tunnel::check,
        targets::wire::check,
    ];
    let list = |dir: &Path| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    for seed in list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds")).flat_map(|it| list(&it))
    {
        println!("{}", seed.display());
        let data = fs::read(seed).unwrap();
        checks.iter().for_each(|check| check(&data));
    }
}
