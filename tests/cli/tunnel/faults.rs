//! Relays and ends that die, stall or start late.

use std::{thread, time::Duration};

use mirrornet_harness::{Net, random_bytes};
use rustix::process::Signal;

use crate::support::tunnel::{
    LONG_TIMEOUT, Tunnel, TunnelListener, Upstream, under_each_protection,
};

/// With these, whatever waited for a faulty relay would outlast the test's timeout.
const NO_WAITING: &str = "[limits]\ngrace = '10m'\ngap_wait = '10m'";
const SHORT_TIMEOUT: &str = "--timeout 6s";

#[test]
fn a_dead_relay_adds_no_wait() {
    for net in under_each_protection() {
        let mut net = net.with(NO_WAITING);
        net.start([1, 2, 4, 5]);
        let tunnel = Tunnel::up(&net);
        (0..10).for_each(|_| drop(tunnel.call()));
    }
}

#[test]
fn relays_killed_and_stalled_in_mid_stream_break_nothing() {
    let file = random_bytes(12 << 20);
    for net in under_each_protection() {
        let mut net = net.with(NO_WAITING).started();
        let tunnel = Tunnel::up(&net);
        let stalled = net.take(2);
        let (mut client, mut served) = tunnel.call();
        thread::scope(|scope| {
            scope.spawn(|| served.send(&file));
            client.reads(&file[..2 << 20]);
            net.kill([1]);
            client.reads(&file[2 << 20..4 << 20]);
            stalled.signal(Signal::STOP);
            client.reads(&file[4 << 20..]);
        });
        client.sends_to(&mut served, "thanks");
        tunnel.call();
    }
}

#[test]
fn a_lost_quorum_resets_both_sides_and_its_return_is_enough() {
    let mut net = Net::up();
    let mut tunnel = Tunnel::with(&net, SHORT_TIMEOUT);
    tunnel.listener.has_connected(1);
    let (mut client, mut served) = tunnel.call();
    net.kill([1, 3, 5]);
    served.send("never whole").finish();
    assert_eq!(client.is_reset(), b"");
    served.is_reset();
    tunnel.listener.process.says("lost the session with bob/web: nothing came for 6s");
    tunnel.listener.connect().is_reset();

    net.start([1, 3, 5]);
    tunnel.listener.has_connected(2);
    tunnel.call();
}

#[test]
fn an_end_does_not_count_its_own_pause_as_the_others_silence() {
    let net = Net::new(3).started();
    let upstream = Upstream::new();
    let server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let mut listener = TunnelListener::start(&net, "--as alice --to bob/web --timeout 5s");
    listener.has_connected(1);
    let tunnel = Tunnel { listener, server, upstream };
    let (mut client, mut served) = tunnel.call();
    // Both stop, as on a laptop that sleeps, so nothing waits to be read when they wake.
    let ends = [&tunnel.server, &tunnel.listener.process];
    ends.iter().for_each(|end| end.signal(Signal::STOP));
    thread::sleep(Duration::from_secs(7));
    ends.iter().rev().for_each(|end| end.signal(Signal::CONT));
    client.sends_to(&mut served, "still there?");
    served.sends_to(&mut client, "yes");
}

#[test]
fn a_connection_made_before_the_server_starts_waits_for_it() {
    let net = Net::up();
    let upstream = Upstream::new();
    let listener = TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    let mut client = listener.connect();
    client.send("anybody there?");
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    upstream.accept().reads("anybody there?").sends_to(&mut client, "yes");
}

#[test]
fn a_server_that_restarts_resets_old_connections_and_repeats_nothing() {
    for net in under_each_protection().map(Net::started) {
        let mut tunnel = Tunnel::up(&net);
        let (mut client, mut served) = tunnel.call();
        tunnel.server.signal(Signal::KILL);
        tunnel.server.wait();
        served.is_reset();
        client.send("for the old connection");
        let mut early = tunnel.listener.connect();

        tunnel.server = tunnel.upstream.serve(&net, "web", LONG_TIMEOUT);
        client.is_reset();
        early.is_reset();
        tunnel.listener.has_connected(2);
        tunnel.call();
        tunnel.upstream.assert_not_called();
    }
}

#[test]
fn a_listener_that_vanishes_resets_both_sides() {
    let net = Net::up();
    let upstream = Upstream::new();
    let server = upstream.serve(&net, "web", SHORT_TIMEOUT);
    let listener = TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    let tunnel = Tunnel { listener, server, upstream };
    let (mut client, mut served) = tunnel.call();
    tunnel.listener.process.signal(Signal::KILL);
    client.is_reset();
    served.is_reset();
}

#[test]
fn an_end_that_is_stopped_tells_the_other() {
    let net = Net::up();
    for stop_server in [true, false] {
        let tunnel = Tunnel::up(&net);
        let (mut client, mut served) = tunnel.call();
        let Tunnel { listener, server, .. } = tunnel;
        let mut ends = [server, listener.process];
        ends.rotate_left(usize::from(!stop_server));
        let [stopped, mut other] = ends;
        stopped.stop();
        client.is_reset();
        served.is_reset();
        other.says("closed");
    }
}
