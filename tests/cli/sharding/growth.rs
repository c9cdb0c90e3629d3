//! From one set to two, and agents that move between them while they run.

use mirrornet::{LaneOptions, RequestOptions, SendError, Wait};
use mirrornet_agent::AgentExt;
use mirrornet_harness::{Net, Process, TIMEOUT, numbered, until, until_async};
use rustix::process::Signal;

use super::{rounds_stored, two_sets};
use crate::support::agents::{connect, next, text};

#[test]
fn a_network_grows_to_two_sets_under_load_and_neither_the_stream_nor_the_backlog_suffers() {
    let mut net = Net::new(3).started();
    net.mirror("send --as alice --to carol --lines").input(numbered(0..500)).exits(0);
    let mut bob = net.recv("--output json").start();
    let mut alice = net.send("--lines --json --timeout 2m").open_input().start();
    let mut sent = 0;
    let mut load = |alice: &mut Process| {
        alice.write(&numbered(sent..sent + 5));
        sent += 5;
    };
    load(&mut alice);
    bob.prints("message 4");

    for r in 4..=6 {
        net.mirror(&format!("topology add-relay r{r} {}", net.address(r))).exits(0);
    }
    net.mirror("topology add-set new r4 r5 r6").exits(0);
    net.start(4..=6);
    net.mirror("topology move-agent bob carol --to new").exits(0);
    // The sender is the first to hear, so the new home refuses it for a time.
    alice.signal(Signal::HUP);
    alice.says("reloaded the topology");
    let mut turns = 0..20;
    until("some more load", || {
        load(&mut alice);
        turns.next().is_none()
    });
    net.reload(1..=6);
    until("alice to store at r6", || {
        load(&mut alice);
        alice.text().contains("\"r6\"")
    });
    bob.signal(Signal::HUP);
    bob.says("reloaded the topology");
    net.mirror("send --as alice --to carol").arg("message 500").exits(0);
    assert_eq!(net.mirror("recv --as carol --count 501").exits(0).text(), numbered(0..501));

    net.mirror("topology move-agent bob carol --finish").exits(0);
    load(&mut alice);
    [&alice, &bob].iter().for_each(|agent| agent.signal(Signal::HUP));
    bob.says("r1 is no longer in a route set");
    load(&mut alice);
    alice.exits(0);
    bob.prints(&format!("\"message {}\"", sent - 1));
    let messages = bob.stop().json();
    let streamed = messages.iter().map(|it| format!("{}\n", it["payload"].as_str().unwrap()));
    assert_eq!(streamed.collect::<String>(), numbered(0..sent));
    net.assert_no_mail();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_outlives_the_home_that_its_recipient_has_left() {
    let mut net = two_sets("sealed").started();
    let alice = connect(&net, "alice").await;
    let asking = alice.request_with("bob", "there?", RequestOptions::default().timeout(TIMEOUT));
    let moving = async {
        until_async("the request to be stored", async || alice.stored_bytes() > 0).await;
        net.mirror("topology move-agent bob --to s1").exits(0);
        net.reload(1..=6);
        alice.reload().await.unwrap();
        net.stop(4..=6);
        let bob = connect(&net, "bob").await;
        let request = next(&bob.inbox().await.unwrap()).await;
        bob.reply(&request, "here").await.unwrap();
        Ok(())
    };
    let (reply, _) = tokio::try_join!(asking, moving).unwrap();
    assert_eq!(text(&reply), "here");
}

#[test]
fn old_and_new_agents_deliver_to_each_other_during_a_move() {
    let mut net = two_sets("sealed");
    net.copy("topology.toml", "old.toml");
    net.mirror("topology move-agent bob --to s1").exits(0);
    net.start(1..=6);
    for (sender, receiver) in [("old", "topology"), ("topology", "old")] {
        let bob = net.recv(&format!("--count 1 --topology {receiver}.toml")).start();
        net.send(&format!("--wait delivered --topology {sender}.toml {sender}")).exits(0);
        assert_eq!(bob.exits(0).text(), format!("{sender}\n"));
    }
}

#[test]
fn a_sender_waits_for_a_new_home_that_has_yet_to_hear_of_the_move() {
    let net = two_sets("quorum").started();
    net.mirror("topology move-agent bob --to s1").exits(0);
    until("a send that was refused to time out", || {
        let sent = net.mirror("send --as alice --to bob/other --timeout 500ms early").exits(3);
        sent.log().matches("bob's home is s2").count() == 3
    });
    let alice = net.send("--timeout 10m waiting").start();
    assert_eq!(net.recv("--count 1").exits(0).text(), "waiting\n");
    net.reload(1..=3);
    alice.exits(0);
}

/// One liar in each set is within what each tolerates, and two of six relays agree on a forgery.
#[test]
fn the_two_sets_of_a_move_are_never_counted_together() {
    let mut net = two_sets("quorum").with("[limits]\ngap_wait = '1s'");
    net.mirror("topology move-agent bob --to s1").exits(0);
    let _liars = net.start_adversary(&[1, 4], "tamper");
    net.start([2, 3, 5, 6]);
    for number in 0..3 {
        net.send("--lines --wait all").input(numbered(number..number + 1)).exits(0);
    }
    net.kill([2, 3, 5, 6]);
    let mut bob = net.recv("--count 3").start();
    bob.says("unconfirmed");
    assert_eq!(bob.text(), "");
    net.start([5, 6]);
    assert_eq!(bob.exits(0).text(), numbered(0..3));
}

#[test]
fn the_old_home_stops_counting_and_taking_mail_at_the_deadline_without_a_reload() {
    let mut net = two_sets("quorum");
    net.copy("topology.toml", "old.toml");
    net.mirror("topology move-agent bob --to s1 --overlap 1h").exits(0);
    // These two never hear of the move, and so go on taking mail.
    net.start_with(4..=5, |net, r| net.relay(r).args("--topology old.toml"));
    net.start([1, 2, 3, 6]);
    let mut bob = net.recv("").start();
    let r6 = net.take(6);
    net.send("--topology old.toml --wait all in-time").exits(0);
    bob.prints("in-time");

    let text = net.read("topology.toml");
    let (_, deadline) = text.lines().find_map(|line| line.split_once("until = ")).unwrap();
    let soon = std::time::SystemTime::now() + std::time::Duration::from_secs(2);
    net.edit(deadline, &format!("{} }}", humantime::format_rfc3339_seconds(soon)));
    [&bob, &r6].iter().for_each(|node| node.signal(Signal::HUP));
    bob.says("r4 is no longer in a route set");
    until("r6 to refuse", || {
        net.send("--topology old.toml too-late").exits(0).log().contains("bob's home is s1")
    });
    net.mirror("send --as carol --to bob new").exits(0);
    assert_eq!(bob.prints("new").text(), "in-time\nnew\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn open_lanes_under_cover_traffic_outlast_many_moves_of_both_ends() {
    const EACH: usize = 5;
    let mut net = two_sets("sealed").with("[cloak]\npadding = '1KiB'\ncover = '20ms'");
    // Relays with no sets in their file serve everyone, whatever the moves.
    let text_now = net.read("topology.toml");
    let (relays, rest) = text_now.split_once("# Each set").unwrap();
    let agents = rest[rest.find("[[agent]]").unwrap()..].lines().filter(|l| !l.starts_with("home"));
    let relays = relays.replace("name = \"r6\"\n", "name = \"r6\"\nstandby = true\n");
    net.write("old.toml", relays + &agents.collect::<Vec<_>>().join("\n"));
    net.start_with(1..=6, |net, r| net.relay(r).args("--topology old.toml"));

    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let options = LaneOptions::default().wait(Wait::Delivered).strict(true).timeout(TIMEOUT);
    let lane = alice.lane("bob", options).unwrap();
    let inbox = bob.inbox().await.unwrap();
    let mut received = String::new();
    let changes = ["bob --to s1", "alice --to s2", "bob --finish", "bob --to s2", "alice --finish"];
    let changes = changes.into_iter().chain(["bob --finish", "alice --to s1", "bob --to s1"]);
    let mut count = 0;
    for change in changes {
        let mut pending = Vec::new();
        for line in numbered(count..count + EACH).split_inclusive('\n') {
            pending.push(lane.submit(line.to_owned()).await.unwrap());
        }
        net.mirror("topology move-agent").args(change).exits(0);
        for agent in if count % 2 == 0 { [&alice, &bob] } else { [&bob, &alice] } {
            agent.reload().await.unwrap();
        }
        for _ in 0..EACH {
            let message = next(&inbox).await;
            received += text(&message);
            inbox.ack(&message);
        }
        for sent in pending {
            sent.await.unwrap();
        }
        count += EACH;
    }
    assert_eq!(received, numbered(0..count));
    assert_eq!(inbox.dissent(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn mail_for_an_agent_that_is_removed_fails_and_goes_to_no_other_set() {
    let mut net = two_sets("quorum").started();
    let alice = connect(&net, "alice").await;
    net.kill(4..=6);
    let lane = alice.lane("bob", LaneOptions::default().timeout(10 * TIMEOUT)).unwrap();
    let pending = lane.submit("waiting").await.unwrap();
    net.mirror("topology remove-agent bob").exits(0);
    alice.reload().await.unwrap();
    assert!(matches!(pending.await, Err(SendError::UnknownAgent(_))));
    assert!(matches!(lane.send("more").await, Err(SendError::UnknownAgent(_))));
    alice.close().await.unwrap();
    assert_eq!(rounds_stored(&mut net, 1), 0);
}
