//! Each subscriber's copy succeeds or fails by itself.

use mirrornet::{InboxOptions, LaneOptions, Payload, SendError, Wait};
use mirrornet_harness::{Net, TIMEOUT, numbered, until};

use super::{publish, receive, subscribe, with_topic};
use crate::support::agents::{connect, next, text};

#[test]
fn everyone_else_gets_every_line_in_order_whether_present_or_away_while_a_relay_lies() {
    let mut net = with_topic("");
    net.start([2, 3]);
    let _liar = net.start_adversary(&[1], "tamper");
    let bob = subscribe(&net, "bob").args("--count 500").start();
    let lines = numbered(0..500);
    let sent = publish(&net, "--to bob/events --lines --json").input(&lines).exits(0).json();
    assert_eq!(sent.len(), 3 * 500);
    assert!(sent.iter().all(|record| record["to"] != "alice/events"));
    assert_eq!(bob.exits(0).text(), lines);
    assert_eq!(receive(&net, "carol", 500), lines);
    assert_eq!(receive(&net, "dave", 500), lines);
}

#[test]
fn a_subscriber_in_another_route_set_gets_its_copy_with_the_headers() {
    let net = Net::with_two_sets("sealed", 3).with("[[topic]]\nname = 'events'").started();
    publish(&net, "--header tenant=a hello").exits(0);
    for agent in ["bob", "carol"] {
        let got = &subscribe(&net, agent).args("--count 1 --output json").exits(0).json()[0];
        let fields = [&got["from"], &got["payload"], &got["headers"]["tenant"]];
        assert_eq!(fields, ["alice", "hello", "a"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_mailbox_is_reported_each_time_and_a_key_lets_its_subscriber_catch_up() {
    let limits = "[limits]\nmax_message = 999\nmailbox_rounds = 8";
    let net = with_topic("subscribers = ['bob', 'carol']").with(limits).started();
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox_with(InboxOptions::default().name("events".parse().unwrap()));
    let inbox = inbox.await.unwrap();
    let event = |n: usize| {
        Payload::from(format!("message {n}")).with_idempotency_key(n.to_string().parse().unwrap())
    };
    let options = LaneOptions::default().wait(Wait::All).timeout(TIMEOUT);
    for n in 0..100 {
        let published = alice.publish_with("events", event(n), options.clone()).await.unwrap();
        let message = next(&inbox).await;
        assert_eq!(message.id(), published.sent[bob.name()].id);
        inbox.ack(&message).await.unwrap();
        assert_eq!(published.failed.len(), usize::from(n >= 8));
        for (subscriber, error) in &published.failed {
            assert!(*subscriber == "carol" && matches!(error, SendError::Refused(_)));
            assert!(error.to_string().contains("alice to carol/events is full"), "{error}");
        }
    }

    assert_eq!(receive(&net, "carol", 8), numbered(0..8));
    for n in [99, 100] {
        let published = alice.publish_with("events", event(n), options.clone()).await.unwrap();
        assert!(published.failed.is_empty());
    }
    assert_eq!(receive(&net, "carol", 2), numbered(99..101));
    assert_eq!(text(&next(&inbox).await), "message 100");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_refusal_names_its_own_subscribers_mailbox() {
    let net = with_topic("").with("[limits]\nmax_message = 999\nmailbox_rounds = 1").started();
    net.mirror("send --as alice --to bob/events,carol/events --wait all fills").exits(0);
    let published = connect(&net, "alice").await.publish("events", "hello").await.unwrap();
    assert_eq!(published.failed.len(), 2);
    for (subscriber, error) in &published.failed {
        let error = error.to_string();
        let own = error.matches(&format!("to {subscriber}/events is full")).count();
        assert!(own >= 2 && own == error.matches("is full").count(), "{subscriber}: {error}");
    }
}

#[test]
fn the_command_goes_on_past_a_full_mailbox_and_counts_what_was_missed() {
    let limits = "[limits]\nmax_message = 999\nmailbox_rounds = 4";
    let net = with_topic("subscribers = ['bob', 'carol']").with(limits).started();
    let mut alice = publish(&net, "--lines --wait all --json").open_input().start();
    for n in 0..10 {
        alice.write(&numbered(n..n + 1));
        // A receiver that ran on could fall behind with its receipts, and fill this mailbox too.
        assert_eq!(receive(&net, "bob", 1), numbered(n..n + 1));
        until("both outcomes", || alice.text().matches('\n').count() == 2 * (n + 1));
    }
    alice.says("carol/events: line 5: a majority of relays refused");
    assert_eq!(receive(&net, "carol", 4), numbered(0..4));
    alice.write("later\n");
    assert_eq!(receive(&net, "carol", 1), "later\n");

    let mut alice = alice.exits(5);
    alice.says("carol/events: sent again from line 11 on");
    alice.says("carol/events: 6 of 11 messages failed");
    alice.says("sent to bob/events, but failed for carol/events");
    assert_eq!(alice.log().matches("a majority of relays refused").count(), 1);
    assert_eq!(receive(&net, "bob", 1), "later\n");
}

#[test]
fn a_subscriber_whose_route_set_is_down_does_not_stop_the_others() {
    // Alice and carol live in s1, which is r1 to r3, and bob in s2.
    let mut net = Net::with_two_sets("sealed", 3).with("[[topic]]\nname = 'events'");
    net.start(1..=3);
    let lines = numbered(0..100);
    let mut alice = publish(&net, "--lines --timeout 8s").input(&lines).exits(3);
    alice.says("sent to carol/events, but failed for bob/events");
    assert!(!alice.log().contains("No relay on this machine"), "{}", alice.log());
    assert_eq!(receive(&net, "carol", 100), lines);
}

#[test]
fn one_reason_is_logged_for_ten_subscribers_at_most() {
    let agents = Vec::from_iter((0..30).map(|n| format!("a{n}"))).join(",");
    let net = Net::init(&format!("--relays 3 --agents alice,{agents}"));
    let net = net.with("[[topic]]\nname = 'events'");
    let mut alice = publish(&net, "--ttl 1000d --json hi").exits(2);
    alice.says("sending failed for 30 addresses");
    assert_eq!((alice.log().matches("a ttl must be").count(), alice.json().len()), (10, 30));
    let log = publish(&net, "--ttl 1000d --verbose hi").exits(2).log();
    assert_eq!(log.matches("a ttl must be").count(), 30);
}

#[test]
fn a_topic_is_refused_where_it_cannot_stand() {
    let net = with_topic("");
    net.mirror("send --as alice --to topic:event hi").exits(2).says("no [[topic]] named event");
    net.mirror("send --as alice --to topic: hi").exits(2).says("is not a valid name");
    net.mirror("send --as alice --to events hi").exits(2).says("write --to topic:events");
    let log = publish(&net, "--format json nonsense").exits(2).log();
    assert_eq!(log.matches("invalid JSON").count(), 1, "{log}");
    for words in [
        "request --as alice --to topic:events hi",
        "recv --as bob --inbox topic:events",
        "tunnel listen --as alice --to topic:events --listen 0",
    ] {
        net.mirror(words).exits(2).says("is a topic, which only `publish` and `mirror send` take");
    }
}
