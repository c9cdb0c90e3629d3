//! A purge takes what was shown, for good, and nothing else.

use mirrornet::{LaneOptions, SendError, Wait};
use mirrornet_harness::{Net, TIMEOUT, until_async};

use super::{json, send, shows, with_operator};
use crate::support::agents::connect;

#[test]
fn purge_takes_the_right_and_a_yes_and_spares_other_senders() {
    let net = with_operator(Net::new(3)).started();
    let ids = send(&net, "bob", 3);
    net.mirror("send --as carol --to bob --wait all kept").exits(0);
    net.mirror("purge bob --as bob --yes").exits(5).says("may_purge");
    // A topology of its own gives an agent no right at the relays.
    net.write(
        "own.toml",
        net.read("topology.toml").replace("name = \"bob\"\n", "name = \"bob\"\nmay_purge = true\n"),
    );
    net.mirror("purge bob --as bob --yes --topology own.toml")
        .exits(5)
        .says("bob does not have `may_purge`");
    net.mirror("purge bob --as carol").exits(2).says("--yes");
    shows(&net, "purge bob --as carol", &["bob alice 3 bob carol 1"]);

    net.mirror("purge bob --from alice --as carol --yes")
        .exits(0)
        .prints("Purged 3 messages to bob.");
    shows(&net, &format!("trace {} --as alice", ids[2]), &["rejected:", "carol purged it"]);
    assert_eq!(json(&net, "queues --as bob").len(), 1);
    assert_eq!(net.receive(1), "kept\n");
    net.assert_no_mail();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_that_no_majority_confirms_says_that_it_may_take_effect() {
    let mut net = with_operator(Net::new(1)).started();
    send(&net, "bob", 1);
    let carol = connect(&net, "carol").await;
    let preview = carol.preview_purge("bob", None).await.unwrap();
    net.stop([1]);
    let error = carol.purge(&preview).await.unwrap_err();
    assert!(error.to_string().contains("may still take effect"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn purged_mail_stays_gone_while_its_sender_runs_and_two_relays_lie() {
    let mut net = with_operator(Net::new(5));
    net.start(3..=5);
    let _liars =
        [(1, "inflate"), (2, "conceal")].map(|(r, attack)| net.start_adversary(&[r], attack));
    let alice = connect(&net, "alice").await;
    let carol = connect(&net, "carol").await;
    let options = LaneOptions::default().wait(Wait::Delivered).timeout(TIMEOUT);
    let lane = alice.lane("bob", options).unwrap();
    let doomed = lane.submit("doomed").await.unwrap();
    let waiting = async || carol.preview_purge("bob", None).await.map_or(0, |it| it.messages);
    until_async("the message to be stored", async || waiting().await == 1).await;

    let mut preview = carol.preview_purge("bob", None).await.unwrap();
    while preview.messages == 0 {
        preview = carol.preview_purge("bob", None).await.unwrap();
    }
    let later = lane.submit("later").await.unwrap();
    until_async("the next to be stored", async || waiting().await == 2).await;
    // Each of the methods can run as a task of its own.
    let purging = tokio::spawn(async move {
        let _ = tokio::join!(
            carol.queues(None),
            carol.who(),
            carol.trace(""),
            carol.preview_purge("bob", None)
        );
        carol.purge(&preview).await
    });
    assert_eq!(purging.await.unwrap().unwrap().messages, 1);
    assert!(matches!(doomed.await, Err(SendError::Purged(by)) if by == "carol"));

    net.kill(3..=5);
    net.start(3..=5);
    let bob = net.recv("--count 1").exits(0);
    assert_eq!((&*bob.text(), bob.log().contains("not arrived")), ("later\n", false));
    later.await.unwrap();
}
