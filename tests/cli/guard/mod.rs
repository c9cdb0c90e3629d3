//! The guard, through the commands and the library.

mod closed;
mod contracts;
mod grants;
mod quarantine;
mod talk;
mod tiers;
mod verify;

use std::fs;

use serde_json::Value;

use crate::harness::{Net, until};

/// A running, sealed network of three relays, with these lines in its agents' entries.
fn guarded(rules: &[(&str, &str)]) -> Net {
    let net = Net::new(3);
    rules.iter().for_each(|(agent, lines)| add_rules(&net, agent, lines));
    net.started()
}

fn add_rules(net: &Net, agent: &str, lines: &str) {
    let path = net.path("topology.toml");
    let name = format!("name = \"{agent}\"\n");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(&name));
    fs::write(path, text.replace(&name, &format!("{name}{lines}\n"))).unwrap();
}

/// The ids in an agent's quarantine, once there are `count`.
#[track_caller]
fn held(net: &Net, agent: &str, count: usize) -> Vec<String> {
    let mut all = Vec::new();
    until(&format!("{count} held messages"), || {
        all = net.mirror(&format!("quarantine list --as {agent} --json")).exits(0).json();
        all.len() == count
    });
    all.iter().map(|held| held["id"].as_str().unwrap().into()).collect()
}

/// Bob's audit log, and the verdicts in it.
fn audit(net: &Net) -> (String, Vec<String>) {
    let log = fs::read_to_string(net.path("state/bob/audit.jsonl")).unwrap();
    let records = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let verdicts = records.map(|record| record["verdict"].as_str().unwrap().into()).collect();
    (log, verdicts)
}
