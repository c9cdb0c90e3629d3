//! Several route sets: traffic across them, faults within one, and growing from one to two.

mod commands;
mod growth;
mod revisions;
mod traffic;

use mirrornet::Name;
use mirrornet_harness::Net;
use mirrornet_topology::Topology;

/// Alice and carol live in s1, which is r1 to r3, and bob in s2, which is r4 to r6. None runs yet.
fn two_sets(protection: &str) -> Net {
    Net::with_two_sets(protection, 3)
}

/// Kills a relay, and counts the rounds on its disk.
fn rounds_stored(net: &mut Net, relay: u16) -> u64 {
    net.kill([relay]);
    let name: Name = format!("r{relay}").parse().unwrap();
    let topology = Topology::load(net.topology()).unwrap();
    let dir = topology.state_dir(&name);
    let deployment = topology.deploy(true).unwrap();
    let opened =
        mirrornet_relay::open(&dir.join("mailboxes"), &name, deployment.network_for(&name));
    opened.unwrap().0.backlog().rounds
}
