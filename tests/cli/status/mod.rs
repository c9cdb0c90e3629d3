//! `mirror status` against real relays, and `mirror topology audit` on what it records.

mod audit;
mod causes;
mod liars;
mod waiting_mail;
mod watching;

use mirrornet_harness::{Command, Net, until};
use serde_json::{Value, json};

/// Its timeouts are long enough for a loaded machine. It waits only for a relay that gives no verdict.
const STATUS: &str = "status --as alice --timeout 100s --slow 100s";

fn status(net: &Net) -> Command {
    net.mirror(STATUS).args("--json")
}

#[track_caller]
fn report(command: Command, code: i32) -> Value {
    command.exits(code).json().remove(0)
}

/// One key of each relay.
fn each(report: &Value, key: &str) -> Value {
    report["relays"].as_array().unwrap().iter().map(|relay| relay[key].clone()).collect()
}

/// What is found against a relay, or the whole report. A loaded machine can put a link on TCP.
fn causes(of: &Value) -> Vec<&str> {
    let findings = of["findings"].as_array().unwrap().iter();
    let is_passing = |cause: &&str| *cause == "udp_blocked";
    findings.map(|it| it["cause"].as_str().unwrap()).filter(|it| !is_passing(it)).collect()
}

#[test]
fn a_sound_network_is_healthy_under_each_protection_and_keeps_no_canary() {
    for protection in ["quorum", "signed", "sealed"] {
        let net = Net::under(protection, 3).started();
        net.mirror(STATUS).exits(0).prints("3 of 3 relays are working").prints("1 more fault.");
        let report = report(status(&net), 0);
        assert_eq!(each(&report, "state"), json!(["healthy", "healthy", "healthy"]));
        let relay = &report["relays"][0];
        assert!(relay["round_trip_ms"].as_f64().unwrap() > 0.0 && causes(relay).is_empty());
        assert_eq!(relay["software"], concat!("mirror ", env!("CARGO_PKG_VERSION")));
        assert!(relay["clock_offset_ms"].is_i64());
        assert_eq!(relay["backlog"]["to_rounds"], 0);
        assert!(!net.path("state/alice").exists());
    }
}

#[test]
fn backlog_is_the_agents_own_and_shows_nothing_of_others() {
    let net = Net::new(3).started();
    for (from, to) in
        [("bob", "alice"), ("carol", "alice/jobs"), ("alice", "bob"), ("bob", "carol")]
    {
        net.mirror(&format!("send --wait all --as {from} --to {to} hello")).exits(0);
    }
    let backlog = report(status(&net), 0)["relays"][1]["backlog"].take();
    assert_eq!(
        [&backlog["to_rounds"], &backlog["from_rounds"], &backlog["full_percent"]],
        [2, 1, 0]
    );
    assert_eq!(backlog["to_bytes"], 2 * backlog["from_bytes"].as_u64().unwrap());
    assert_eq!(net.receive(1), "hello\n");
    until("the receipt", || report(status(&net), 0)["relays"][1]["backlog"]["from_rounds"] == 0);
}

#[test]
fn it_works_for_an_agent_with_a_card_that_may_send_to_nobody_on_an_unsafe_cloaked_network() {
    let mut net = Net::new(3).with(
        "[[group]]\nname = \"one\\u001b[2J\"\nrelays = ['r1', 'r2']\n\
         [cloak]\npadding = '4KiB'\ncover = '50ms'",
    );
    net.add_to_entry("alice", "may_send_to = []\ncard = { version = '1' }");
    net.start_with(1..=3, |net, r| net.relay(r).args("--allow-unsafe-topology"));
    let refused = report(status(&net), 3);
    assert_eq!(causes(&refused["relays"][0]), ["card"]);

    let admitted = report(status(&net).args("--card-version 1"), 0);
    assert_eq!((causes(&admitted), &admitted["sets"][0]["safe"]), (vec!["unsafe"], &json!(false)));
    let text = net.mirror(STATUS).args("--card-version 1").exits(0).text();
    assert!(text.contains(r#"Losing "one\u{1b}[2J" would take"#), "{text}");
}

#[test]
fn an_unsafe_revision_is_not_left_in_the_state_of_an_agent_that_pins() {
    let net = Net::new(3).with("[[group]]\nname = 'one'\nrelays = ['r1', 'r2']");
    let pin = net.make_operator();
    net.mirror("topology sign --allow-unsafe-topology").exits(0);
    net.mirror("status --as alice --timeout 100ms --pin").arg(&pin).exits(4);
    assert!(!net.path("state/alice/registry.toml").exists());
}

#[test]
fn it_leaves_a_running_agent_of_the_same_name_undisturbed() {
    let net = Net::new(3).started();
    let mut alice = net.mirror("recv --as alice --count 2").start();
    net.mirror("send --as bob --to alice before").exits(0);
    alice.prints("before");
    let report = report(status(&net), 0);
    assert_eq!(each(&report, "dissent"), json!([null, null, null]));
    net.mirror("send --as bob --to alice after").exits(0);
    let alice = alice.exits(0);
    assert_eq!(alice.text(), "before\nafter\n");
    assert!(!alice.log().contains("dissent") && !alice.log().contains("consumer"));
}

#[test]
fn every_set_and_standby_is_checked_whatever_the_agents_home() {
    let mut net = Net::new(3).with(
        "[[set]]\nname = 'eu'\nrelays = ['r1']\n[[set]]\nname = 'us'\nrelays = ['r2']\n\
         [tolerate]\ngroups = 0",
    );
    net.add_to_entry("r3", "standby = true");
    net.edit("[[agent]]", "[[agent]]\nhome = 'eu'");
    net.start(1..=3);
    let whole = report(status(&net), 0);
    assert_eq!(each(&whole, "state"), json!(["healthy", "healthy", "healthy"]));
    assert_eq!(each(&whole, "role"), json!(["voting", "voting", "standby"]));
    net.kill([2]);
    let halved = report(status(&net), 3);
    assert_eq!([&halved["sets"][0]["healthy"], &halved["sets"][1]["healthy"]], [true, false]);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let net = Net::new(3);
    net.mirror("status --as r1").exits(2).says("no agent named r1");
    net.mirror("status --as alice --key keys/bob.key")
        .exits(2)
        .says("not the one that the topology");
    net.mirror("status --as alice --timeout 0s").exits(2).says("at least 100ms");
    net.mirror("status --as alice --interval 1s").exits(2).says("--watch");
    net.mirror("topology audit").exits(2).says("--watch` records one");
    net.mirror("topology audit topology.toml").exits(2).says("no history");
    net.mirror("topology audit nowhere").exits(2).says("nowhere");
}
