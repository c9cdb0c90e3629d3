//! What a consumer keeps, passes on and clears away when it is interrupted or replaced.

use std::time::Duration;

use mirrornet::{Agent, InboxError, InboxOptions, LaneOptions, Payload, Wait};
use mirrornet_harness::{Net, TIMEOUT, until_async};
use rustix::process::Signal;

use crate::support::{
    agents::{connect, next, text},
    metrics::MetricsEndpoint,
};

fn keyed(text: &str) -> Payload {
    Payload::from(text).with_idempotency_key("job-1".parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn lone_consumer_keeps_what_it_has_received_while_the_relays_are_slow_to_answer() {
    let net = Net::new(1);
    let (relay, metrics) = MetricsEndpoint::start(net.relay(1));
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    alice.send("bob", "held").await.unwrap();
    let held = next(&inbox).await;
    let votes = metrics.value("mirror_relay_votes_total").unwrap();

    relay.signal(Signal::STOP);
    let longer_than_a_lease = Duration::from_millis(3500);
    tokio::time::sleep(longer_than_a_lease).await;
    relay.signal(Signal::CONT);
    alice.send("bob", "next").await.unwrap();
    assert_eq!(text(&next(&inbox).await), "next");
    assert!(!held.is_cancelled());
    assert_eq!(metrics.value("mirror_relay_votes_total"), Some(votes + 1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn idempotency_keys_pass_to_a_standby_with_another_directory_and_stay_there() {
    let net = Net::new(3).started();
    let mut first = net.recv("").start();
    net.send("--wait delivered --idempotency-key job-1 original").exits(0);
    let mut second = net.recv("--state other").start();
    second.says("stands by");
    first.prints("original\n");
    first.stop();
    net.send("--wait delivered --idempotency-key job-1 repeat").exits(0);
    assert_eq!(second.stop().text(), "");

    net.send("--idempotency-key job-1 repeat").exits(0);
    net.send("new").exits(0);
    assert_eq!(net.recv("--state other --count 1").exits(0).text(), "new\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn leader_that_found_its_directory_locked_takes_it_once_it_is_free() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::Delivered)).unwrap();
    let first = net.recv("").start();
    lane.send("hello").await.unwrap();
    let mut second = net.recv("-v").start();
    second.says("stands by");
    first.signal(Signal::STOP);
    second.says("keeps its state in memory");
    lane.send(keyed("original")).await.unwrap();
    drop(first);
    second.says("is free again");
    lane.send("after").await.unwrap();
    drop(second);

    alice.send("bob", keyed("repeat")).await.unwrap();
    alice.send("bob", "new").await.unwrap();
    assert_eq!(net.receive(1), "new\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_of_a_lost_workers_tasks_do_not_stay_with_the_relays() {
    let net = Net::new(1);
    let (_relay, metrics) = MetricsEndpoint::start(net.relay(1));
    let alice = connect(&net, "alice").await;
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::Delivered)).unwrap();
    let _leader = net.recv("--shared").start();
    lane.send("hello").await.unwrap();
    let worker = net.recv("--shared").start();
    until_async("the worker to have had a task", async || {
        lane.send("hello").await.unwrap();
        worker.written() > 0
    })
    .await;
    worker.signal(Signal::STOP);
    for _ in 0..2 {
        lane.send("x".repeat(100_000)).await.unwrap();
    }
    let in_memory = || metrics.value("mirror_relay_backlog_bytes storage=memory").unwrap();
    until_async("the copies to go", async || in_memory() < 100_000.0).await;
}

#[tokio::test]
async fn one_agent_cannot_open_an_inbox_twice_even_in_memory() {
    let net = Net::new(1).started();
    let bob = Agent::builder(net.topology(), "bob").timeout(TIMEOUT).connect().await.unwrap();
    let options = InboxOptions::default().in_memory().shared();
    let _first = bob.inbox_with(options.clone()).await.unwrap();
    let second = bob.inbox_with(options).await;
    assert!(matches!(second, Err(InboxError::InUse { .. })));
}
