//! Status histories: whatever a file holds, adding to it loses nothing and its audit adds up.

#![cfg_attr(not(test), no_main)]

use std::{fs, path::Path, sync::LazyLock};

use mirrornet_common::Timestamp;
use mirrornet_status::{
    audit::audit,
    history::{self, History, Period},
};
use mirrornet_topology::Topology;

static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| {
    Topology::parse(include_str!("../../fixtures/history-v1/topology.toml"), "fuzz").unwrap()
});

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(history::FILE);
    fs::write(&path, data).unwrap();
    let mut periods = read(&path);
    assert!(periods.iter().all(|it| it.from <= it.to && it.to <= Timestamp::LATEST.0));
    adds_up(&periods);

    let Some(first) = periods.first().cloned() else {
        // What is no history is left as it is.
        history::prepare(&path).ok();
        return assert_eq!(fs::read(&path).unwrap(), data);
    };
    history::append(&path, &first).unwrap();
    periods.push(first);
    assert_eq!(read(&path), periods);
}

fn read(path: &Path) -> Vec<Period> {
    let mut lines = History::default();
    history::read(path, &mut lines).unwrap();
    lines.periods
}

fn adds_up(periods: &[Period]) {
    let found = audit(&TOPOLOGY, periods);
    assert!(found.cut_off_seconds <= found.watched_seconds);
    for relay in &found.relays {
        assert!(relay.out_seconds <= relay.watched_seconds);
        assert!(relay.watched_seconds <= found.watched_seconds);
    }
    for pair in &found.pairs {
        assert!((0.0..=1.0).contains(&pair.p_value) && pair.expected >= 0.0, "{pair:?}");
        assert!(pair.outages.iter().all(|&outages| pair.together <= outages), "{pair:?}");
    }
}
