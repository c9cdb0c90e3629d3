//! What an earlier release left behind, opened by this one from end to end.

use mirrornet_harness::{Command, FakeClock, Net, fixture, report_skipped};
use serde_json::{Value, json};

#[test]
fn sealed_and_compressed_mail_of_version_1_is_delivered() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::from_fixture("mail-v1");
    let an_hour_later = |command| clock.shift(command, "@2027-01-01 01:00:00").env("TZ", "UTC");
    net.start_with([1], |net, relay| an_hour_later(net.relay(relay)));
    let output = an_hour_later(net.recv("--count 5 --output json")).exits(0).text();
    let mail: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    let payloads: Vec<_> = mail.iter().map(|message| message["payload"].clone()).collect();
    let canonical = r#"{"a":9007199254740993,"b":1}"#;
    let long = "0123456789".repeat(60_000);
    assert!(payloads == ["plain words", canonical, &long, "one", "two"], "{output:.2000}");
    assert_eq!((&mail[1]["kind"], &mail[1]["tier"]), (&json!("note/2"), &json!("untrusted")));
}

const WAITING: &str = "first\n{\"n\":2}\nthird\n";

#[test]
fn a_network_of_version_1_opens_whole_under_each_protection() {
    for mode in ["quorum", "signed", "sealed"] {
        let Some(stored) = StoredNet::start(&format!("networks-v1/{mode}")) else { return };
        stored.mirror("send --as alice --to bob new").exits(0);
        let mail = stored.mirror("recv --as bob --count 4").exits(0);
        assert_eq!(mail.text(), format!("{WAITING}new\n"), "{mode}");
        assert!(!mail.log().contains("gap"), "{}", mail.log());
    }
}

#[test]
fn stored_mail_with_shares_is_delivered() {
    let Some(stored) = StoredNet::start("shares-v1") else { return };
    assert_eq!(stored.mirror("recv --as bob --count 3").exits(0).text(), WAITING);
}

#[test]
fn plaintext_from_a_topology_with_no_protection_line_waits_for_the_line() {
    let Some(stored) = StoredNet::start("networks-v1/unstated") else { return };
    let topology = stored.net.read("topology.toml") + "[limits]\ngap_wait = '100ms'\n";
    stored.net.write("topology.toml", &topology);
    stored.mirror("send --as alice --to bob sealed-now").exits(0);
    let mut bob = stored.mirror("recv --as bob").start();
    bob.says("add the line `protection = \"quorum\"`").prints("sealed-now\n");
    let bob = bob.stop();
    assert_eq!(bob.text(), "sealed-now\n");
    assert!(!bob.log().contains("forgery"), "{}", bob.log());

    stored.net.write("topology.toml", format!("protection = \"quorum\"\n{topology}"));
    assert_eq!(stored.mirror("recv --as bob --count 3").exits(0).text(), WAITING);
}

#[test]
fn a_stored_dead_letter_and_count_of_attempts_are_read() {
    let Some(stored) = StoredNet::start("dead-letters-v1") else { return };
    let waiting = stored.mirror("recv --as bob --count 1 --output json").exits(0).json();
    assert_eq!([&waiting[0]["payload"], &waiting[0]["attempt"]], [&json!("failing"), &json!(2)]);
    let dead = stored.mirror("dead show --as bob --all --json --timeout 2m").exits(0).json();
    assert_eq!([&dead[0]["from"], &dead[0]["payload"]], ["alice", "dead"]);
}

/// An agent of version 1 reads a file with no such line as this one reads `quorum`.
#[test]
fn relays_with_no_protection_line_carry_the_mail_of_agents_not_yet_upgraded() {
    let mut net = Net::under("quorum", 1);
    net.copy("topology.toml", "earlier.toml");
    net.edit("protection = \"quorum\"", "");
    net.start([1]);
    net.send("--topology earlier.toml plain").exits(0);
    let mut upgraded = net.recv("").start();
    assert_eq!(upgraded.says("is left with the relays: it is in plaintext").text(), "");
    drop(upgraded);
    assert_eq!(net.recv("--topology earlier.toml --count 1").exits(0).text(), "plain\n");
}

/// The lines name their ports, so they get a network namespace of their own.
#[test]
fn the_shell_lines_of_the_first_readme_run_unchanged() {
    const APART: &str = "--map-root-user --net --pid --fork --kill-child";
    let net = Net::new(1);
    if !net.shell(&format!("unshare {APART} ip link")).succeeds() {
        return report_skipped("network namespaces and the ip command");
    }
    let script = r#"
        ip link set lo up
        python3 -m http.server --bind 127.0.0.1 8000 &
        . "$0"
        for port in 8000 9000; do
            for try in $(seq 600); do (: </dev/tcp/127.0.0.1/$port) 2>/dev/null && break; sleep 0.1; done
        done
        exec 3<>/dev/tcp/127.0.0.1/9000
        printf 'GET / HTTP/1.0\r\n\r\n' >&3
        head -1 <&3
    "#;
    let mut shell = net
        .shell(&format!("exec unshare {APART} bash -ec \"$0\" \"$1\""))
        .arg(script)
        .arg(fixture("readme-v1/lines.sh"))
        .exits(0);
    shell.prints("Review the parser, then merge.\n").prints("HELLO").prints("HTTP/1.0 200 OK");
}

/// A copy of a stored network, running on this test's ports on the day that it was written.
struct StoredNet {
    net: Net,
    clock: FakeClock,
}

impl StoredNet {
    fn start(name: &str) -> Option<Self> {
        let mut stored = Self { clock: FakeClock::find()?, net: Net::from_fixture(name) };
        if stored.net.path("keys/operator.key").exists() {
            stored.mirror("topology sign").exits(0);
        }
        let Self { net, clock } = &mut stored;
        net.start_with(1..=3, |net, r| that_day(clock, net.relay(r)));
        Some(stored)
    }

    fn mirror(&self, words: &str) -> Command {
        that_day(&self.clock, self.net.mirror(words))
    }
}

fn that_day(clock: &FakeClock, command: Command) -> Command {
    clock.shift(command, "@2026-12-31 05:00:00").env("TZ", "UTC")
}
