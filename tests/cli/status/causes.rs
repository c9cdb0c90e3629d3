//! Each way in which an honest relay can be out of use, and the cause that is given for it.

use std::{
    net::{TcpListener, UdpSocket},
    time::Duration,
};

use mirrornet_harness::{FakeClock, Net, random_bytes, until};
use serde_json::json;

use super::{causes, each, report, status};

#[test]
fn a_stopped_relay_a_wrong_key_and_an_unlisted_agent_look_different() {
    let mut net = Net::new(5);
    let [other, ours] = ["other", "ours"]
        .map(|name| net.mirror(&format!("keygen {name}")).exits(0).text().trim().to_owned());
    let text = net.read("topology.toml");
    let rekeyed = |name: &str, key: &str| {
        let at = text.find(&format!("name = \"{name}\"")).unwrap();
        let at = at + text[at..].find("ed25519:").unwrap();
        format!("{}{key}{}", &text[..at], &text[at + key.len()..])
    };
    net.write("r2.toml", rekeyed("r2", &other));
    net.write("r3.toml", rekeyed("alice", &ours));
    net.start_with([2], |net, r| net.relay(r).args("--topology r2.toml --key keys/other.key"));
    net.start_with([3], |net, r| net.relay(r).args("--topology r3.toml"));
    net.start([4, 5]);

    let report = report(status(&net), 3);
    assert_eq!(each(&report, "state"), json!(["down", "down", "refusing", "healthy", "healthy"]));
    let found: Vec<_> = (0..3).map(|relay| causes(&report["relays"][relay])).collect();
    assert_eq!(found, [["not_running"], ["relay_key"], ["agent_key"]]);
    assert_eq!((&report["faults_left"], &report["sets"][0]["working"]), (&json!(null), &json!(2)));
}

#[test]
fn a_relay_that_swallows_everything_costs_the_timeout_and_no_more() {
    let net = Net::new(1);
    let address = net.address(1);
    let _silent = (UdpSocket::bind(address).unwrap(), TcpListener::bind(address).unwrap());
    let report = report(net.mirror("status --as alice --json --timeout 300ms"), 3);
    assert_eq!(
        (causes(&report), causes(&report["relays"][0])),
        (vec!["cut_off"], vec!["no_answer"])
    );
}

#[test]
fn a_far_relay_is_slow_and_still_counts() {
    let mut net = Net::new(3);
    let _paths = net.start_behind_proxies(Duration::from_millis(30));
    let report = report(net.mirror("status --as alice --json --timeout 100s --slow 50ms"), 0);
    assert_eq!(each(&report, "state"), json!(["slow", "slow", "slow"]));
    assert!(report["relays"][0]["round_trip_ms"].as_f64().unwrap() >= 60.0);
}

#[test]
fn blocked_udp_is_named_and_the_relays_are_healthy() {
    let mut net = Net::new(3);
    let _paths = net.start_with_udp_blocked();
    let report = report(status(&net), 0);
    assert_eq!(each(&report, "via"), json!(["tcp", "tcp", "tcp"]));
    assert_eq!(report["findings"][0]["cause"], "udp_blocked");
    assert_eq!(report["relays"][2]["findings"][0]["cause"], "udp_blocked");
}

#[test]
fn a_wrong_clock_is_blamed_on_whoever_has_it() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::new(3);
    net.start([1, 2]);
    net.start_with([3], |net, r| clock.shift(net.relay(r), "+120"));
    let theirs = report(status(&net), 0);
    assert_eq!((causes(&theirs), causes(&theirs["relays"][2])), (vec![], vec!["clock"]));
    assert!((100_000..140_000).contains(&theirs["relays"][2]["clock_offset_ms"].as_i64().unwrap()));

    let ours = report(clock.shift(status(&net), "-1h"), 3);
    assert_eq!(each(&ours, "state"), json!(["refusing", "refusing", "refusing"]));
    assert_eq!((causes(&ours), causes(&ours["relays"][0])), (vec!["own_clock"], vec!["own_clock"]));
}

#[test]
fn a_relay_whose_disk_fails_is_refusing_though_its_canary_needs_none() {
    let mut net = Net::new(3);
    net.start([1, 2]);
    net.start_with([3], Net::relay_with_small_disk);
    until("r3's disk to fill", || {
        net.send("").input(random_bytes(2 << 20)).exits(0);
        causes(&report(status(&net), 0)["relays"][2]) == ["disk"]
    });
}

#[test]
fn a_relay_that_was_not_given_the_new_revision_is_behind() {
    let mut net = Net::new(3);
    let pin = net.make_operator();
    net.mirror("topology sign").exits(0);
    net.copy("topology.toml", "first.toml");
    net.start_with([1], |net, r| net.relay(r).args("--topology first.toml"));
    net.mirror("topology sign").exits(0);
    net.start([2, 3]);
    let report = report(status(&net).args("--topology first.toml --pin").arg(&pin), 0);
    assert_eq!((&report["revision"], each(&report, "revision")), (&json!(2), json!([1, 2, 2])));
    assert_eq!(causes(&report["relays"][0]), ["revision_behind"]);
}

#[test]
fn a_new_home_that_has_not_heard_of_the_move_is_refusing() {
    // Bob lives in s2, which is r2, and moves to r1.
    let mut net = Net::with_two_sets("quorum", 1);
    net.start(1..=2);
    let check = || net.mirror("status --as bob --json --timeout 100s --slow 100s");
    assert_eq!(each(&report(check(), 0), "state"), json!(["healthy", "healthy"]));
    net.mirror("topology move-agent bob --to s1").exits(0);
    let stale = report(check(), 3);
    assert_eq!(each(&stale, "state"), json!(["refusing", "healthy"]));
    assert_eq!(causes(&stale["relays"][0]), ["not_home"]);

    net.reload([1]);
    until("r1 to take bob's mail", || net.mirror("status --as bob --timeout 100s").succeeds());
}
