//! What a sender was given is sent in order, or its failure is told, however the program ends.

use std::time::Duration;

use mirrornet::{CloseError, LaneOptions, SendError, Wait};
use mirrornet_harness::{Command, Net, is_rerun, numbered, random_bytes};
use rustix::process::Signal;
use tokio::runtime::Builder;

use crate::support::agents::{connect, next, text};

#[tokio::test]
async fn close_waits_for_what_was_submitted_on_any_lane() {
    let mut net = Net::new(1).started();
    let alice = connect(&net, "alice").await;
    net.kill([1]);
    let unlimited = LaneOptions::default().timeout(Duration::MAX);
    let kept = alice.submit_with("bob", "message 0", unlimited).await.unwrap();
    let lane = alice.lane("bob", LaneOptions::default()).unwrap();
    for line in numbered(1..300).lines() {
        drop(lane.submit(line).await.unwrap());
    }
    let (closed, ()) = tokio::join!(alice.close(), async { net.start([1]) });
    closed.unwrap();
    kept.await.unwrap();
    assert_eq!(net.receive(300), numbered(0..300));
}

#[tokio::test]
async fn close_fails_for_the_failures_that_nobody_awaited() {
    let net = Net::new(1).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    let alice = connect(&net, "alice").await;
    alice.send("bob", "fills the mailbox").await.unwrap();
    let _kept = alice.submit("bob", "kept").await.unwrap();
    drop(alice.submit("bob", "dropped").await.unwrap());
    alice.submit("bob", "awaited").await.unwrap().await.unwrap_err();

    let Err(CloseError::Unsent(unsent)) = alice.close().await else { panic!("no failure") };
    assert!(matches!(unsent.error, SendError::Refused(_)) && unsent.count == 2, "{unsent}");
    alice.close().await.unwrap();
}

#[test]
fn agent_that_is_dropped_as_main_returns_still_sends() {
    let net = Net::new(1).started();
    Builder::new_multi_thread().enable_all().build().unwrap().block_on(async {
        let alice = connect(&net, "alice").await;
        drop(alice.submit("bob", random_bytes(1 << 20)).await.unwrap());
        drop(alice.submit("bob", "last").await.unwrap());
    });
    assert!(net.recv("--count 2 --timeout 1m").exits(0).text().ends_with("last\n"));
}

#[test]
fn agent_whose_runtime_ends_first_says_what_it_lost() {
    if !is_rerun() {
        let mut child = Command::rerun_this_test(".").exits(0);
        child.says("1 message to bob, whose outcome nobody awaited, failed");
        return;
    }
    let net = Net::new(1);
    Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let alice = mirrornet::Agent::builder(net.topology(), "alice").start().unwrap();
        drop(alice.submit("bob", "lost").await.unwrap());
    });
}

#[test]
fn send_that_is_stopped_stores_the_lines_that_it_has_taken() {
    let mut net = Net::new(1).started();
    let mut alice = net.send("--lines --json").open_input().start();
    alice.write("connected\n");
    alice.prints("stored");
    let relay = net.take(1);
    relay.signal(Signal::STOP);
    // This is more than its pipe and its reader hold, so it has submitted some.
    alice.write(&format!("{:1000}\n", "line").repeat(1000));
    alice.signal(Signal::TERM);
    relay.signal(Signal::CONT);
    alice.says("interrupted");
    let alice = alice.exits(1);
    let sent = alice.json().len();
    assert!(sent > 100 && alice.log().contains(&format!("{sent} messages were sent.")));
    assert_eq!(net.receive(sent).lines().count(), sent);
    net.assert_no_mail();
}

#[tokio::test]
async fn lane_follows_an_earlier_one_past_a_lane_that_failed() {
    let mut net = Net::new(1).with("[limits]\ngap_wait = \"1h\"");
    let alice = mirrornet::Agent::builder(net.topology(), "alice").start().unwrap();
    let unlimited = LaneOptions::default().timeout(Duration::MAX);
    let _large = alice.submit_with("bob", random_bytes(1 << 20), unlimited.clone()).await.unwrap();
    let brief = LaneOptions::default().timeout(Duration::from_millis(50));
    let failing = alice.submit_with("bob", "fails", brief.clone()).await.unwrap();
    let _second = alice.submit_with("bob", "second", unlimited.clone()).await.unwrap();
    failing.await.unwrap_err();
    alice.send_with("bob", "fails too", brief).await.unwrap_err();
    let _third = alice.submit_with("bob", "third", unlimited).await.unwrap();
    net.start([1]);

    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    assert_eq!(next(&inbox).await.payload().bytes().len(), 1 << 20);
    assert_eq!(text(&next(&inbox).await), "second");
    assert_eq!(text(&next(&inbox).await), "third");
}

#[tokio::test]
async fn late_outcome_of_an_earlier_lane_does_not_undo_the_order_of_later_ones() {
    let net = Net::new(1).started();
    let alice = connect(&net, "alice").await;
    let delivered = LaneOptions::default().wait(Wait::Delivered);
    let first = alice.submit_with("bob", "first", delivered).await.unwrap();
    alice.send("bob", "second").await.unwrap();
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    inbox.ack(&next(&inbox).await);
    first.await.unwrap();
    alice.close().await.unwrap();
    // The next process still has the second message to follow.
    assert_eq!(net.path("state/alice/sent").read_dir().unwrap().count(), 1);
}
