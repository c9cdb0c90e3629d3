//! What an agent reports.

use std::{fs, net::TcpListener};

use mirrornet::{Agent, InboxOptions};
use rustix::process::Signal;

use super::{METRICS, Site};
use crate::{
    harness::{Mirror, Net, Process, numbered},
    library::next,
    tunnel::rig::{Entrance, PATIENT, Upstream},
};

fn start(command: Mirror) -> (Process, Site) {
    let mut agent = command.args(METRICS).start();
    let site = Site::of(&mut agent);
    (agent, site)
}

#[test]
fn links_and_spare_faults_follow_the_relays_and_readiness_the_majority() {
    let mut net = Net::new(3);
    let (_bob, site) = start(net.recv(""));
    site.readiness("bob is connected to 0 of 3 relays, and needs 2")
        .reaches("mirror_agent_spare_faults", -2);
    net.start(1..=3);
    site.reaches("mirror_agent_spare_faults", 1).reaches("mirror_agent_link_up", 3).readiness("ok");

    let r2 = net.take(2);
    r2.signal(Signal::TERM);
    site.is_zero("mirror_agent_link_up relay=r2")
        .reaches("mirror_agent_link_up relay=r1", 1)
        .is_zero("mirror_agent_spare_faults")
        .readiness("ok");
    let r3 = net.take(3);
    r3.signal(Signal::TERM);
    site.reaches("mirror_agent_spare_faults", -1).readiness("1 of 3 relays");
}

#[test]
fn another_set_is_reported_once_there_is_mail_for_it_and_readiness_is_of_the_home() {
    // Alice lives in s1, which is r1 to r3, and bob in s2, which is r4 to r6.
    let mut net = Net::under("sealed --sets 2", 3);
    net.start(1..=5);
    let (mut alice, site) = start(net.send("--lines").open_input());
    alice.write("hello\n");
    site.reaches("mirror_agent_messages_sent_total outcome=stored", 1)
        .reaches("mirror_agent_spare_faults set=s1", 1)
        .is_zero("mirror_agent_spare_faults set=s2")
        .reaches("mirror_agent_link_up relay=r5", 1)
        .is_zero("mirror_agent_link_up relay=r6");
    let r5 = net.take(5);
    r5.signal(Signal::TERM);
    site.reaches("mirror_agent_spare_faults set=s2", -1).readiness("ok");
}

#[test]
fn a_broker_that_is_down_keeps_its_one_transport() {
    let net = Net::new(1);
    let path = net.path("topology.toml");
    let text = fs::read_to_string(&path).unwrap();
    let address = text.lines().find_map(|line| line.strip_prefix("address = ")).unwrap();
    let cluster = format!("kind = 'nats'\nnodes = [{address}]");
    fs::write(path, text.replace(&format!("address = {address}"), &cluster)).unwrap();
    let (_bob, site) = start(net.recv(""));
    site.is_zero("mirror_agent_link_up relay=r1 transport=broker");
    assert_eq!(site.value("mirror_agent_link_up transport=quic"), None);
}

