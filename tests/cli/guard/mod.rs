//! The guard, through the commands and the library.

mod closed;
mod contracts;
mod grants;
mod quarantine;
mod streams;
mod tiers;
mod verify;
mod who_may_send;

use mirrornet_harness::{Net, until};
use serde_json::Value;

/// A running, sealed network of three relays, with these lines in its agents' entries.
fn guarded(rules: &[(&str, &str)]) -> Net {
    let net = Net::new(3);
    rules.iter().for_each(|(agent, lines)| net.add_to_entry(agent, lines));
    net.started()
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
    let log = net.read("state/bob/audit.jsonl");
    let records = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let verdicts = records.map(|record| record["verdict"].as_str().unwrap().into()).collect();
    (log, verdicts)
}
