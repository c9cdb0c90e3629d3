//! What a relay reports.

use std::{fs, time::SystemTime};

use mirrornet_harness::{Net, until};
use rustix::process::Signal;

use crate::support::metrics::MetricsEndpoint;

#[test]
fn rounds_are_followed_from_their_sender_to_their_receipt() {
    let limits = "[limits]\nmax_message = 99\nmailbox_rounds = 3\nrelay_rounds = 700\n\
                  relay_bytes = '3GiB'\nvolatile_bytes = '1GiB'";
    let net = Net::under("quorum", 1).with(limits);
    let (_relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    endpoint.readiness("ok").is_zero("mirror_relay_rounds_refused_total reason=mailbox_full");
    endpoint
        .reaches("mirror_relay_backlog_limit_rounds", 700)
        .reaches("mirror_relay_backlog_limit_bytes storage=disk", 3u32 << 30)
        .reaches("mirror_relay_backlog_limit_bytes storage=memory", 1 << 30);

    net.send("one").exits(0);
    net.send("two").exits(0);
    endpoint
        .passes("mirror_relay_backlog_bytes storage=disk", 100)
        .is_zero("mirror_relay_backlog_bytes storage=memory")
        .reaches("mirror_relay_disk_sync_seconds_count", 2);
    net.send("--volatile three").exits(0);
    net.send("four").exits(5);
    endpoint
        .reaches("mirror_relay_rounds_taken_total", 3)
        .reaches("mirror_relay_backlog_rounds", 3)
        .passes("mirror_relay_backlog_bytes storage=memory", 100)
        .passes("mirror_relay_rounds_refused_total reason=mailbox_full", 0)
        .is_zero("mirror_relay_votes_total")
        .is_zero("mirror_relay_rounds_settled_total");

    let _bob = net.recv("").start();
    endpoint
        .reaches("mirror_relay_rounds_settled_total", 3)
        .passes("mirror_relay_votes_total", 2)
        .is_zero("mirror_relay_backlog_rounds")
        .is_zero("mirror_relay_backlog_bytes")
        .is_zero("mirror_relay_rounds_expired_total");
}

#[test]
fn mail_that_nobody_collects_expires_and_is_counted_and_logged() {
    let net = Net::new(1).with("[limits]\nmax_skew = '2s'");
    let (mut relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    until("a send within its ttl", || net.send("--ttl 1s stale").succeeds());
    endpoint
        .passes("mirror_relay_rounds_expired_total", 0)
        .passes("mirror_relay_messages_expired_total", 0)
        .is_zero("mirror_relay_backlog_rounds")
        .is_zero("mirror_relay_rounds_settled_total");
    relay.says("from alice to bob expired unread");
}

#[test]
fn a_relay_is_not_ready_from_a_failed_write_until_it_stores_again() {
    let net = Net::new(1);
    let (_relay, endpoint) = MetricsEndpoint::start(net.relay_with_small_disk(1));
    endpoint.readiness("ok").is_zero("mirror_relay_disk_failing");
    // One round each, so that a refused message leaves nothing behind it to be written.
    let send = || net.send("").input("x".repeat(200_000)).succeeds();
    let stored = (0..100).take_while(|_| send()).count();
    endpoint
        .readiness("r1 cannot write to its disk")
        .reaches("mirror_relay_disk_failing", 1)
        .passes("mirror_relay_disk_errors_total operation=write", 0)
        .passes("mirror_relay_rounds_refused_total reason=disk", 0);

    net.receive(stored);
    until("the freed space to be used", send);
    endpoint.readiness("ok").is_zero("mirror_relay_disk_failing");
}

#[test]
fn a_body_that_has_rotted_on_disk_is_a_read_error() {
    let mut net = Net::under("quorum", 1).started();
    net.send("a-body-to-spoil").exits(0);
    net.stop([1]);
    let path = net.path("state/r1/mailboxes/store.db");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(5).position(|bytes| bytes == b"spoil").unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();

    let (_relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    endpoint.reaches("mirror_relay_backlog_rounds", 1).is_zero("mirror_relay_disk_errors_total");
    let _bob = net.recv("").start();
    endpoint.passes("mirror_relay_disk_errors_total operation=read", 0);
}

#[test]
fn the_topology_is_reported_through_a_bad_file_a_revision_and_its_expiry() {
    let net = Net::new(1);
    let pin = net.make_operator();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as f64;
    let before = now();
    net.mirror("topology sign --valid-for 1h").exits(0);
    let (relay, endpoint) = MetricsEndpoint::start(net.relay(1).arg("--pin").arg(&pin));
    endpoint
        .reaches("mirror_topology_revision", 1)
        .passes("mirror_topology_expiry_timestamp_seconds", before as u32 + 3598);
    assert!(endpoint.value("mirror_topology_expiry_timestamp_seconds") <= Some(now() + 3601.0));

    let path = net.topology();
    let away = net.path("away.toml");
    fs::rename(&path, &away).unwrap();
    relay.signal(Signal::HUP);
    endpoint.reaches("mirror_topology_reload_failures_total", 1).readiness("ok");
    fs::rename(&away, &path).unwrap();

    // On a busy machine a revision can expire before it is read, and then a longer one is needed.
    for attempt in 1..7 {
        net.mirror(&format!("topology sign --valid-for {}s", 1 << attempt)).exits(0);
        relay.signal(Signal::HUP);
        let is = |metric| endpoint.value(metric) == Some(f64::from(attempt + 1));
        let taken = "mirror_topology_revision";
        let has_failed = || relay.log().contains(&format!("revision {} expired", attempt + 1));
        until("the reload", || is(taken) || has_failed());
        if is(taken) {
            break;
        }
    }
    endpoint.readiness("r1 has a topology that expired at");
    net.mirror("topology sign").exits(0);
    relay.signal(Signal::HUP);
    endpoint.readiness("ok");
}

#[test]
fn up_serves_all_its_relays_at_one_address() {
    let net = Net::new(3);
    let (_relays, endpoint) = MetricsEndpoint::start(net.mirror("up"));
    net.send("--wait all hello").exits(0);
    for node in ["r1", "r2", "r3"] {
        let version = env!("CARGO_PKG_VERSION");
        endpoint
            .reaches(&format!("mirror_relay_backlog_rounds node={node}"), 1)
            .reaches(&format!("mirror_build_info node={node} version={version}"), 1);
    }
    endpoint.reaches("mirror_build_info", 3).is_zero("mirror_topology_revision");
    assert_eq!(endpoint.value("mirror_topology_expiry_timestamp_seconds"), None);
    assert_eq!(endpoint.page().matches("# TYPE mirror_relay_backlog_rounds ").count(), 1);
}

#[test]
fn connections_are_counted_by_transport_at_both_ends_and_refusals_by_reason() {
    let mut net = Net::new(1).with("[limits]\nconnections = 500");
    let paths = net.start_with_udp_blocked();
    net.kill([1]);
    let (_relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    endpoint.reaches("mirror_relay_connections_limit", 500).is_zero("mirror_relay_connections");
    let (bob, link) = MetricsEndpoint::start(net.recv(""));
    for (now, other) in [("tcp", "quic"), ("quic", "tcp")] {
        endpoint
            .reaches(&format!("mirror_relay_connections transport={now}"), 1)
            .reaches("mirror_relay_connections", 1);
        link.reaches(&format!("mirror_agent_link_up transport={now}"), 1)
            .is_zero(&format!("mirror_agent_link_up transport={other}"));
        paths[0].unblock_udp();
    }
    bob.signal(Signal::TERM);
    endpoint.is_zero("mirror_relay_connections");

    endpoint.is_zero("mirror_relay_connections_refused_total reason=unlisted_key");
    net.copy("topology.toml", "other.toml");
    net.mirror("topology add-agent dave --topology other.toml").exits(0);
    net.mirror("send --as dave --to bob --topology other.toml hello").exits(5);
    endpoint.passes("mirror_relay_connections_refused_total reason=unlisted_key", 0);
}

#[test]
fn depth_age_and_dead_letters_are_reported_by_relays_and_by_an_agent_that_may_inspect() {
    let net = Net::under("quorum", 1).with("[limits]\nmax_message = 999\nmailbox_rounds = 2");
    net.add_to_entry("carol", "may_inspect = true");
    let (_relay, relay) = MetricsEndpoint::start(net.relay(1));
    net.mirror("send --as alice --to bob/jobs doomed").exits(0);
    let _bob = net.mirror("serve --as bob --inbox jobs --attempts 1 -- false").start();
    net.send("one").exits(0);
    net.send("two").exits(0);
    relay
        .reaches("mirror_relay_dead_letters", 1)
        .reaches("mirror_relay_waiting_messages", 2)
        .passes("mirror_relay_oldest_message_age_seconds", 0);

    let (_carol, carol) = MetricsEndpoint::start(net.mirror("recv --as carol"));
    carol
        .reaches("mirror_queue_messages agent=bob", 2)
        .reaches("mirror_queue_dead_letters agent=bob", 1)
        .reaches("mirror_queue_full_mailboxes agent=bob", 1)
        .passes("mirror_queue_oldest_message_age_seconds agent=bob", 0)
        .is_zero("mirror_queue_messages agent=carol");
}
