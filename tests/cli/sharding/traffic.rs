//! Mail between the agents of two sets, and what one set cannot do to the other.

use futures_util::future::join_all;
use mirrornet::{Agent, LaneOptions, RequestError, RequestOptions, SendError, VerifyOptions, Wait};
use mirrornet_agent::AgentExt;
use mirrornet_harness::{TIMEOUT, numbered, random_bytes, until, until_async};

use super::{rounds_stored, two_sets};
use crate::support::{
    agents::{connect, next, text},
    tunnel::Tunnel,
};

#[test]
fn mail_goes_in_order_over_its_recipients_home_and_no_other_relay_holds_any() {
    let mut net = two_sets("sealed").started();
    for number in 0..3 {
        let sent = net.send("--lines --json --wait all").input(numbered(number..number + 1));
        let report = sent.exits(0).text();
        assert!(report.contains("\"r4\"") && !report.contains("\"r1\""), "{report}");
    }
    assert_eq!([1, 2, 3].map(|relay| rounds_stored(&mut net, relay)), [0; 3]);
    assert_eq!(rounds_stored(&mut net, 4), 3);
    assert_eq!(net.receive(3), numbered(0..3));
}

#[test]
fn a_dead_set_stops_only_the_mail_for_its_own_agents() {
    let mut net = two_sets("sealed");
    net.start(4..=6);
    let bob = net.recv("--count 2").start();
    net.send("--wait delivered from-a-dead-home").exits(0);
    let both = net.mirror("send --as carol --to alice,bob --timeout 10m to-both").start();
    assert_eq!(bob.exits(0).text(), "from-a-dead-home\nto-both\n");
    let failed = net.mirror("send --as bob --to alice --timeout 300ms no").exits(3).log();
    assert!(failed.contains("stored at 0 of 3") && failed.contains("r1 "), "{failed}");
    assert!(!failed.contains("r4"), "{failed}");
    net.start(1..=3);
    both.exits(0);
}

#[test]
fn a_set_that_has_wholly_fallen_forges_nothing_for_the_other() {
    let mut net = two_sets("quorum");
    // By their topology everyone lives in s1, so they would forge for bob as well.
    net.copy("topology.toml", "old.toml");
    net.edit("home = \"s2\"", "home = \"s1\"");
    let _liars = net.start_adversary(&[1, 2, 3], "forge");
    net.copy("old.toml", "topology.toml");
    net.start(4..=6);

    let mut inbox = net.recv("").start();
    let carol = net.mirror("recv --as carol").start();
    net.mirror("send --as bob --to carol real").exits(0);
    until("a forgery to reach carol", || carol.text().lines().any(|line| line != "real"));
    net.send("--lines --wait delivered").input(numbered(0..50)).exits(0);
    assert_eq!(inbox.prints("message 49\n").text(), numbered(0..50));
}

/// Bob has links to both sets here, and his own has too few relays up to decide anything.
#[tokio::test(flavor = "multi_thread")]
async fn votes_from_a_set_that_an_agent_only_sends_to_count_for_nothing() {
    let mut net = two_sets("quorum");
    net.copy("topology.toml", "old.toml");
    net.edit("home = \"s2\"", "home = \"s1\"");
    net.start(1..=3);
    net.send("--wait all misrouted").exits(0);
    net.start([4]);
    let bob = Agent::builder(net.path("old.toml"), "bob").start().unwrap();
    let inbox = bob.inbox().await.unwrap();
    bob.send("alice", "now bob is linked to s1").await.unwrap();

    net.start_with(5..=6, |net, r| net.relay(r).args("--topology old.toml"));
    net.mirror("send --as carol --to bob --topology old.toml at-home").exits(0);
    assert_eq!(text(&next(&inbox).await), "at-home");
}

