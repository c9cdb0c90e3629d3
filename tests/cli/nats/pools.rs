//! Standbys and pools, with a cluster among the routes.

use futures_util::future::try_join_all;
use mirrornet::{InboxOptions, LaneOptions};
use mirrornet_harness::{Net, numbered, until, until_async};

use super::cluster::Cluster;
use crate::support::{
    agents::{connect, consumer, next, text},
    workers::Workers,
};

#[test]
fn lone_consumer_starts_at_once_although_the_cluster_cannot_tell_that_it_is_alone() {
    // A consumer that listened for others would outlast the test.
    let Some(mut cluster) = Cluster::start(Net::new(3).with("[limits]\ngrace = '10m'"), 1) else {
        return;
    };
    cluster.net.start([1, 2]);
    cluster.net.send("--wait all hello").exits(0);
    assert_eq!(cluster.net.receive(1), "hello\n");
}

#[test]
fn workers_run_each_task_once_with_a_relay_dead_and_leave_no_signal_behind() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 3) else { return };
    cluster.net.start([2]);
    let mut workers = Workers::start(&cluster.net, 3);
    let mut alice = cluster.net.send("--lines --wait delivered").open_input().start();
    workers.load_until_all_work(&mut alice);
    workers.stop_oldest();
    workers.load_until_all_work(&mut alice);
    alice.exits(0);
    until("the settled rounds to go", || cluster.stores("mail_bob", 0));
    until("the signals to go", || {
        cluster.info("volatile_bob")["state"]["messages"].as_u64().unwrap() < 10
    });
    workers.assert_each_task_ran_once();
}

#[test]
fn standby_takes_over_from_a_killed_consumer_with_a_relay_dead() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 1) else { return };
    cluster.net.start([2]);
    let net = &cluster.net;
    let first = net.recv("").start();
    net.send("--wait delivered one").exits(0);
    let mut second = net.recv("--state other").start();
    second.says("this one stands by");
    net.send("--lines --wait delivered").input(numbered(0..20)).exits(0);
    assert_eq!(first.text(), format!("one\n{}", numbered(0..20)));
    until("the settled rounds to go", || cluster.stores("mail_bob", 0));
    drop(first);
    net.send("--wait delivered three").exits(0);
    assert_eq!(second.text(), "three\n");
}

/// Under `quorum` it takes the word of both routes that a message is settled.
#[test]
fn standby_with_no_state_gets_just_the_unsettled_rest_of_a_round_with_a_relay_dead() {
    let Some(mut cluster) = Cluster::start(Net::under("quorum", 3), 1) else { return };
    cluster.net.start([2]);
    let net = &cluster.net;
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let alice = connect(net, "alice").await;
        let lane = alice.lane("bob", LaneOptions::default()).unwrap();
        let mut pending = Vec::new();
        for number in 0..200 {
            pending.push(lane.submit(number.to_string()).await.unwrap());
        }
        try_join_all(pending).await.unwrap();
        let (first, inbox) = consumer(net, "first", InboxOptions::default()).await;
        for number in 0..150 {
            let message = next(&inbox).await;
            if number != 7 {
                inbox.ack(&message);
            }
        }
        let (second, standby) = consumer(net, "second", InboxOptions::default()).await;
        until_async("it to stand by", async || !standby.take_notices().is_empty()).await;
        first.close().await.unwrap();
        for number in [7].into_iter().chain(150..200) {
            let message = next(&standby).await;
            assert_eq!(text(&message), number.to_string());
            standby.ack(&message);
        }
        second.close().await.unwrap();
    });
    until("the settled rounds to go", || cluster.stores("mail_bob", 0));
}
