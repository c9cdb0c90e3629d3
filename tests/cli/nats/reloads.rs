//! Whether a node does what the topology says, and syncs.

use mirrornet_harness::{Command, Net, Process, find_tool, until};
use rustix::process::Signal;

use super::{
    cluster::{Cluster, with_cluster},
    raw_client::RawClient,
};

const IN_LINE: &str = "is in line with the topology";

#[test]
fn configuration_has_the_server_sync_and_suits_one_that_cannot() {
    let Some(server) = find_tool("nats-server") else { return };
    for nodes in [1, 3] {
        let net = with_cluster(Net::new(3), nodes);
        let config = net.mirror("nats config --as r3 --node 1").exits(0).text();
        assert!(config.contains("jetstream {\n  sync_interval: always\n"), "{config}");
        net.write("node.conf", config);
        Command::new(&server, net.dir()).args("-t --config node.conf").exits(0);
    }
}

#[test]
fn setup_fails_while_a_node_that_refused_its_reload_admits_a_removed_key() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 3) else { return };
    cluster.net.mirror("topology remove-agent carol").exits(0);
    cluster.reload(1);
    cluster.reload(2);
    cluster.configure(0);
    // No server takes another name while it runs.
    let config = cluster.net.read("node0.conf");
    cluster.net.write("node0.conf", config.replace("\"r3-1\"", "\"other\""));
    let node = cluster.nodes[0].as_mut().unwrap();
    node.signal(Signal::HUP);
    node.says("Failed to reload");
    assert!(cluster.log_in("carol", None).is_ok());
    let setup = cluster.net.mirror("nats setup --as r3 --timeout 100s");
    setup.exits(1).says("does not run this topology's configuration at node 1, so keys");

    cluster.reload(0);
    cluster.set_up();
    assert!(cluster.log_in("carol", None).is_err());
}

#[test]
fn run_follows_the_topology_and_drops_a_key_when_its_time_is_up() {
    let mut net = with_cluster(Net::new(3), 1);
    let Some(mut node) = run(&net) else { return };
    net.copy("keys/alice.key", "keys/old.key");
    for words in ["add-agent dave", "remove-agent carol"] {
        net.mirror("topology").args(words).exits(0);
    }
    node.signal(Signal::HUP);
    node.says_times(IN_LINE, 2);
    assert!(!admits(&net, "carol"));
    // The node reports before the server's second reload has ended, which may refuse a login.
    until("alice's key to be admitted", || admits(&net, "old"));
    net.start([1]);
    net.mirror("send --as alice --to dave hello").exits(0);

    net.mirror("topology rotate-key alice --overlap 3s").exits(0);
    node.signal(Signal::HUP);
    // A server's reload waits for each login that is under way, and may refuse it. So the key is
    // tried only after the node has dealt with a change: the new key, and then the old one's end.
    node.says_times(IN_LINE, 3);
    if admits(&net, "old") {
        node.says_times(IN_LINE, 4);
    }
    assert!(!admits(&net, "old"));
    until("the new key to be admitted", || admits(&net, "alice"));
    assert!(!node.log().contains("restarted"), "{}", node.log());
    node.stop();
    assert!(!admits(&net, "alice"));
}

#[test]
fn run_restarts_a_server_that_refuses_a_reload() {
    let net = with_cluster(Net::new(3).with("[limits]\nrelay_bytes = '2 GiB'"), 1);
    let Some(mut node) = run(&net) else { return };
    // A lone server's room cannot shrink while it runs.
    net.edit("2 GiB", "1 GiB");
    net.mirror("topology remove-agent carol").exits(0);
    node.signal(Signal::HUP);
    node.says("has not taken its configuration, so it is restarted");
    node.says_times(IN_LINE, 2);
    assert!(!admits(&net, "carol") && admits(&net, "bob"));
    node.stop();
}

#[test]
fn run_does_not_restart_a_server_that_refuses_logins_for_a_moment_while_it_reloads() {
    // A real server refuses only a login that meets its reload. This one refuses all, for a time.
    const SERVER: &str = r#"#!/bin/bash
        trap 'kill -9 $(jobs -p)' HUP
        while :; do "$REAL_SERVER" "$@" & wait; wait; sleep 0.3; done"#;
    let Some(server) = find_tool("nats-server") else { return };
    let net = with_cluster(Net::new(3), 1);
    // If this process wrote it, another test's new child could keep it open, and it would not run.
    net.shell(r#"echo "$0" > server; chmod +x server"#).arg(SERVER).exits(0);
    let run = net.mirror("nats run --as r3 --node 1 --server ./server");
    let mut node = run.env("REAL_SERVER", server).start();
    node.says(IN_LINE).signal(Signal::HUP);
    node.says_times(IN_LINE, 2);
    assert!(!node.log().contains("restarted"), "{}", node.log());
    node.stop();
}

fn run(net: &Net) -> Option<Process> {
    let server = find_tool("nats-server")?;
    let mut node = net.mirror("nats run --as r3 --node 1 --server").arg(server).start();
    node.says(IN_LINE);
    Some(node)
}

fn admits(net: &Net, name: &str) -> bool {
    RawClient::log_in(net, net.address(3), name, None).is_ok()
}