#[test]
fn a_relay_refuses_mail_for_an_agent_of_another_set_and_says_where_it_lives() {
    let net = two_sets("quorum").started();
    net.edit("home = \"s2\"", "home = \"s1\"");
    for flags in ["", "--volatile"] {
        net.send("astray").args(flags).exits(5).says("it is in set s1, and bob's home is s2");
    }
    net.mirror("send --as bob --to bob astray").exits(5);
    net.mirror("send --as bob --to bob --volatile a-probe").exits(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_permits_and_verification_cross_sets() {
    let mut net = two_sets("sealed");
    net.edit("name = \"bob\"\n", "name = \"bob\"\nmay_send_to = []\n");
    net.start(1..=6);
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| connect(&net, name));
    let (alice, bob, carol) = tokio::join!(alice, bob, carol);
    assert!(matches!(bob.send("alice", "unasked").await, Err(SendError::Refused(_))));
    let answer = async |agent: &Agent| {
        let inbox = agent.inbox().await.unwrap();
        let request = next(&inbox).await;
        agent.reply(&request, "42").await.unwrap();
        inbox.ack(&request);
    };
    let options = VerifyOptions::default().timeout(TIMEOUT);
    let (verified, _) = tokio::join!(
        alice.verify(&["bob", "carol"], "how many?", 2, options),
        join_all([answer(&bob), answer(&carol)])
    );
    verified.unwrap();
    let sent = alice.send_each(&["bob/a", "carol/a"], random_bytes(600_000)).await;
    let first = |at: usize| sent[at].as_ref().unwrap().report.routes()[0].relay.to_string();
    assert_eq!([first(0), first(1)], ["r4", "r1"]);
    assert!(alice.stored_bytes() > 1_200_000);

    net.stop([4, 5]);
    let options = RequestOptions::default().timeout(std::time::Duration::from_secs(1));
    let asked = alice.request_with("bob", "there?", options).await;
    let Err(RequestError::NoQuorum(relays)) = asked else { panic!("{asked:?}") };
    assert_eq!(relays[0].relay, *"r4");
    tokio::try_join!(alice.close(), carol.close()).unwrap();
    assert!(matches!(alice.send("bob/b", "late").await, Err(SendError::Closed)));
}

#[tokio::test(flavor = "multi_thread")]
async fn links_to_another_set_follow_its_rotation_and_the_agents_new_key() {
    let mut net = two_sets("sealed");
    net.mirror(&format!("topology add-relay r7 {} --group g", net.address(7))).exits(0);
    net.start(1..=7);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::All).timeout(TIMEOUT)).unwrap();
    lane.send("before").await.unwrap();
    assert_eq!(text(&next(&inbox).await), "before");

    net.mirror("topology rotate --retire r4 --overlap 0s").exits(0).prints("promote r7");
    net.mirror("topology rotate-key alice --overlap 0s").exits(0);
    bob.reload().await.unwrap();
    alice.reload().await.unwrap();
    net.kill(4..=7);
    net.start(5..=7);
    // The relays that ran on the old file may have refused the new key.
    until_async("the new key to be taken", async || match lane.send("after").await {
        Err(SendError::Refused(_)) => false,
        sent => {
            assert!(sent.unwrap().report.routes().iter().any(|route| route.relay == *"r7"));
            true
        }
    })
    .await;
    assert_eq!(text(&next(&inbox).await), "after");
}

#[test]
fn a_tunnel_crosses_sets_with_a_liar_in_each() {
    let mut net = two_sets("quorum");
    let liars = net.start_adversary(&[2, 5], "tamper");
    net.start([1, 3, 4, 6]);
    let tunnel = Tunnel::up(&net);
    until("both liars to have tampered", || {
        tunnel.call();
        tunnel.server.log().contains("r5 dissented")
            && tunnel.listener.process.log().contains("r2 dissented")
    });
    let fired = liars.stop().json().remove(0);
    assert!(fired["fired"]["r2"] != 0 && fired["fired"]["r5"] != 0, "{fired}");
}
