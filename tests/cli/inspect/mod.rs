//! `mirror queues`, `who`, `trace` and `purge`.

mod answers;
mod liars;
mod purging;

use mirrornet_harness::{Net, until};
use serde_json::Value;

/// The same network, in which carol has every right.
fn with_operator(net: Net) -> Net {
    net.add_to_entry("carol", "may_inspect = true\nmay_purge = true");
    net
}

/// The lines of JSON that a command prints.
fn json(net: &Net, words: &str) -> Vec<Value> {
    net.mirror(words).arg("--json").exits(0).json()
}

/// Runs a command until it prints all of `expected`, spacing aside, and returns what it printed.
#[track_caller]
fn shows(net: &Net, words: &str, expected: &[&str]) -> String {
    let mut text = String::new();
    until(&format!("`{words}` to show {expected:?}"), || {
        let mut command = net.mirror(words).start();
        command.wait();
        text = command.text().split_whitespace().collect::<Vec<_>>().join(" ");
        expected.iter().all(|part| text.contains(part))
    });
    text
}

/// Sends `count` messages from alice, and returns their ids.
fn send(net: &Net, to: &str, count: usize) -> Vec<String> {
    let command = net.mirror(&format!("send --as alice --to {to} --lines --wait all --json"));
    let sent = command.input("hello\n".repeat(count)).exits(0).json();
    sent.iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}
