//! The questions that an operator has, each answered by one command.

use mirrornet::MessageState;
use mirrornet_harness::{Net, until_async};
use serde_json::json;

use super::{json, send, shows, with_operator};
use crate::support::agents::{connect, next};

#[test]
fn queues_says_why_sends_are_refused_and_status_counts_messages() {
    let net = with_operator(Net::new(3))
        .with("[limits]\nmailbox_bytes = '64KiB'\nmax_message = '32KiB'")
        .started();
    send(&net, "bob/jobs", 300);
    let large = || net.mirror("send --as alice --to bob/jobs --wait all").input([b'x'; 30_000]);
    large().exits(0);
    large().exits(0);
    large().exits(5);
    let refusal = "Sends from alice to bob/jobs are refused: alice's mail to bob has reached mailbox_bytes = 65536";
    for asker in ["alice", "bob", "carol"] {
        shows(&net, &format!("queues alice --as {asker}"), &["bob/jobs alice 302 ", refusal]);
    }
    shows(
        &net,
        "queues --as carol --json",
        &[r#""to":"bob/jobs","from":"alice","messages":302,"#, r#""full":"mailbox_bytes""#],
    );
    shows(&net, "status --as bob --json", &[r#""to_messages":302"#]);
    net.mirror("queues eve --as carol").exits(2).says("no agent named eve");
}

#[test]
fn who_shows_a_pool_until_its_last_worker_has_gone() {
    let net = Net::new(3).started();
    let worker = |state| {
        net.mirror(&format!("serve --as bob --inbox jobs --shared --state {state} -- cat")).start()
    };
    let workers = ["one", "two"].map(worker);
    shows(&net, "who --as alice", &["bob online bob/jobs (2 consumers) carol offline"]);
    shows(&net, "who --as alice --json", &[r#"{"agent":"bob","online":true,"inboxes":["jobs"],"#]);
    workers.into_iter().for_each(|worker| drop(worker.stop()));
    shows(&net, "who --as alice", &["bob offline -"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn trace_follows_a_message_in_another_home_and_does_not_guess() {
    let mut net = Net::with_two_sets("sealed", 1).started();
    let ids = send(&net, "bob", 2);
    let alice = connect(&net, "alice").await;
    let state = async |id| alice.trace(id).await.unwrap().state;
    assert_eq!(state(&ids[0]).await, MessageState::Waiting);
    assert_eq!(alice.queues(None).await.unwrap().rows[0].messages.value(), Some(2));
    assert_eq!(json(&net, &format!("trace {} --as carol", ids[0]))[0]["state"], "unknown");
    assert_eq!(json(&net, "queues bob --as carol"), [json!(null); 0]);

    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    inbox.ack(&next(&inbox).await);
    inbox.reject(&next(&inbox).await, "no");
    for (id, fate) in ids.iter().zip([MessageState::Delivered, MessageState::Rejected]) {
        until_async("the receipt", async || state(id).await == fate).await;
    }
    assert_eq!(alice.who().await.unwrap().rows[1].online, Some(true));

    net.stop([2]);
    net.start([2]);
    shows(
        &net,
        &format!("trace {} --as alice", ids[0]),
        &["unknown: no majority of the relays knows"],
    );
    net.mirror("trace nonsense --as alice").exits(2).says("is not a message id");
}
