//! What an agent reports.

use mirrornet::{Agent, InboxOptions, Payload};
use mirrornet_harness::{Command, Net, is_rerun, numbered};
use rustix::process::Signal;

use crate::support::{
    agents::{connect, next},
    metrics::{METRICS, MetricsEndpoint},
    tunnel::{LONG_TIMEOUT, TunnelListener, Upstream},
};

#[test]
fn links_and_spare_faults_follow_the_relays_and_readiness_the_majority() {
    let mut net = Net::new(3);
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint
        .readiness("bob is connected to 0 of 3 relays, and needs 2")
        .reaches("mirror_agent_spare_faults", -2);
    net.start(1..=3);
    endpoint
        .reaches("mirror_agent_spare_faults", 1)
        .reaches("mirror_agent_link_up", 3)
        .readiness("ok");

    net.stop([2]);
    endpoint
        .is_zero("mirror_agent_link_up relay=r2")
        .reaches("mirror_agent_link_up relay=r1", 1)
        .is_zero("mirror_agent_spare_faults")
        .readiness("ok");
    net.stop([3]);
    endpoint.reaches("mirror_agent_spare_faults", -1).readiness("1 of 3 relays");
}

#[test]
fn another_set_is_reported_once_there_is_mail_for_it_and_readiness_is_of_the_home() {
    // Alice lives in s1, which is r1 to r3, and bob in s2, which is r4 to r6.
    let mut net = Net::with_two_sets("sealed", 3);
    net.start(1..=5);
    let (mut alice, endpoint) = MetricsEndpoint::start(net.send("--lines").open_input());
    alice.write("hello\n");
    endpoint
        .reaches("mirror_agent_messages_sent_total outcome=stored", 1)
        .reaches("mirror_agent_spare_faults set=s1", 1)
        .is_zero("mirror_agent_spare_faults set=s2")
        .reaches("mirror_agent_link_up relay=r5", 1)
        .is_zero("mirror_agent_link_up relay=r6");
    net.stop([5]);
    endpoint.reaches("mirror_agent_spare_faults set=s2", -1).readiness("ok");
}

#[test]
fn a_nats_route_that_is_down_keeps_its_one_transport() {
    let net = Net::new(1);
    let address = net.address(1);
    net.edit(&format!("address = \"{address}\""), &format!("kind = 'nats'\nnodes = ['{address}']"));
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint.is_zero("mirror_agent_link_up relay=r1 transport=broker");
    assert_eq!(endpoint.value("mirror_agent_link_up transport=quic"), None);
}

