//! A call or a send outlasts a pause of its process, and the loss of its links.

use std::{
    thread::sleep,
    time::{Duration, SystemTime},
};

use mirrornet::{Agent, RequestOptions, VerifyOptions};
use mirrornet_harness::{Net, Process, Proxy, TIMEOUT};
use rustix::process::Signal;

use crate::support::{
    agents::{connect, next, text, until_links_are_down},
    metrics::MetricsEndpoint,
};

#[test]
fn caller_and_server_that_are_paused_until_their_links_lapse_finish_the_call() {
    let net = Net::new(3);
    let (_relays, metrics) = MetricsEndpoint::start(net.mirror("up"));
    let mut bob = serve_when_told(&net);
    let alice = net.mirror("request --as alice --to bob --timeout 300s hello").start();
    bob.says("started");
    metrics.reaches("mirror_relay_connections", 6);
    [&alice, &bob].iter().for_each(|process| process.signal(Signal::STOP));
    net.write("go", "");
    metrics.is_zero("mirror_relay_connections");
    [&alice, &bob].iter().for_each(|process| process.signal(Signal::CONT));
    assert_eq!(alice.exits(0).text(), "hello");
}

#[test]
fn call_over_tcp_outlasts_a_change_of_address() {
    let mut net = Net::new(3);
    let paths = net.start_with_udp_blocked();
    let mut bob = serve_when_told(&net);
    let alice = net.mirror("request --as alice --to bob --timeout 300s hello").start();
    bob.says("started");
    paths.iter().for_each(Proxy::freeze_open_tcp);
    net.write("go", "");
    assert_eq!(alice.exits(0).text(), "hello");
}

#[tokio::test]
async fn caller_that_is_paused_past_its_timeout_gets_time_to_take_its_reply() {
    let net = Net::new(1).started();
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let timeout = Duration::from_secs(4);
    let request = alice.request_with("bob", "hello", RequestOptions::default().timeout(timeout));
    let server = async {
        let request = next(&inbox).await;
        // The caller and its links run on this thread.
        sleep(timeout + Duration::from_millis(1500));
        bob.reply(&request, "in time").await.unwrap();
    };
    assert_eq!(text(&tokio::join!(request, server).0.unwrap()), "in time");
}

#[tokio::test]
async fn request_that_waits_to_leave_still_expires_with_its_caller() {
    let mut net = Net::new(1).started();
    let alice = connect(&net, "alice").await;
    // A relay that answers nothing lets the large message fill the link's window.
    let relay = net.take(1);
    relay.signal(Signal::STOP);
    let _large = alice.submit("bob", vec![0; 17 << 20]).await.unwrap();
    let asked_at = SystemTime::now();
    let request = alice.request_with("bob", "late", RequestOptions::default().timeout(TIMEOUT));
    let server = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        relay.signal(Signal::CONT);
        let bob = connect(&net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        next(&inbox).await;
        next(&inbox).await.expires_at()
    };
    let expires_at = tokio::select! {
        biased;
        reply = request => panic!("{reply:?}"),
        expires_at = server => expires_at,
    };
    assert!(expires_at < asked_at + TIMEOUT + Duration::from_secs(2));
}

#[test]
fn pause_does_not_count_towards_the_timeout_of_a_send() {
    let mut net = Net::new(1);
    let mut alice = net.send("--lines --timeout 5s").open_input().start();
    // This is more than its pipe and its reader hold, so it has submitted some.
    let lines = format!("{:1000}\n", "line").repeat(1000);
    alice.write(&lines);
    alice.signal(Signal::STOP);
    net.start([1]);
    sleep(Duration::from_secs(6));
    alice.signal(Signal::CONT);
    alice.exits(0);
    assert!(net.receive(1000) == lines);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_and_replies_outlast_a_restart_of_every_relay() {
    let mut net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let request = || {
        let unlimited = RequestOptions::default().timeout(Duration::MAX);
        alice.request_with("bob", "request", unlimited)
    };
    let unlimited = VerifyOptions::default().timeout(Duration::MAX);
    let verify = alice.verify(&["bob"], "verify", 1, unlimited);
    let server = async {
        let requests = [next(&inbox).await, next(&inbox).await];
        stop_relays(&mut net, &[&alice, &bob]).await;
        let echo = |at: usize| bob.reply(&requests[at], text(&requests[at]));
        let (first, second, ()) = tokio::join!(echo(0), echo(1), async { net.start(1..=3) });
        first.and(second).unwrap();
    };
    let calls = async { tokio::join!(request(), verify, server) };
    let (reply, verified, ()) = tokio::time::timeout(TIMEOUT, calls).await.unwrap();
    assert_eq!(text(&reply.unwrap()), "request");
    assert_eq!(text(verified.unwrap().answer()), "verify");

    // One that is made while the links are down waits for them.
    stop_relays(&mut net, &[&alice]).await;
    let server = async {
        net.start(1..=3);
        bob.reply(&next(&inbox).await, "again").await.unwrap();
    };
    assert_eq!(text(&tokio::join!(request(), server).0.unwrap()), "again");
}

/// Echoes a request once the file `go` exists.
fn serve_when_told(net: &Net) -> Process {
    let script = "echo started >&2; while [ ! -e go ]; do sleep 0.1; done; cat";
    net.mirror("serve --as bob -- sh -c").arg(script).start()
}

/// Returns once these agents know that every link is down.
async fn stop_relays(net: &mut Net, agents: &[&Agent]) {
    net.stop(1..=3);
    for agent in agents {
        until_links_are_down(agent, 3).await;
    }
}
