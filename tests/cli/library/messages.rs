//! Sending, receiving and acknowledging with the library.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use mirrornet::{
    Agent, ConnectError, Format, InboxError, InboxOptions, LaneOptions, Payload, SendError, Wait,
};
use mirrornet_harness::{Command, Net, is_rerun};

use crate::support::agents::{connect, next, pair, text};

#[path = "../../../examples/hello.rs"]
mod hello;

#[test]
fn the_example_runs() {
    // The example reads the working directory, so it needs a process of its own.
    if is_rerun() {
        return hello::main().unwrap();
    }
    let net = Net::up();
    Command::rerun_this_test(net.dir()).exits(0).prints("Review the parser, then merge.");
    net.assert_no_mail();
}

#[tokio::test(flavor = "multi_thread")]
async fn library_and_command_understand_each_other() {
    let net = Net::up();
    let alice = connect(&net, "alice").await;
    alice.send("bob", Payload::json("{ \"b\": 2, \"a\": 1 }").unwrap()).await.unwrap();
    assert_eq!(net.receive(1), "{\"a\":1,\"b\":2}\n");

    net.mirror("send --as bob --to alice --format text thanks").exits(0);
    let reply = next(&alice.inbox().await.unwrap()).await;
    assert_eq!((reply.sender().as_str(), text(&reply)), ("bob", "thanks"));
    assert_eq!(reply.payload().format(), Format::Text);
}

#[tokio::test]
async fn named_inboxes_get_their_own_messages_and_no_others_acknowledgement() {
    let (_net, alice, bob) = pair().await;
    let main = bob.inbox().await.unwrap();
    let jobs = bob.inbox_with(InboxOptions::default().name("jobs".parse().unwrap())).await.unwrap();
    alice.send("bob/jobs", "work").await.unwrap();
    alice.send("bob", "chat").await.unwrap();

    let work = next(&jobs).await;
    let chat = next(&main).await;
    assert_eq!((text(&work), text(&chat)), ("work", "chat"));
    assert_eq!(work.to().to_string(), "bob/jobs");
    assert!(matches!(main.ack(&work).await, Err(InboxError::WrongInbox)));
    assert!(matches!(bob.inbox().await, Err(InboxError::InUse { .. })));
}

#[tokio::test]
async fn rejection_reaches_the_sender_and_the_lane_goes_on() {
    let (_net, alice, bob) = pair().await;
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::Delivered)).unwrap();
    let bad = lane.submit("rm -rf").await.unwrap();
    let good = lane.submit("ls").await.unwrap();

    let inbox = bob.inbox().await.unwrap();
    inbox.reject(&next(&inbox).await, "too risky").await.unwrap();
    inbox.ack(&next(&inbox).await).await.unwrap();
    assert!(matches!(bad.await, Err(SendError::Rejected(reason)) if reason == "too risky"));
    assert!(good.await.unwrap().report.delivered());
}

#[tokio::test]
async fn reopened_inbox_gives_again_only_what_was_not_acknowledged() {
    let (_net, alice, bob) = pair().await;
    for word in ["one", "two", "three"] {
        alice.send("bob", word).await.unwrap();
    }
    let inbox = bob.inbox().await.unwrap();
    let taken = [next(&inbox).await, next(&inbox).await, next(&inbox).await];
    inbox.ack(&taken[1]);
    drop(inbox);

    let inbox = bob.inbox().await.unwrap();
    alice.send("bob", "four").await.unwrap();
    assert_eq!(next(&inbox).await.id(), taken[0].id());
    assert_eq!(next(&inbox).await.id(), taken[2].id());
    assert_eq!(text(&next(&inbox).await), "four");
}

#[tokio::test]
async fn close_writes_out_an_acknowledgement_that_nobody_awaited() {
    let (net, alice, bob) = pair().await;
    alice.send("bob", "once").await.unwrap();
    let inbox = bob.inbox().await.unwrap();
    inbox.ack(&next(&inbox).await);
    bob.close().await.unwrap();
    net.assert_no_mail();
}

#[tokio::test]
async fn closed_agent_fails_what_was_waiting_and_every_later_use() {
    let (_net, alice, _bob) = pair().await;
    alice.send("alice", "note").await.unwrap();
    let inbox = alice.inbox().await.unwrap();
    let note = next(&inbox).await;
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::Delivered)).unwrap();
    let mut unanswered = pin!(lane.send("hello"));
    assert!(poll_fn(|cx| Poll::Ready(unanswered.as_mut().poll(cx))).await.is_pending());

    let (waiting, closed) = tokio::join!(inbox.recv(), alice.close());
    closed.unwrap();
    assert!(matches!(waiting, Err(InboxError::Closed)));
    assert!(matches!(unanswered.await, Err(SendError::Closed)));
    assert!(matches!(lane.send("more").await, Err(SendError::Closed)));
    assert!(matches!(alice.send("carol", "more").await, Err(SendError::Closed)));
    assert!(matches!(inbox.ack(&note).await, Err(InboxError::Closed)));
    assert!(matches!(alice.inbox().await, Err(InboxError::Closed)));
    alice.close().await.unwrap();
}

#[tokio::test]
async fn cancelling_recv_loses_nothing() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    for number in 0..20 {
        // This wait is woken by the message, and is dropped without taking it.
        let mut cancelled = pin!(inbox.recv());
        assert!(poll_fn(|cx| Poll::Ready(cancelled.as_mut().poll(cx))).await.is_pending());
        alice.send("bob", number.to_string()).await.unwrap();
        assert_eq!(text(&next(&inbox).await), number.to_string());
    }
}

#[tokio::test]
async fn strict_lane_fails_for_good_once_a_message_is_refused() {
    let net = Net::new(1).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    let alice = connect(&net, "alice").await;
    let lane = alice.lane("bob", LaneOptions::default().strict(true)).unwrap();
    lane.send("one").await.unwrap();
    assert!(matches!(lane.send("two").await, Err(SendError::Refused(_))));
    assert_eq!(net.receive(1), "one\n");
    assert!(matches!(lane.send("three").await, Err(SendError::LaneFailed)));
}

#[tokio::test]
async fn connecting_without_a_majority_says_which_relays_are_missing() {
    let mut net = Net::new(5);
    net.start([1, 2]);
    let builder = Agent::builder(net.topology(), "alice");
    let failure = builder.timeout(Duration::from_millis(500)).connect().await;
    let Err(ConnectError::NoQuorum(relays)) = failure else { panic!("{failure:?}") };
    assert_eq!(relays.len(), 5);
    assert!(relays[2..].iter().all(|relay| relay.problem.is_some()));
}
