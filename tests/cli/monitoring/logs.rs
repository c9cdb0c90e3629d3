//! `--log-format json`

use mirrornet_harness::{Net, Process};
use rustix::process::Signal;
use serde_json::{Value, json};

const JSON: &str = "--log-format json";

/// All that a process wrote to standard error, which must be objects with the four common keys.
fn lines(process: &Process) -> Vec<Value> {
    let log = process.log();
    assert!(!log.contains(['\x1b', '\u{9b}', '\u{202e}']), "{log:?}");
    let parse = |text: &str| {
        let line: Value = serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"));
        humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap();
        assert!(["error", "warning", "info", "debug"].contains(&line["level"].as_str().unwrap()));
        assert!(line["message"].is_string() && line.get("node").is_some(), "{text}");
        line
    };
    log.lines().map(parse).collect()
}

/// The first line that has all these keys and values.
#[track_caller]
fn find(process: &Process, wanted: Value) -> Value {
    let wanted = wanted.as_object().unwrap();
    let is_it = |line: &Value| wanted.iter().all(|(key, value)| line[key] == *value);
    lines(process).into_iter().find(is_it).unwrap_or_else(|| panic!("no line has {wanted:?}"))
}

#[test]
fn each_line_names_its_node_and_events_have_fields() {
    let net = Net::new(3);
    let liar = net.start_adversary(&[2], "tamper");
    let mut relays = [1, 3].map(|r| net.relay(r).args(JSON).arg("-v").start());
    for relay in &mut relays {
        relay.says("is listening on");
    }
    let mut bob = net.recv("").env("MIRROR_LOG_FORMAT", "json").start();
    let id = net.send("--wait all --json hello").exits(0).json()[0]["id"].clone();
    bob.says("dissented");

    let bob = bob.stop();
    let dissent = find(&bob, json!({"event": "dissent", "relay": "r2", "inbox": "bob", "id": id}));
    assert_eq!((&dissent["node"], &dissent["level"]), (&json!("bob"), &json!("warning")));
    let [r1, _] = relays.map(Process::stop);
    assert!(lines(&r1).iter().all(|line| line["node"] == "r1"));
    assert!(find(&r1, json!({"event": "listening"}))["address"].is_string());
    find(&r1, json!({"level": "debug"}));
    assert!(!liar.log().contains("event"), "the terse form has no fields");
}

#[test]
fn relays_that_share_a_process_each_log_under_their_own_names() {
    let net = Net::new(3);
    let mut up = net.mirror("up").args(JSON).start();
    up.says("r3 is listening on").signal(Signal::HUP);
    up.says_times("reloaded the", 3);
    let up = up.stop();
    for node in ["r1", "r2", "r3"] {
        find(&up, json!({"event": "listening", "node": node}));
        find(&up, json!({"event": "reloaded", "node": node}));
    }
}

#[test]
fn the_error_that_ends_a_command_is_one_line_even_if_its_options_do_not_parse() {
    let net = Net::new(3);
    let failed = net.send("--timeout 100ms hello").args(JSON).exits(3);
    let last = lines(&failed).pop().unwrap();
    assert_eq!((&last["event"], &last["code"]), (&json!("exit"), &json!(3)));
    assert!(last["message"].as_str().unwrap().contains("\n  r3 "), "{last}");

    for command in [
        net.mirror("relay --nonsense --log-format json"),
        net.mirror("--log-format=json relay"),
        net.mirror("nonsense").env("MIRROR_LOG_FORMAT", "json"),
        net.mirror("topology").env("MIRROR_LOG_FORMAT", "json"),
    ] {
        find(&command.exits(2), json!({"level": "error", "event": "exit", "code": 2}));
    }
    let text = net.mirror("relay --log-format text").env("MIRROR_LOG_FORMAT", "json").exits(2);
    assert!(text.log().starts_with("error: "));
    net.mirror("relay --help").args(JSON).exits(0).prints("Usage: ");
}

#[test]
fn what_served_commands_and_checks_write_to_standard_error_stays_text() {
    let net = Net::new(1).started();
    let serve = net.mirror("serve --as bob --check-timeout 2m").args(JSON);
    let check = "noisy=printf 'from the check' >&2; echo pass";
    let bob = serve.arg("--check").arg(check).args("-- sh -c").arg("cat >&2").start();
    let hostile = "\"}\x1b[2J\u{9b}\u{202e}";
    let forged = r#"{"time":"2020-01-01T00:00:00Z","level":"error","node":"r1","message":"x"}"#;
    let payload =
        [format!("{hostile}\n{forged}\n").as_bytes(), b"\xff\n", &[b'y'; 20_000]].concat();
    net.send("--wait delivered").input(payload).exits(0);

    let bob = bob.stop();
    for message in ["from the check", hostile, forged, "\u{fffd}", &"y".repeat(16 << 10)] {
        find(&bob, json!({"event": "stderr", "node": "bob", "message": message}));
    }
    assert!(lines(&bob).iter().all(|line| line["level"] != "error"));
}
