//! The cluster as a route of one set of two.

use mirrornet_harness::{Net, until};
use serde_json::json;

use super::cluster::Cluster;

#[test]
fn mail_crosses_between_sets_and_follows_an_agent_that_moves_to_the_clusters() {
    // Alice lives in s1, which is r1 to r3, and bob in s2. Without r1, s1 needs the cluster.
    let net = Net::with_two_sets("sealed", 3).with("[limits]\ngrace = '100ms'");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([2, 4, 5]);
    let mut alice = cluster.net.mirror("recv --as alice --output json").start();
    cluster.net.mirror("send --as bob --to alice --wait delivered there").exits(0);
    assert_eq!(alice.prints("\n").json()[0]["agreed"], json!(["r2", "r3"]));
    cluster.net.send("back").exits(0);
    assert_eq!(cluster.net.receive(1), "back\n");
    until("the settled round to go", || cluster.stores("mail_alice", 0));
    assert_eq!(cluster.info("mail_bob")["state"]["last_seq"], 0);

    // The relay and the cluster of the new home have yet to hear of the move.
    cluster.net.mirror("topology move-agent bob --to s1").exits(0);
    until("both to turn the mail away", || {
        let log = cluster.net.send("--timeout 1s early").exits(3).log();
        log.contains("bob's home is s2") && log.contains("does not have bob's move")
    });
    cluster.reconfigure();
    cluster.net.kill([2, 4, 5]);
    cluster.net.start([2]);
    cluster.net.send("moved").exits(0);
    cluster.net.recv("").start().prints("moved\n");
}
