//! Five relays under `quorum`, some of them lying or dead.

use mirrornet_harness::{Net, Process, random_bytes, until};
use rustix::process::Signal;
use serde_json::json;

const MAX_MESSAGE: usize = 64 << 20;

#[test]
fn lines_pass_two_tampering_relays_and_both_are_named() {
    let (net, _liars) = with_two_liars();
    let lines = tasks();
    net.send("--lines --wait all").input(&lines).exits(0);
    let bob = net.recv("").start();
    net.send("--lines --wait delivered").input(&lines).exits(0);
    assert!(names_the_liars(bob).text() == lines.repeat(2));
}

#[test]
fn largest_file_passes_two_tampering_relays_and_both_are_named() {
    let (net, _liars) = with_two_liars();
    let file = random_bytes(MAX_MESSAGE);
    net.write("file", &file);
    net.send("--file file --wait all").exits(0);
    let bob = net.recv("--output raw").start();
    until("the file", || bob.written() >= file.len());
    assert!(names_the_liars(bob).bytes() == file);
}

#[test]
fn lines_pass_with_two_relays_killed() {
    let mut net = Net::under("quorum", 5).started();
    let lines = tasks();
    let bob = net.recv("--count 500").start();
    net.kill([1, 5]);
    net.send("--lines").input(&lines).exits(0);
    let bob = bob.exits(0);
    assert!(bob.text() == lines);
    assert!(!bob.log().contains("dissented"));
}

#[test]
fn largest_file_passes_with_two_relays_killed() {
    let mut net = Net::under("quorum", 5).started();
    let file = random_bytes(MAX_MESSAGE);
    net.write("file", &file);
    let bob = net.recv("--count 1 --output raw").start();
    net.kill([1, 5]);
    net.send("--file file").exits(0);
    assert!(bob.exits(0).bytes() == file);
}

#[test]
fn with_three_relays_killed_the_send_fails_and_nothing_is_delivered() {
    let mut net = Net::under("quorum", 5).started();
    let mut bob = net.recv("").start();
    net.send("--wait delivered before").exits(0);
    net.kill([1, 3, 5]);
    net.send("--timeout 1s lost").exits(3).says("r1 ").says("r3 ").says("r5 ");

    net.start([1, 3, 5]);
    net.send("after").exits(0);
    assert_eq!(bob.prints("after\n").text(), "before\nafter\n");
}

#[test]
fn mail_that_only_two_relays_offer_waits_for_a_third() {
    let mut net = Net::under("quorum", 5).started();
    net.send("--wait all hello").exits(0);
    net.kill([1, 2, 3]);
    assert_eq!(net.recv("--count 1 --timeout 1s").exits(3).text(), "");

    net.start([1, 2, 3]);
    assert_eq!(net.receive(1), "hello\n");
}

fn with_two_liars() -> (Net, Process) {
    let mut net = Net::under("quorum", 5);
    let liars = net.start_adversary(&[2, 4], "tamper");
    net.start([1, 3, 5]);
    (net, liars)
}

/// Stops a receiver once it has caught both liars, and checks whom its summary blames.
#[track_caller]
fn names_the_liars(mut receiver: Process) -> Process {
    receiver.says("r2 dissented").says("r4 dissented").signal(Signal::TERM);
    let receiver = receiver.exits(0);
    let named = |r: &u8| receiver.log().contains(&format!("r{r} dissented on"));
    assert_eq!(Vec::from_iter((1..=5).filter(named)), [2, 4]);
    receiver
}

/// 500 programming tasks, as JSON lines of many lengths.
fn tasks() -> String {
    let task = |n: usize| {
        let code = format!("def f{n}(x):\n    \"\"\"Gives x × {n}.\"\"\"\n\treturn x * {n}  \r\n");
        format!("{}\n", json!({ "task": n, "code": code.repeat(n * n % 97) }))
    };
    (0..500).map(task).collect()
}
