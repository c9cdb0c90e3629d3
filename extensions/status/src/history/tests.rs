use std::{collections::BTreeMap, fs, path::Path, thread, time::Duration};

use mirrornet_common::Timestamp;
use tempfile::TempDir;

use super::{file::append_within, *};
use crate::report::{RelayReport, RelayRole, RelayState, StatusReport};

fn check(second: u64, state: RelayState) -> StatusReport {
    let relay = RelayReport {
        name: "r1".parse().unwrap(),
        address: String::new(),
        role: RelayRole::Voting,
        state,
        observed_state: state,
        via: None,
        round_trip_ms: state.is_working().then_some(0.3),
        software: None,
        clock_offset_ms: None,
        revision: None,
        backlog: None,
        dissent: None,
        findings: Vec::new(),
    };
    StatusReport {
        version: 1,
        at: Timestamp(second * 1000),
        network: "n".into(),
        agent: "alice".parse().unwrap(),
        revision: None,
        healthy: true,
        faults_left: None,
        sets: Vec::new(),
        relays: vec![relay],
        findings: Vec::new(),
    }
}

fn record(checks: impl IntoIterator<Item = (u64, RelayState)>) -> Vec<Period> {
    let mut recorder = Recorder::new(Duration::from_secs(10), Duration::from_secs(5));
    let ended = checks.into_iter().filter_map(|(at, state)| recorder.note(&check(at, state)));
    let ended: Vec<_> = ended.collect();
    ended.into_iter().chain(recorder.finish()).collect()
}

fn seconds(periods: &[Period]) -> Vec<(u64, u64)> {
    periods.iter().map(|it| (it.from / 1000, it.to / 1000)).collect()
}

fn period(second: u64) -> Period {
    record([(second, RelayState::Healthy)]).remove(0)
}

fn lines(path: &Path) -> History {
    let mut lines = History::default();
    read(path, &mut lines).unwrap();
    lines
}

#[test]
fn a_period_ends_at_a_change_or_after_five_minutes() {
    let state = |at| if (20..40).contains(&at) { RelayState::Down } else { RelayState::Healthy };
    let periods = record((0..40).map(|check| (check * 10, state(check * 10))));
    assert_eq!(seconds(&periods), [(0, 20), (20, 40), (40, 340), (340, 400)]);
    assert_eq!(periods[1].relays["r1"], RelayState::Down);
    assert!(periods[1].near.contains("r1"));
}

#[test]
fn changes_that_the_audit_cannot_tell_apart_share_a_line_which_has_the_worst() {
    use RelayState::*;
    let states = [Healthy, Slow, Healthy, Silent, Down, Silent, Refusing, Slow, Lying, Healthy];
    let periods = record((0..).step_by(10).zip(states));
    assert_eq!(seconds(&periods), [(0, 30), (30, 60), (60, 70), (70, 100)]);
    let said: Vec<_> = periods.iter().map(|it| it.relays["r1"]).collect();
    assert_eq!(said, [Slow, Down, Refusing, Lying]);
}

#[test]
fn a_sleep_or_a_step_of_the_clock_leaves_a_gap() {
    let periods = record([100, 110, 200, 50].map(|at| (at, RelayState::Healthy)));
    assert_eq!(seconds(&periods), [(100, 120), (200, 210), (50, 60)]);
}

#[test]
fn a_line_torn_anywhere_costs_only_itself() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("state/alice").join(FILE);
    append(&path, &period(1)).unwrap();
    let line = fs::read(&path).unwrap();
    for kept in 1..line.len() - 1 {
        fs::write(&path, [&line[..], &line[..kept]].concat()).unwrap();
        append(&path, &period(3)).unwrap();
        let read = lines(&path);
        assert_eq!((seconds(&read.periods), read.damaged), (vec![(1, 11), (3, 13)], 1));
    }
}

#[test]
fn a_history_that_is_joined_to_one_with_no_last_newline_loses_no_line() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join(FILE);
    let relays = BTreeMap::from([("version".into(), RelayState::Down)]);
    let line = |at| serde_json::to_string(&Period { relays: relays.clone(), ..period(at) });
    let a = line(1).unwrap();
    let b = line(3).unwrap();
    for mark in ["", "\u{feff}"] {
        for kept in 1..=a.len() {
            fs::write(&path, format!("{}{mark}{b}\n", &a[..kept])).unwrap();
            let read = lines(&path);
            let is_torn = kept < a.len();
            assert_eq!(seconds(&read.periods), [(1, 11), (3, 13)][usize::from(is_torn)..]);
            assert_eq!(read.damaged, u64::from(is_torn));
        }
    }
}

#[test]
fn a_history_that_can_be_read_can_be_added_to() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join(FILE);
    let line = serde_json::to_string(&period(1)).unwrap() + "\n";
    for start in ["\u{feff}", "\n", "\u{feff}\r\n ", "\0\0\0", &line[40..]] {
        fs::write(&path, format!("{start}{line}")).unwrap();
        append(&path, &period(3)).unwrap();
        assert_eq!(seconds(&lines(&path).periods), [(1, 11), (3, 13)], "{start:?}");
    }
    for nothing in ["\u{feff}", "\n", "\0\0\0", &line[..5]] {
        fs::write(&path, nothing).unwrap();
        append(&path, &period(3)).unwrap();
        assert_eq!(seconds(&lines(&path).periods), [(3, 13)], "{nothing:?}");
    }
}

#[test]
fn lines_that_make_no_sense_or_are_newer_are_counted_and_skipped() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join(FILE);
    let line = |period| serde_json::to_string(&period).unwrap();
    let good = line(period(1)).replace("\"step\"", "\"later\":[],\"step\"");
    let bad = [
        line(Period { to: 0, ..period(1) }),
        line(Period { to: u64::MAX, ..period(1) }),
        line(Period { step: 0, ..period(1) }),
        r#"{"version":2}"#.into(),
    ];
    fs::write(&path, format!("\u{feff}{good}\r\n\r\n{}", bad.join("\n"))).unwrap();
    let read = lines(&path);
    assert_eq!((read.periods.len(), read.damaged, read.newer), (1, 3, 1));
}

#[test]
fn another_kind_of_file_is_left_alone() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("topology.toml");
    for text in ["version = 1\n", "\n# A comment\n", "{\n  \"version\": 1\n}\n", "\0\0\0 ftyp"] {
        fs::write(&path, text).unwrap();
        assert!(append(&path, &period(1)).is_err(), "{text:?}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn watchers_that_share_a_history_keep_it_whole_and_bounded() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join(FILE);
    let line = serde_json::to_vec(&period(1000)).unwrap().len() as u64 + 1;
    for round in 0..20 {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..5).for_each(|_| append_within(&path, &period(1000), 10 * line).unwrap());
                });
            }
        });
        let read = lines(&path);
        assert_eq!((read.periods.len(), read.damaged), (20, 0), "in round {round}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
}