#[test]
fn messages_are_counted_at_both_ends() {
    let net = Net::new(1).started();
    let (mut alice, sent) = MetricsEndpoint::start(net.send("--lines").open_input());
    alice.write(&numbered(0..1000));
    sent.reaches("mirror_agent_messages_sent_total outcome=stored", 1000);

    let (_bob, received) = MetricsEndpoint::start(net.recv(""));
    received
        .reaches("mirror_agent_messages_delivered_total", 1000)
        .reaches("mirror_agent_messages_acknowledged_total", 1000)
        .is_zero("mirror_agent_messages_rejected_total")
        .is_zero("mirror_agent_messages_late_total");
    let (mut alice, sent) =
        MetricsEndpoint::start(net.send("--lines --wait delivered").open_input());
    alice.write("one more\n");
    sent.reaches("mirror_agent_messages_sent_total outcome=delivered", 1)
        .reaches("mirror_agent_messages_sent_total", 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_outlast_their_inboxes_and_no_label_names_one() {
    let net = Net::new(1).started();
    let bob = Agent::builder(net.topology(), "bob").metrics(0).connect().await.unwrap();
    let endpoint = MetricsEndpoint(bob.metrics_address().unwrap());
    for name in ["chosen-1", "chosen-2"] {
        bob.send(&format!("bob/{name}"), "hello").await.unwrap();
        let options = InboxOptions::default().name(name.parse().unwrap());
        let inbox = bob.inbox_with(options).await.unwrap();
        let message = next(&inbox).await;
        inbox.reject(&message, "chosen words").await.unwrap();
        inbox.ack(&message).await.unwrap();
        inbox.close().await.unwrap();
    }
    // The inboxes' last frames go before this does, and the agent forgets them as they go.
    bob.send("alice", "hello").await.unwrap();
    endpoint
        .reaches("mirror_agent_messages_delivered_total", 2)
        .reaches("mirror_agent_messages_rejected_total", 2)
        .is_zero("mirror_agent_messages_acknowledged_total");
    assert!(!endpoint.page().contains("chosen"));
    bob.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_is_counted_as_nothing_else() {
    let net = Net::new(1).started();
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    let alice = connect(&net, "alice").await;
    for _ in 0..3 {
        let payload = Payload::from("once").with_idempotency_key("k".parse().unwrap());
        alice.send("bob", payload).await.unwrap();
    }
    endpoint
        .reaches("mirror_agent_messages_repeated_total", 2)
        .reaches("mirror_agent_messages_delivered_total", 1)
        .reaches("mirror_agent_messages_acknowledged_total", 1)
        .is_zero("mirror_agent_messages_rejected_total");
}

#[test]
fn a_lost_message_is_skipped_and_then_late() {
    let mut net = Net::new(1).with("[limits]\ngap_wait = '1s'").started();
    net.send("--lines").input("known\nfirst\nsecond\n").exits(0);
    // Only a consumer that knows the lane can tell that no other has had the rest.
    assert_eq!(net.receive(1), "known\n");
    net.kill([1]);
    net.start_with([1], |net, r| net.relay(r).args("--state empty"));
    net.send("third").exits(0);
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint
        .reaches("mirror_agent_messages_skipped_total", 2)
        .reaches("mirror_agent_messages_delivered_total", 1)
        .is_zero("mirror_agent_messages_late_total");
    net.kill([1]);
    net.start([1]);
    endpoint.reaches("mirror_agent_messages_late_total", 2);
}

#[test]
fn messages_that_are_too_old_are_counted_as_expired() {
    let net = Net::new(1).started();
    net.send("--lines").input(numbered(0..3)).exits(0);
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv("--max-age 1ms"));
    endpoint
        .reaches("mirror_agent_messages_expired_total", 3)
        .is_zero("mirror_agent_messages_delivered_total");
}

#[test]
fn a_liar_is_named_for_each_round_until_it_leaves_the_topology() {
    let mut net = Net::new(3);
    let _liar = net.start_adversary(&[2], "tamper");
    net.start([1, 3]);
    let (bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint.reaches("mirror_agent_link_up", 3);
    for round in 1..=3 {
        net.send("--wait all hello").exits(0);
        endpoint.reaches("mirror_agent_dissent_total relay=r2", round);
    }
    endpoint
        .is_zero("mirror_agent_dissent_total relay=r1")
        .is_zero("mirror_agent_rounds_forged_total");

    net.edit("\"r2\"", "\"r9\"");
    bob.signal(Signal::HUP);
    endpoint.is_zero("mirror_agent_dissent_total relay=r9");
    assert!(!endpoint.page().contains("r2"));
}

#[test]
fn a_false_share_is_counted_as_dissent_and_its_relay_is_named() {
    let mut net = Net::new(3);
    net.start([1, 3]);
    let _liar = net.start_adversary(&[2], "spoil");
    net.send("--wait all ship-it").exits(0);
    let (mut bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    bob.prints("ship-it\n").says("r2 dissented: it passed on a false share of the key to alice:");
    endpoint.reaches("mirror_agent_dissent_total relay=r2", 1);
    endpoint.is_zero("mirror_agent_dissent_total relay=r1");
}

#[test]
fn each_forgery_that_a_majority_backs_is_counted_once() {
    let net = Net::new(3);
    let _liars = net.start_adversary(&[1, 2, 3], "tamper");
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint.is_zero("mirror_agent_rounds_forged_total");
    for round in 1..=2 {
        net.send("--wait all ship-it").exits(0);
        endpoint.reaches("mirror_agent_rounds_forged_total", round);
    }
    endpoint
        .is_zero("mirror_agent_messages_delivered_total")
        .is_zero("mirror_agent_rounds_unreadable_total");
}

#[test]
fn a_round_that_the_topology_does_not_fit_is_unreadable() {
    let net = Net::new(1).started();
    net.send("sealed").exits(0);
    let text = net.read("topology.toml");
    net.write("old.toml", text.replace("\"sealed\"", "\"quorum\""));
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv("--topology old.toml"));
    endpoint
        .reaches("mirror_agent_rounds_unreadable_total", 1)
        .is_zero("mirror_agent_rounds_forged_total");
}

#[test]
fn a_round_that_one_relay_alone_reports_is_unconfirmed() {
    let mut net = Net::new(3).with("[limits]\ngap_wait = '1s'").started();
    net.send("--wait all hello").exits(0);
    net.kill([2, 3]);
    net.start_with([2, 3], |net, r| net.relay(r).args(&format!("--state empty/r{r}")));
    let (_bob, endpoint) = MetricsEndpoint::start(net.recv(""));
    endpoint.passes("mirror_agent_rounds_unconfirmed_total", 0);
}

#[test]
fn verdicts_are_counted_and_the_quarantine_is_measured_whoever_empties_it() {
    let net = Net::new(1).started();
    let serve = "serve --as bob --check judge=cat --check-timeout 2m --metrics 0 -- true";
    let mut bob = net.mirror(serve).start();
    let endpoint = MetricsEndpoint::of(&mut bob);
    endpoint.is_zero("mirror_guard_quarantine_messages").is_zero("mirror_guard_verdicts_total");
    net.send("--lines").input("pass\nflag\nflag\nreject\nhold\nhold\nhold\n").start().wait();
    endpoint
        .reaches("mirror_guard_verdicts_total verdict=pass", 1)
        .reaches("mirror_guard_verdicts_total verdict=flag", 2)
        .reaches("mirror_guard_verdicts_total verdict=reject", 1)
        .reaches("mirror_guard_verdicts_total verdict=hold", 3)
        .reaches("mirror_guard_quarantine_messages", 3);

    let held = net.mirror("quarantine list --as bob --json").exits(0).json();
    net.mirror("quarantine discard --as bob").arg(held[0]["id"].as_str().unwrap()).exits(0);
    endpoint.reaches("mirror_guard_quarantine_messages", 2);
}

#[test]
fn both_ends_of_a_tunnel_count_its_connections() {
    let net = Net::new(1).started();
    let upstream = Upstream::new();
    let options = format!("{LONG_TIMEOUT} {METRICS}");
    let mut server = upstream.serve(&net, "web", &options);
    let mut listener = TunnelListener::start(&net, &format!("--as alice --to bob/web {options}"));
    let endpoints = [MetricsEndpoint::of(&mut server), MetricsEndpoint::of(&mut listener.process)];
    let [(mut client, mut served), (aborted, _served)] =
        [(); 2].map(|()| (listener.connect(), upstream.accept()));
    for endpoint in &endpoints {
        endpoint.reaches("mirror_tunnel_connections", 2);
    }
    client.finish();
    served.ends();
    served.finish();
    client.ends();
    aborted.abort();
    for endpoint in &endpoints {
        endpoint
            .reaches("mirror_tunnel_connections_ended_total outcome=closed", 1)
            .reaches("mirror_tunnel_connections_ended_total outcome=reset", 1)
            .is_zero("mirror_tunnel_connections");
    }
}

#[tokio::test]
async fn an_agent_that_closes_or_fails_to_connect_frees_its_port_at_once() {
    // Until a child that another test starts has begun its program, it holds a copy of every socket.
    if !is_rerun() {
        Command::rerun_this_test(".").exits(0).prints("1 passed");
        return;
    }
    let net = Net::new(1);
    let builder = || Agent::builder(net.topology(), "bob");
    let address = net.address(2);
    let first = builder().metrics(address).start().unwrap();
    assert_eq!(first.metrics_address(), Some(address));
    let taken = builder().metrics(address).start().unwrap_err();
    assert!(matches!(taken, mirrornet::ConnectError::Metrics(_)), "{taken}");

    first.close().await.unwrap();
    let brief = builder().metrics(address).timeout(std::time::Duration::from_millis(1));
    let failed = brief.connect().await.unwrap_err();
    assert!(matches!(failed, mirrornet::ConnectError::NoQuorum(_)), "{failed}");
    builder().metrics(address).start().unwrap();
    assert_eq!(builder().start().unwrap().metrics_address(), None);
}
