//! Who may send to whom.

use std::fs;

use mirrornet::{Agent, InboxOptions, LaneOptions, Payload, RequestOptions, SendError, Wait};
use mirrornet_agent::MessageExt;
use mirrornet_common::Content;
use mirrornet_harness::{Net, TIMEOUT, until};
use mirrornet_sender::LaneExt;

use super::guarded;
use crate::support::agents::{connect, next, text};

#[test]
fn relays_refuse_what_either_list_leaves_out_whatever_the_inbox_or_lane() {
    let net =
        guarded(&[("alice", "may_send_to = ['carol']"), ("carol", "may_receive_from = ['bob']")]);
    for words in ["bob", "bob/replies.0", "bob --volatile"] {
        let mut sent = net.mirror("send --as alice hi --to").args(words).exits(5);
        sent.says("alice may not send to bob: the sender's may_send_to");
    }
    net.mirror("send --as alice --to carol hi").exits(5).says("may_receive_from");
    net.mirror("send --as bob --to carol hi").exits(0);
    net.mirror("tunnel listen --as bob --to alice/web --listen 0").exits(5).says("both ways");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_receiver_refuses_what_lax_relays_let_through_from_its_next_reload() {
    let net = guarded(&[]);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let options = InboxOptions::default().name("replies.0".parse().unwrap());
    let inbox = bob.inbox_with(options).await.unwrap();
    alice.send("bob/replies.0", "before").await.unwrap();
    let before = next(&inbox).await;
    assert!(before.payload().sources().is_empty() && !net.path("state/bob/audit.jsonl").exists());

    net.add_to_entry("bob", "may_receive_from = ['carol']");
    bob.reload().await.unwrap();
    let options = LaneOptions::default().wait(Wait::Delivered).timeout(TIMEOUT).volatile(true);
    let lane = alice.lane("bob/replies.0", options).unwrap();
    let claimed = Content { in_reply_to: Some(before.id()), ..Payload::from("unasked").into() };
    tokio::select! {
        sent = lane.submit_content(claimed).await.unwrap() => {
            assert!(matches!(&sent, Err(SendError::Rejected(why)) if why.contains("may not send")));
        }
        message = inbox.recv() => panic!("{message:?}"),
    }
}

#[test]
fn a_relay_follows_its_reloaded_topology() {
    let net = guarded(&[]);
    net.send("allowed").exits(0);
    net.add_to_entry("alice", "may_send_to = []");
    net.reload(1..=3);
    until("a refusal", || net.send("forbidden").start().wait().code() == Some(5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_passes_relays_that_have_forgotten_its_request() {
    let mut net = guarded(&[("bob", "may_send_to = []")]);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    // It cannot stay connected to a majority unless they restart one at a time.
    let answer = async {
        let inbox = bob.inbox().await.unwrap();
        let request = next(&inbox).await;
        for relay in 1..=3 {
            net.kill([relay]);
            fs::remove_dir_all(net.path(&format!("state/r{relay}"))).unwrap();
            net.start([relay]);
            reaches_every_relay(&alice).await;
        }
        bob.reply(&request, "pong").await.unwrap();
    };
    let ask = alice.request_with("bob", "ping", RequestOptions::default().timeout(TIMEOUT));
    assert_eq!(text(&tokio::join!(ask, answer).0.unwrap()), "pong");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_serves_only_the_agent_asked_and_only_at_the_reply_address() {
    let net = guarded(&[("alice", "may_receive_from = []")]);
    let bob = connect(&net, "bob").await;
    let carol = connect(&net, "carol").await;
    let _asking = net.mirror("request --as alice --to bob --timeout 2m ping").start();
    let request = next(&bob.inbox().await.unwrap()).await;
    let reply_to = request.reply_to().unwrap().to_string();
    let reply_to = reply_to.as_str();
    let permit = request.arrival().permit().cloned().map(Box::new);
    let unasked = Content { permit, ..Payload::from("unasked").into() };
    for (agent, to, passes) in
        [(&bob, "alice", false), (&carol, reply_to, false), (&bob, reply_to, true)]
    {
        let options = LaneOptions::default().timeout(TIMEOUT);
        let sent = agent.lane(to, options).unwrap().send_content(unasked.clone()).await;
        assert_eq!(!matches!(sent, Err(SendError::Refused(_))), passes, "{to}: {sent:?}");
    }
    // What the relays let by is still no reply, and reaches nobody.
    let options = LaneOptions::default().wait(Wait::Delivered).timeout(TIMEOUT);
    let lane = bob.lane(reply_to, options).unwrap();
    lane.send_content(unasked.clone()).await.unwrap_err();
    let sent = lane.send_content(unasked).await;
    assert!(matches!(sent, Err(SendError::Rejected(_))), "{sent:?}");
}

#[test]
fn the_check_lists_unquarantined_paths_and_keeps_its_exit_code() {
    let net = Net::new(3);
    net.add_to_entry("alice", "tier = 'untrusted'\nmay_send_to = ['bob']");
    net.add_to_entry("bob", "may_send_to = []");
    net.add_to_entry("carol", "tier = 'supervisor'\nmay_send_to = ['bob']");
    let path = "alice (untrusted) -> bob -reply-> carol (supervisor)";
    net.mirror("topology check").exits(0).prints("Exposed: 3 paths").prints(path);
    net.mirror("topology graph --agents").exits(0).prints("class=\"exposed\"");

    net.add_to_entry("carol", "quarantine = { hold_up_to = 'internal' }");
    let report = net.mirror("topology check --json").exits(0).json().remove(0);
    assert_eq!((&report["safe"], &report["k"]), (&true.into(), &3.into()));
    assert_eq!(report["exposed_paths"].as_array().unwrap().len(), 1);
    net.add_to_entry("bob", "min_tier = 'sandboxed'");
    net.mirror("topology check").exits(0).prints("Every path");
}

async fn reaches_every_relay(agent: &Agent) {
    let options = LaneOptions::default().wait(Wait::All).timeout(TIMEOUT);
    agent.lane("carol", options).unwrap().send("").await.unwrap();
}
