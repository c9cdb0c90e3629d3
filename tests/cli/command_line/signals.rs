//! Stopping on SIGINT and SIGTERM.

use std::io::Read;

use mirrornet_harness::{Net, numbered};
use rustix::process::Signal;

const BOTH: [Signal; 2] = [Signal::INT, Signal::TERM];

#[test]
fn relay_stops_cleanly_and_keeps_its_mail() {
    let mut net = Net::new(1);
    for signal in BOTH {
        net.start([1]);
        net.send("kept").exits(0);
        let relay = net.take(1);
        relay.signal(signal);
        relay.exits(0);
        assert!(!net.path("state/r1/mailboxes/store.db-wal").exists());
    }
    net.start([1]);
    assert_eq!(net.receive(2), "kept\nkept\n");
}

#[test]
fn up_runs_every_relay_and_stops_them_all() {
    let mut net = Net::new(5);
    for signal in BOTH {
        let mut up = net.mirror("up").start();
        for r in 1..=5 {
            up.says(&format!("r{r} is listening on"));
        }
        net.send("--wait all kept").exits(0);
        up.signal(signal);
        up.exits(0);
    }
    net.start(1..=5);
    assert_eq!(net.receive(2), "kept\nkept\n");
}

#[test]
fn adversary_stops_cleanly() {
    let net = Net::new(5);
    for signal in BOTH {
        let liar = net.start_adversary(&[1], "tamper");
        liar.signal(signal);
        liar.exits(0);
    }
}

#[test]
fn receiver_stopped_in_a_backlog_neither_repeats_nor_skips() {
    let net = Net::up();
    let lines = numbered(0..50_000);
    net.send("--lines").input(&lines).exits(0);
    let mut output = String::new();
    for signal in BOTH {
        // There is something to write even if the first receiver took the whole backlog.
        net.send("extra").exits(0);
        let mut bob = net.recv("").start();
        bob.prints("\n").signal(signal);
        output += &bob.exits(0).text();
    }
    net.send("end").exits(0);
    output += &net.receive(50_003 - output.lines().count());
    assert!(output == lines + "extra\nextra\nend\n");
}

#[test]
fn sender_stopped_before_its_message_is_delivered_does_not_claim_success() {
    let net = Net::up();
    for signal in BOTH {
        let mut alice = net.send("--wait delivered --timeout 1h hello").start();
        // A receiver whose reader takes one byte shows that the message has left, and keeps it.
        let mut bob = net.recv("").piped().start();
        bob.pipe().read_exact(&mut [0]).unwrap();
        bob.wait();

        alice.signal(signal);
        assert!(alice.wait().code().is_some_and(|code| code != 0));
        assert_eq!(net.receive(1), "hello\n");
    }
}
