//! `signed` and `sealed` on real relays, every one of which may be hostile.

use std::{fs, path::Path};

use mirrornet_harness::{Net, Process, numbered, random_bytes, until};

const MARKER: &str = "the-marker-that-relays-must-not-see";

#[test]
fn a_marker_is_on_no_relays_disk_or_log_under_sealed_and_is_found_under_quorum() {
    for (mut net, readable) in [(Net::new(3), false), (Net::under("quorum", 3), true)] {
        net.start_with(1..=3, |net, r| net.relay(r).arg("--verbose"));
        let large = [random_bytes(600_000), MARKER.into()].concat();
        net.send("--wait all").arg(MARKER).exits(0);
        net.send("--wait all").input(&large).exits(0);
        let on_disk = (1..=3).any(|r| has_marker(&net.path(&format!("state/r{r}"))));

        let bob = net.recv("--count 2 --output raw").exits(0);
        assert!(bob.bytes() == [MARKER.as_bytes(), &large].concat());
        let logs: String = net.processes().map(Process::log).collect();
        assert!(logs.contains("alice") && !logs.contains(MARKER), "{logs}");
        assert_eq!(on_disk, readable);
    }
}

#[test]
fn a_stolen_key_opens_a_recording_only_with_the_shares_of_a_majority() {
    let mut net = Net::new(3);
    net.start_with(1..=3, |net, r| net.mirror(&format!("adversary --as r{r} --record seen-{r}")));
    let large = "0123456789".repeat(60_000);
    net.send("--wait all").input(&large).exits(0);
    let read = |paths: &str| {
        net.mirror(&format!("adversary read --key keys/bob.key {paths}")).exits(0).json().remove(0)
    };
    for paths in ["seen-1 seen-2", "seen-1 state/r3", "state"] {
        assert!(read(paths)["messages"] == serde_json::json!([large]), "{paths}");
    }
    let alone = read("seen-1 state/r1");
    assert_eq!((&alone["most_shares"], &alone["keys"]), (&1.into(), &0.into()));
    assert_eq!(alone["messages"], serde_json::json!([]));

    net.mirror("adversary --as r1 --record seen-1").exits(2).says("cannot create");
    net.mirror("adversary read --key keys/bob.key nothing").exits(2).says("cannot search");
}

#[test]
fn every_relay_forges_and_bob_names_them_and_takes_nothing() {
    for mode in ["signed", "sealed"] {
        let net = Net::under(mode, 3);
        let _liars = net.start_adversary(&[1, 2, 3], "tamper");
        let mut bob = net.recv("").start();
        net.send("--wait all ship-it").exits(0);
        bob.says("a majority of relays (r1, r2, r3) backed what looks like a forgery of alice:");
        assert_eq!(bob.stop().text(), "");
    }
}

#[test]
fn every_relay_says_delivered_and_only_quorum_believes_it() {
    let net = Net::under("quorum", 1);
    let _liar = net.start_adversary(&[1], "confirm");
    net.send("--wait delivered --timeout 60s hello").exits(0);

    let net = Net::under("sealed", 1);
    let _liar = net.start_adversary(&[1], "confirm");
    until("a false receipt in time", || {
        let alice = net.send("--wait delivered --timeout 1s hello").exits(3);
        alice.log().contains("r1 passed on a receipt from bob that was not believed")
    });
}

#[test]
fn a_running_network_moves_from_quorum_to_sealed_by_one_line_and_loses_nothing() {
    let mut net = Net::under("quorum", 3).started();
    net.send("before").exits(0);
    net.copy("topology.toml", "old.toml");
    net.edit("\"quorum\"", "\"sealed\"");
    net.kill(1..=3);
    net.start(1..=3);
    net.send("--topology old.toml stale")
        .exits(5)
        .says("its topology says `protection = \"sealed\"`");
    net.send("after").exits(0);
    let mut bob = net.recv("--topology old.toml").start();
    bob.prints("before\n")
        .says("is left with the relays: it was sent under `protection = \"sealed\"`");
    assert_eq!(bob.stop().text(), "before\n");
    assert_eq!(net.receive(1), "after\n");
}

#[test]
fn lines_pass_under_cover_traffic_and_nothing_else_comes_out() {
    let net =
        Net::new(3).with("[cloak]\npadding = '1KiB'\njitter = '2ms'\ncover = '5ms'").started();
    let mut bob = net.recv("--count 21").start();
    let mut alice = net.send("--lines --json --wait delivered").open_input().start();
    // A line that is sent only once the last has come back leaves slots for cover between them.
    for number in 0..20 {
        alice.write(&numbered(number..number + 1));
        until("its report", || alice.text().lines().count() > number);
    }
    let reports = alice.exits(0).json();
    assert!(!reports[19]["id"].as_str().unwrap().ends_with(":19"));

    net.send("").input(random_bytes(2000)).exits(2).says("leaves room for 1013");
    net.send("--wait delivered last").exits(0);
    assert_eq!(bob.prints("last\n").text(), numbered(0..20) + "last\n");
}

fn has_marker(path: &Path) -> bool {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().any(|entry| has_marker(&entry.unwrap().path()));
    }
    String::from_utf8_lossy(&fs::read(path).unwrap()).contains(MARKER)
}