#[test]
fn messages_are_counted_at_both_ends() {
    let net = Net::new(1).started();
    let (mut alice, sent) = start(net.send("--lines").open_input());
    alice.write(&numbered(0..1000));
    sent.reaches("mirror_agent_messages_sent_total outcome=stored", 1000);

    let (_bob, received) = start(net.recv(""));
    received
        .reaches("mirror_agent_messages_delivered_total", 1000)
        .reaches("mirror_agent_messages_acknowledged_total", 1000)
        .is_zero("mirror_agent_messages_rejected_total")
        .is_zero("mirror_agent_messages_late_total");
    let (mut alice, sent) = start(net.send("--lines --wait delivered").open_input());
    alice.write("one more\n");
    sent.reaches("mirror_agent_messages_sent_total outcome=delivered", 1)
        .reaches("mirror_agent_messages_sent_total", 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_outlast_their_inboxes_and_no_label_names_one() {
    let net = Net::new(1).started();
    let bob = Agent::builder(net.path("topology.toml"), "bob").metrics(0).connect().await.unwrap();
    let site = Site(bob.metrics_address().unwrap());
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
    site.reaches("mirror_agent_messages_delivered_total", 2)
        .reaches("mirror_agent_messages_rejected_total", 2)
        .is_zero("mirror_agent_messages_acknowledged_total");
    assert!(!site.page().contains("chosen"));
    bob.close().await.unwrap();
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
    let (_bob, site) = start(net.recv(""));
    site.reaches("mirror_agent_messages_skipped_total", 2)
        .reaches("mirror_agent_messages_delivered_total", 1)
        .is_zero("mirror_agent_messages_late_total");
    net.kill([1]);
    net.start([1]);
    site.reaches("mirror_agent_messages_late_total", 2);
}

#[test]
fn messages_that_are_too_old_are_counted_as_expired() {
    let net = Net::new(1).started();
    net.send("--lines").input(numbered(0..3)).exits(0);
    let (_bob, site) = start(net.recv("--max-age 1ms"));
    site.reaches("mirror_agent_messages_expired_total", 3)
        .is_zero("mirror_agent_messages_delivered_total");
}

#[test]
fn a_liar_is_named_for_each_round_until_it_leaves_the_topology() {
    let mut net = Net::new(3);
    let mut liar = net.mirror("adversary --as r2 --attack tamper").start();
    net.start([1, 3]);
    liar.says("r2 is listening on");
    let (bob, site) = start(net.recv(""));
    site.reaches("mirror_agent_link_up", 3);
    for round in 1..=3 {
        net.send("--wait all hello").exits(0);
        site.reaches("mirror_agent_dissent_total relay=r2", round);
    }
    site.is_zero("mirror_agent_dissent_total relay=r1").is_zero("mirror_agent_rounds_forged_total");

    let path = net.path("topology.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("\"r2\"", "\"r9\"")).unwrap();
    bob.signal(Signal::HUP);
    site.is_zero("mirror_agent_dissent_total relay=r9");
    assert!(!site.page().contains("r2"));
}

#[test]
fn each_forgery_that_a_majority_backs_is_counted_once() {
    let net = Net::new(3);
    let mut liars = net.mirror("adversary --as r1,r2,r3 --attack tamper").start();
    liars.says("r3 is listening on");
    let (_bob, site) = start(net.recv(""));
    site.is_zero("mirror_agent_rounds_forged_total");
    for round in 1..=2 {
        net.send("--wait all ship-it").exits(0);
        site.reaches("mirror_agent_rounds_forged_total", round);
    }
    site.is_zero("mirror_agent_messages_delivered_total")
        .is_zero("mirror_agent_rounds_unreadable_total");
}

#[test]
fn a_round_that_the_topology_does_not_fit_is_unreadable() {
    let net = Net::new(1).started();
    net.send("sealed").exits(0);
    let text = fs::read_to_string(net.path("topology.toml")).unwrap();
    fs::write(net.path("old.toml"), text.replace("\"sealed\"", "\"quorum\"")).unwrap();
    let (_bob, site) = start(net.recv("--topology old.toml"));
    site.reaches("mirror_agent_rounds_unreadable_total", 1)
        .is_zero("mirror_agent_rounds_forged_total");
}

#[test]
fn a_round_that_one_relay_alone_reports_is_unconfirmed() {
    let mut net = Net::new(3).with("[limits]\ngap_wait = '1s'").started();
    net.send("--wait all hello").exits(0);
    net.kill([2, 3]);
    net.start_with([2, 3], |net, r| net.relay(r).args(&format!("--state empty/r{r}")));
    let (_bob, site) = start(net.recv(""));
    site.passes("mirror_agent_rounds_unconfirmed_total", 0);
}

#[test]
fn verdicts_are_counted_and_the_quarantine_is_measured_whoever_empties_it() {
    let net = Net::new(1).started();
    let serve = "serve --as bob --check judge=cat --check-timeout 2m --metrics 0 -- true";
    let mut bob = net.mirror(serve).start();
    let site = Site::of(&mut bob);
    site.is_zero("mirror_guard_quarantine_messages").is_zero("mirror_guard_verdicts_total");
    net.send("--lines").input("pass\nflag\nflag\nreject\nhold\nhold\nhold\n").start().wait();
    site.reaches("mirror_guard_verdicts_total verdict=pass", 1)
        .reaches("mirror_guard_verdicts_total verdict=flag", 2)
        .reaches("mirror_guard_verdicts_total verdict=reject", 1)
        .reaches("mirror_guard_verdicts_total verdict=hold", 3)
        .reaches("mirror_guard_quarantine_messages", 3);

    let held = net.mirror("quarantine list --as bob --json").exits(0).json();
    net.mirror("quarantine discard --as bob").arg(held[0]["id"].as_str().unwrap()).exits(0);
    site.reaches("mirror_guard_quarantine_messages", 2);
}

#[test]
fn both_ends_of_a_tunnel_count_its_connections() {
    let net = Net::new(1).started();
    let upstream = Upstream::new();
    let options = format!("{PATIENT} {METRICS}");
    let mut server = upstream.serve(&net, "web", &options);
    let mut entrance = Entrance::start(&net, &format!("--as alice --to bob/web {options}"));
    let sites = [Site::of(&mut server), Site::of(&mut entrance.process)];
    let [(mut client, mut served), (aborted, _served)] =
        [(); 2].map(|()| (entrance.connect(), upstream.accept()));
    for site in &sites {
        site.reaches("mirror_tunnel_connections", 2);
    }
    client.finish();
    served.ends();
    served.finish();
    client.ends();
    aborted.abort();
    for site in &sites {
        site.reaches("mirror_tunnel_connections_ended_total outcome=closed", 1)
            .reaches("mirror_tunnel_connections_ended_total outcome=reset", 1)
            .is_zero("mirror_tunnel_connections");
    }
}

#[tokio::test]
async fn an_agent_that_closes_or_fails_to_connect_frees_its_port_at_once() {
    let net = Net::new(1);
    let builder = || Agent::builder(net.path("topology.toml"), "bob");
    // An address of its own, where no other test can be given the port in between.
    let own = if TcpListener::bind("127.0.94.64:0").is_ok() { "127.0.94.64" } else { "127.0.0.1" };
    let first = builder().metrics(format!("{own}:0")).start().unwrap();
    let address = first.metrics_address().unwrap();
    let taken = builder().metrics(address).start().unwrap_err();
    assert!(matches!(taken, mirrornet::ConnectError::Metrics(_)), "{taken}");

    first.close().await.unwrap();
    let hasty = builder().metrics(address).timeout(std::time::Duration::from_millis(1));
    let failed = hasty.connect().await.unwrap_err();
    assert!(matches!(failed, mirrornet::ConnectError::NoQuorum(_)), "{failed}");
    builder().metrics(address).start().unwrap();
    assert_eq!(builder().start().unwrap().metrics_address(), None);
}
