//! Several route sets: traffic across them, faults within one, and growing from one to two.

mod commands;
mod growth;
mod revisions;
mod traffic;

use std::fs;

use mirrornet::Name;
use mirrornet_topology::Topology;

use crate::harness::Net;

/// Alice and carol live in s1, which is r1 to r3, and bob in s2, which is r4 to r6. None runs yet.
fn two_sets(protection: &str) -> Net {
    Net::under(&format!("{protection} --sets 2"), 3)
}

fn running(protection: &str) -> Net {
    let mut net = two_sets(protection);
    net.start(1..=6);
    net
}

/// Replaces text that must be in the topology.
fn edit(net: &Net, old: &str, new: &str) {
    let text = fs::read_to_string(net.path("topology.toml")).unwrap();
    assert!(text.contains(old), "no {old:?} in {text}");
    fs::write(net.path("topology.toml"), text.replace(old, new)).unwrap();
}

/// Keeps the topology as it is now in `old.toml`.
fn keep_old(net: &Net) {
    fs::copy(net.path("topology.toml"), net.path("old.toml")).unwrap();
}

/// Kills a relay, and counts the rounds on its disk.
fn rounds_held(net: &mut Net, relay: u16) -> u64 {
    net.kill([relay]);
    let name: Name = format!("r{relay}").parse().unwrap();
    let topology = Topology::load(net.path("topology.toml")).unwrap();
    let dir = topology.state_dir(&name);
    let deployment = topology.deploy(true).unwrap();
    let opened =
        mirrornet_relay::open(&dir.join("mailboxes"), &name, deployment.network_for(&name));
    opened.unwrap().0.backlog().rounds
}
