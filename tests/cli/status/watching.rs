//! `--watch`, its history, and the audit of that.

use std::{fs, path::Path};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{STATUS, edit};
use crate::harness::{Net, copy_dir, mirror};

const HISTORY: &str = "state/alice/status-history.jsonl";

#[test]
fn a_watcher_tells_each_change_follows_a_reload_and_leaves_a_history() {
    let mut net = Net::new(5);
    fs::copy(net.path("topology.toml"), net.path("five.toml")).unwrap();
    net.start(1..=5);
    edit(&net, "topology.toml", |text| {
        let mark = |text: String, name| text.replace(name, &format!("{name}\nretired = true"));
        ["name = \"r4\"", "name = \"r5\""].into_iter().fold(text, mark)
    });
    let mut watcher = net.mirror(STATUS).args("--watch --interval 100ms").start();
    watcher.prints("r1 is healthy").prints("3 of 3 relays are working");
    let r2 = net.take(2);
    r2.signal(Signal::TERM);
    r2.exits(0);
    watcher.prints("r2 is down").prints("the network can take no more faults");
    net.start([2]);
    fs::copy(net.path("five.toml"), net.path("topology.toml")).unwrap();
    watcher.signal(Signal::HUP);
    watcher.prints("5 of 5 relays are working");
    watcher.signal(Signal::TERM);
    watcher.exits(0);

    let history = fs::read_to_string(net.path(HISTORY)).unwrap();
    let lines: Vec<Value> =
        history.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["relays"]["r2"] == "down"));
    assert_eq!(lines.last().unwrap()["relays"]["r5"], "healthy");
    net.mirror("topology audit").exits(3).prints("Too little data for 10 of the 10 pairs");
}

#[test]
fn a_watcher_prints_an_object_for_each_check_and_outlives_a_history_that_it_cannot_write() {
    let net = Net::new(3).started();
    let watch =
        |more| net.mirror(STATUS).args("--watch --json --interval 100ms --count 3").args(more);
    let reports = watch("--no-history").exits(0).json();
    assert_eq!(reports.iter().filter(|report| report["faults_left"] == 1).count(), 3);
    assert!(!net.path(HISTORY).exists());
    watch("--history topology.toml").exits(0).says("something other than a history");
}

#[test]
fn the_first_format_of_history_is_audited_and_the_group_that_is_offered_can_be_pasted() {
    let dir = TempDir::new().unwrap();
    copy_dir(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/history-v1"), dir.path());
    let audit = |more| mirror(dir.path(), "topology audit").args(more);
    let found = audit("--json").exits(1).says("damaged").json().remove(0);
    assert_eq!(found["groups"][0]["relays"], json!(["r3", "r4"]));
    assert_eq!((&found["watchers"], &found["safe"]), (&json!(2), &json!(true)));
    assert!(found["cut_off_seconds"].as_u64().unwrap() > 0);
    audit("state/alice --since 1h").exits(3);

    let text = audit("").exits(1).text();
    let group = text[text.find("[[group]]").unwrap()..].split("\n\n").next().unwrap();
    let topology = dir.path().join("topology.toml");
    let first = fs::read_to_string(&topology).unwrap();
    fs::write(&topology, format!("{first}\n{group}\n")).unwrap();
    audit("").exits(0).prints("Nothing found").prints("no proof of independence");
    fs::write(&topology, format!("{first}\n[tolerate]\ncrashes = 1\n")).unwrap();
    audit("").exits(4).prints("unsafe");
    fs::write(&topology, first.replace("example", "other")).unwrap();
    audit("").exits(2).says("another network");
}
