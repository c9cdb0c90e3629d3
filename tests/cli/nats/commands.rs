//! What the commands say about a cluster.

use mirrornet_harness::{Net, until};
use mirrornet_topology::keyfile;

use super::cluster::{Cluster, with_cluster};

#[test]
fn commands_that_run_relays_leave_a_cluster_to_its_own_server() {
    let net = with_cluster(Net::new(3), 3);
    net.mirror("up").start().says("skipping r3: it is a NATS cluster").says("r2 is listening");
    for words in ["relay --as r3", "adversary --as r3 --attack drop"] {
        net.mirror(words).exits(2).says("r3 is a NATS cluster");
    }
    net.mirror("topology graph").exits(0).prints("r3 is a NATS cluster");
    net.mirror("topology add-relay n4 a.test:4222,[::1]:4222 --kind nats").exits(0);
    let config =
        net.mirror("nats config --as n4 --node 1 --state").arg("a \"b\" $c\\").exits(0).text();
    for part in ["listen: \"0.0.0.0:4222\"", "\"nats://[::1]:6222\"", r#"a \"b\" $c\\/route.key""#]
    {
        assert!(config.contains(part), "{part} is not in {config}");
    }
    for (words, problem) in [
        ("--as r1 --node 1", "no relay r1 with `kind"),
        ("--as r3 --node 0", "has nodes 1 to 3"),
        ("--as r3 --node 1 --key keys/bob.key", "does not list the key"),
        ("--as r3 --node 1 --peers a.test:1", "for each of r3's 3 nodes"),
        ("--as r3 --node 1 --peers a\":1,b:1,c:1", "is not HOST:PORT"),
    ] {
        net.mirror("nats config").args(words).exits(2).says(problem);
    }
    net.mirror("nats setup --as r3 --timeout 1s").exits(3);
}

#[test]
fn no_change_gives_a_cluster_more_agents_than_it_serves() {
    let agents: String = (3..256).map(|at| format!("[[agent]]\nname = 'a{at}'\n")).collect();
    let net = Net::under("quorum", 3).with(&agents);
    let add_agent = "topology add-agent dave";
    let add_cluster = "topology add-relay n4 a.test:4222 --kind nats";
    net.mirror(add_cluster).exits(0);
    net.mirror(add_agent).exits(2).says("serves at most 256 agents");
    net.mirror("topology remove-relay n4").exits(0);
    net.mirror(add_agent).exits(0);
    net.mirror(add_cluster).exits(2).says("serves at most 256 agents");
}

#[test]
fn status_shows_the_cluster_as_one_relay() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 1) else { return };
    cluster.net.start([1]);
    cluster.net.send("waiting").exits(0);
    let status =
        cluster.net.mirror("status --as bob --json --slow 1m --timeout 1m").exits(0).json();
    let route = &status[0]["relays"][2];
    let backlog = &status[0]["relays"][2]["backlog"];
    assert_eq!([&route["state"], &route["via"]], ["healthy", "broker"], "{route}");
    assert!(route["software"].as_str().unwrap().starts_with("nats-server 2."));
    assert_eq!([&backlog["to_rounds"], &status[0]["faults_left"]], [1, 0]);
}

#[test]
fn link_says_when_streams_are_missing_or_the_key_is_another() {
    let Some(cluster) = Cluster::without_streams(Net::new(3), 1) else { return };
    cluster.net.recv("").start().says("r3 cannot serve bob: `mirror nats setup` has not been run");

    let listed = keyfile::read(cluster.net.path("keys/r3.key")).unwrap().public();
    cluster.net.edit(&listed.to_string(), &keyfile::generate().public().to_string());
    cluster.net.recv("").start().says("r3 presented a key that is not the one in the topology");
    assert!(!cluster.net.read("node0.conf").contains("PRIVATE"));
}

#[test]
fn an_operator_has_answers_from_the_relays_and_a_purge_reaches_the_cluster() {
    let net = Net::new(3);
    net.add_to_entry("carol", "may_inspect = true\nmay_purge = true");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1, 2]);
    let net = &cluster.net;
    let sent = net.send("--wait all --json unwanted").exits(0).json();
    let trace = format!("trace {} --as carol", sent[0]["id"].as_str().unwrap());
    assert_eq!(net.mirror("queues --as carol --json").exits(0).json()[0]["messages"], 1);
    net.mirror(&trace).exits(0).prints("waiting: ").prints("r3 is a NATS route");
    net.mirror("purge bob --as carol --yes").exits(0).prints("Any copies at r3");

    net.send("--wait all wanted").exits(0);
    let bob = net.recv("").start();
    until("the cluster to drop both", || cluster.stores("mail_bob", 0));
    assert_eq!(bob.stop().text().trim(), "wanted");
}
