//! Topics while the topology changes.

use mirrornet_harness::{Net, numbered, until};
use rustix::process::Signal;

use super::{publish, receive, subscribe, with_topic};
use crate::support::agents::connect;

#[tokio::test(flavor = "multi_thread")]
async fn an_added_subscriber_gets_what_follows_and_a_removed_one_what_came_before() {
    let net = with_topic("subscribers = ['bob']").started();
    let alice = connect(&net, "alice").await;
    alice.publish("events", "before").await.unwrap();
    net.edit("['bob']", "['carol']");
    alice.reload().await.unwrap();
    let published = alice.publish("events", "after").await.unwrap();
    assert_eq!(Vec::from_iter(published.sent.into_keys()), ["carol"]);
    assert_eq!(receive(&net, "bob", 1), "before\n");
    assert_eq!(receive(&net, "carol", 1), "after\n");
}

#[test]
fn a_running_command_follows_the_subscribers_and_stops_when_it_may_not_publish() {
    let net = with_topic("publishers = ['alice']\nsubscribers = ['bob']").started();
    let mut alice = publish(&net, "--lines --json").open_input().start();
    alice.write("before\n");
    alice.prints("bob/events");
    net.edit("['bob']", "['carol']");
    alice.signal(Signal::HUP);
    alice.says("reloaded");
    alice.write("after\n");
    assert_eq!(receive(&net, "carol", 1), "after\n");

    net.edit("['alice']", "['dave']");
    alice.signal(Signal::HUP);
    alice.says_times("reloaded", 2);
    alice.write("barred\n");
    let mut alice = alice.exits(5);
    alice.says("line 3: alice is not among the publishers");
    assert_eq!(alice.json().len(), 2);
}

#[test]
fn a_command_with_an_old_revision_publishes_to_the_subscribers_of_the_new_one() {
    let mut net = with_topic("subscribers = ['bob']");
    let pin = net.make_operator();
    net.mirror("topology sign").exits(0);
    net.copy("topology.toml", "old.toml");
    net.edit("['bob']", "['bob', 'carol']");
    net.mirror("topology sign").exits(0);
    net.start(1..=3);
    publish(&net, "--topology old.toml hello --pin").arg(pin).exits(0);
    assert_eq!(receive(&net, "carol", 1), "hello\n");
}

#[test]
fn copies_keep_their_order_through_a_rotation() {
    let net = Net::new(5).with("[limits]\ngrace = '100ms'\n[[topic]]\nname = 'events'");
    net.add_to_entry("r4", "standby = true");
    net.add_to_entry("r5", "standby = true");
    let mut net = net.started();
    let mut bob = subscribe(&net, "bob").start();
    let mut alice = publish(&net, "--lines --json").open_input().start();
    alice.write(&numbered(0..50));
    bob.prints("message 49\n");
    net.mirror("topology rotate --retire r1").exits(0).prints("promote r4");
    net.reload(1..=4);
    alice.signal(Signal::HUP);
    bob.signal(Signal::HUP);
    let mut sent = 50;
    until("alice to store at r4", || {
        alice.write(&numbered(sent..sent + 1));
        sent += 1;
        alice.text().contains("\"r4\"")
    });
    net.kill([1]);
    alice.write(&numbered(sent..sent + 50));
    alice.exits(0);
    let all = numbered(0..sent + 50);
    assert_eq!(bob.prints(&format!("message {}\n", sent + 49)).text(), all);
    assert_eq!(receive(&net, "carol", sent + 50), all);
}
