//! The cluster as a route of one set of two.

use serde_json::json;

use super::rig::Rig;
use crate::harness::{Net, until};

#[test]
fn mail_crosses_between_sets_and_follows_an_agent_that_moves_to_the_clusters() {
    // Alice lives in s1, which is r1 to r3, and bob in s2. Without r1, s1 needs the cluster.
    let net = Net::under("sealed --sets 2", 3).with("[limits]\ngrace = '100ms'");
    let Some(mut rig) = Rig::start(net, 1) else { return };
    rig.net.start([2, 4, 5]);
    let mut alice = rig.net.mirror("recv --as alice --output json").start();
    rig.net.mirror("send --as bob --to alice --wait delivered there").exits(0);
    assert_eq!(alice.prints("\n").json()[0]["agreed"], json!(["r2", "r3"]));
    rig.net.send("back").exits(0);
    assert_eq!(rig.net.receive(1), "back\n");
    until("the settled round to go", || rig.holds("mail_alice", 0));
    assert_eq!(rig.info("mail_bob")["state"]["last_seq"], 0);

    // The relay and the cluster of the new home have yet to hear of the move.
    rig.net.mirror("topology move-agent bob --to s1").exits(0);
    until("both to turn the mail away", || {
        let log = rig.net.send("--timeout 1s early").exits(3).log();
        log.contains("bob's home is s2") && log.contains("does not have bob's move")
    });
    rig.reconfigure();
    rig.net.kill([2, 4, 5]);
    rig.net.start([2]);
    rig.net.send("moved").exits(0);
    rig.net.recv("").start().prints("moved\n");
}
