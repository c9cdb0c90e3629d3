//! `--watch`, and its history.

use mirrornet_harness::Net;
use rustix::process::Signal;
use serde_json::Value;

use super::STATUS;

const HISTORY: &str = "state/alice/status-history.jsonl";

#[test]
fn a_watcher_tells_each_change_follows_a_reload_and_leaves_a_history() {
    let mut net = Net::new(5);
    net.copy("topology.toml", "five.toml");
    net.start(1..=5);
    net.add_to_entry("r4", "retired = true");
    net.add_to_entry("r5", "retired = true");
    let mut watcher = net.mirror(STATUS).args("--watch --interval 100ms").start();
    watcher.prints("r1 is healthy").prints("3 of 3 relays are working");
    net.stop([2]);
    watcher.prints("r2 is down").prints("the network can take no more faults");
    net.start([2]);
    net.copy("five.toml", "topology.toml");
    watcher.signal(Signal::HUP);
    watcher.prints("5 of 5 relays are working");
    watcher.stop();

    let history = net.read(HISTORY);
    let lines: Vec<Value> =
        history.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["relays"]["r2"] == "down"));
    assert_eq!(lines.last().unwrap()["relays"]["r5"], "healthy");
    net.mirror("topology audit").exits(3).prints("Too little data for 10 of the 10 pairs");
}

#[test]
fn a_watcher_prints_an_object_for_each_check_and_does_not_start_on_an_unusable_history() {
    let net = Net::new(3).started();
    let watch =
        |more| net.mirror(STATUS).args("--watch --json --interval 100ms --count 3").args(more);
    let reports = watch("--no-history").exits(0).json();
    assert_eq!(reports.iter().filter(|report| report["faults_left"] == 1).count(), 3);
    assert!(!net.path(HISTORY).exists());
    watch("--history topology.toml").exits(2).says("something other than a history");
    assert_eq!(watch("--history keys").exits(2).says("--no-history").text(), "");
}

#[test]
fn a_watcher_outlives_a_history_that_fails_later() {
    let net = Net::new(1).started();
    let mut watcher = net.mirror(STATUS).args("--watch --interval 100ms --history log").start();
    watcher.prints("r1 is healthy");
    net.write("log", "something else");
    watcher.stop().says("cannot add to the history");
}
