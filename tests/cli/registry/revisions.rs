//! How a revision reaches each node, and what a node does with a bad or expired one.

use mirrornet::Agent;
use mirrornet_harness::{Net, until};
use rustix::process::Signal;

use super::{NEXT, PinnedNet};

#[test]
fn one_relay_is_enough_to_spread_a_revision() {
    let mut pinned = PinnedNet::up();
    let mut bob = pinned.receiver("bob", "");
    pinned.publish("add-agent dave");
    bob.says("received revision 2 ");
    pinned.relays[2].says("received revision 2 ");
    pinned.mirror(&format!("send --as dave --to bob hello {NEXT}")).exits(0);
    bob.prints("hello");

    // A command that ends by itself keeps what it was handed, and its pins, for the next.
    pinned.mirror("send --as alice --to dave first").exits(0).says("received revision 2 ");
    assert_eq!(pinned.net.mirror("send --as alice --to dave --wait all later").exits(0).log(), "");
    let shown = pinned.net.mirror("topology show --as alice").exits(0).text();
    pinned.net.write("shown.toml", shown);
    pinned.mirror("topology check --topology shown.toml").exits(0).prints("revision 2,");
}

#[test]
fn a_new_agent_brings_the_revision_that_admits_it() {
    let pinned = PinnedNet::up();
    pinned.sign("add-agent dave");
    pinned.mirror(&format!("send --as dave --to bob --wait all hello {NEXT}")).exits(0);
    assert_eq!(pinned.mirror("recv --as bob --count 1").exits(0).text(), "hello\n");
}

#[test]
fn an_agent_without_pins_takes_nothing_from_the_relays() {
    let mut pinned = PinnedNet::up();
    pinned.publish("add-agent dave");
    pinned.net.recv("").start().says("it has revision 2, which is newer");
    pinned.net.mirror("send --as bob --to dave hello").exits(2);
}

#[test]
fn a_pinned_node_does_not_start_on_an_edited_or_older_file() {
    let pinned = PinnedNet::up();
    pinned.sign("sign");
    pinned.mirror(&format!("send --as alice --to bob hello {NEXT}")).exits(0);
    pinned.net.send("hello").exits(2).says("older than revision 2");
    let elsewhere = "--operator-key elsewhere.key";
    pinned.net.mirror("topology add-agent eve").args(elsewhere).exits(0).says("signed it again");
    pinned.mirror("recv --as bob").exits(2).says("changed since it was signed");
    pinned.mirror("topology check").exits(2);
}

#[test]
fn an_unsigned_topology_is_reloaded_and_a_bad_one_is_not() {
    let net = Net::new(3);
    let mut up = net.mirror("up").start();
    let mut bob = net.recv("").start();
    let mut alice = net.send("--lines").open_input().start();
    alice.write("first\n");
    bob.prints("first");
    up.says_times("is listening on", 3);
    let mut nodes = [&mut up, &mut bob, &mut alice];
    let good = net.read("topology.toml");

    net.write("topology.toml", format!("{good}\n[[group]]\nname = 'x'\nrelays = ['r1', 'r2']"));
    for node in &mut nodes {
        node.signal(Signal::HUP);
        node.says("keeping the topology in force").says("unsafe");
    }
    nodes[0].says_times("keeping the topology", 3);
    net.write("topology.toml", format!("{good}\n[limits]\nmax_ttl = '2d'"));
    net.mirror("topology add-agent dave").exits(0);
    for node in &mut nodes {
        node.signal(Signal::HUP);
        node.says("reloaded the topology");
    }
    up.says_times("reloaded the topology", 3);
    net.mirror("send --as dave --to bob second").exits(0);
    alice.write("third\n");
    bob.prints("second").prints("third");

    net.write("topology.toml", good);
    net.mirror("send --as carol --to bob --ttl 3d long").exits(5).says("max_ttl");
}

#[test]
fn an_expired_topology_carries_nothing_until_the_next_one() {
    let mut pinned = PinnedNet::up();
    let mut bob = pinned.receiver("bob", "");
    // On a busy machine a revision can expire on its way, and then a longer one is needed.
    let mut revision = 0;
    for seconds in (1..7).map(|doublings| 1 << doublings) {
        revision = pinned.sign(&format!("sign --valid-for {seconds}s"));
        pinned.relays[0].signal(Signal::HUP);
        let expired = format!("revision {revision} expired");
        let check = || pinned.mirror(&format!("topology check {NEXT}")).start();
        until("the expiry", || {
            let mut check = check();
            !check.wait().success() && check.log().contains(&expired)
        });
        let took = |log: String| log.contains(&format!("received revision {revision} "));
        if took(pinned.relays[1].log()) && took(pinned.relays[2].log()) {
            break;
        }
        bob = pinned.mirror(&format!("recv --as bob --state bob-{seconds}")).start();
    }
    for relay in &mut pinned.relays {
        relay.says("the topology expires in").says("carries nothing until");
    }
    bob.says("the topology expired at");
    pinned.mirror("send --as alice --to bob lost").exits(5).says("its topology expired at");

    assert_eq!(pinned.sign("sign"), revision + 1);
    pinned.mirror(&format!("send --as alice --to alice renewed {NEXT}")).exits(0);
    assert_eq!(
        pinned.net.mirror(&format!("recv --as alice --count 1 {NEXT}")).exits(0).text(),
        "renewed\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_reloads_and_reads_a_card() {
    let pinned = PinnedNet::up();
    let builder = Agent::builder(pinned.net.path("next.toml"), "alice").pin(&pinned.pin);
    let alice = builder.connect().await.unwrap();
    assert_eq!((alice.revision(), alice.card("bob")), (Some(1), None));

    pinned
        .net
        .mirror(&format!("topology card bob --version 2 --operator-key gone {NEXT}"))
        .exits(0);
    assert!(alice.reload().await.unwrap_err().to_string().contains("changed since"));
    pinned.sign("card bob --capability search");
    alice.reload().await.unwrap();
    let card = alice.card("bob").unwrap();
    assert_eq!((alice.revision(), card.version.as_deref()), (Some(2), Some("2")));
    assert!(card.capabilities.contains("search"));
}

#[test]
fn a_relay_key_cannot_sign_and_a_secret_is_not_repeated() {
    let net = Net::new(3);
    net.mirror("topology sign").exits(2).says("mirror keygen operator");
    net.mirror("topology sign --operator-key keys/r1.key").exits(2).says("is the key of r1");
    let secret = net.read("keys/r1.key");
    let digits = secret.trim().rsplit(':').next().unwrap();
    for command in ["topology add-agent eve", "recv --as bob --pin"] {
        let mut refused = net.mirror(command).arg(secret.trim()).exits(2);
        assert!(!refused.says("this is a secret key").log().contains(digits));
    }
}
