//! Whether a node does what the topology says, and syncs.

use mirrornet_harness::{Command, Net, Process, find_tool, until};
use rustix::process::Signal;

use super::{
    cluster::{Cluster, with_cluster},
    raw_client::RawClient,
};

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
    let Some(node) = run(&net) else { return };
    net.copy("keys/alice.key", "keys/old.key");
    for words in ["add-agent dave", "remove-agent carol"] {
        net.mirror("topology").args(words).exits(0);
    }
    node.signal(Signal::HUP);
    is_in_line(&node, 2);
    assert!(!admits(&net, "carol") && admits(&net, "old"));
    net.start([1]);
    net.mirror("send --as alice --to dave hello").exits(0);

    net.mirror("topology rotate-key alice --overlap 3s").exits(0);
    node.signal(Signal::HUP);
    until("the previous key to be dropped", || !admits(&net, "old") && admits(&net, "alice"));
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
    is_in_line(&node, 2);
    assert!(!admits(&net, "carol") && admits(&net, "bob"));
    node.stop();
}

fn run(net: &Net) -> Option<Process> {
    let server = find_tool("nats-server")?;
    let node = net.mirror("nats run --as r3 --node 1 --server").arg(server).start();
    is_in_line(&node, 1);
    Some(node)
}

fn is_in_line(node: &Process, times: usize) {
    until("the node", || node.log().matches("is in line with the topology").count() >= times);
}

fn admits(net: &Net, name: &str) -> bool {
    RawClient::log_in(net, net.address(3), name, None).is_ok()
}
