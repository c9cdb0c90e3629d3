//! Wrong clocks, and time that passes. The long spans need the `faketime` command.

use std::{
    io::{Write, stderr},
    process::Command,
    thread,
    time::Duration,
};

use crate::harness::{Mirror, Net, until};

#[test]
fn sender_whose_clock_is_ten_minutes_off_is_told_by_how_much() {
    let Some(clock) = FakeClock::find() else { return };
    let net = Net::up();
    // The margin keeps the offset above ten minutes however long the hello takes.
    clock.shift(net.send("hello"), "+630").exits(5).says("clock is 10m").says("ahead of");
    clock.shift(net.send("hello"), "-600").exits(5).says("clock is 10m").says("behind");
    clock.shift(net.send("near-enough"), "-120").exits(0);
    assert_eq!(net.receive(1), "near-enough\n");
}

#[test]
fn receiver_that_was_offline_for_an_hour_gets_the_mail_that_has_not_expired() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::up();
    net.send("--wait all --ttl 30m stale").exits(0);
    net.send("--wait all fresh").exits(0);

    net.kill(1..=5);
    net.start_with(1..=5, |net, r| clock.shift(net.relay(r), "+1h"));
    assert_eq!(clock.shift(net.recv("--count 1"), "+1h").exits(0).text(), "fresh\n");
}

#[test]
fn message_past_its_ttl_is_reported_and_not_delivered() {
    let net = Net::up();
    until("a send within its ttl", || net.send("--ttl 1s stale").start().wait().success());
    thread::sleep(Duration::from_secs(1));
    net.send("fresh").exits(0);
    let mut bob = net.recv("").start();
    assert_eq!(bob.says("expired").prints("fresh\n").text(), "fresh\n");
}

#[test]
fn message_older_than_max_age_is_expired_for_its_sender_too() {
    let Some(clock) = FakeClock::find() else { return };
    let net = Net::up();
    let mut bob = net.recv("--max-age 2m").start();
    clock.shift(net.send("--wait delivered stale"), "-3m").exits(3).says("expired");
    net.send("fresh").exits(0);
    assert_eq!(bob.says("expired").prints("fresh\n").text(), "fresh\n");
}

/// The library that `faketime` preloads. Using it directly leaves no process in between.
struct FakeClock(String);

impl FakeClock {
    fn find() -> Option<Self> {
        let ask = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
        let answer = Command::new("faketime").args(ask).output().ok();
        let library = answer.filter(|answer| answer.status.success()).map(|answer| answer.stdout);
        if library.is_none() {
            // Unlike `eprintln!`, this shows for a test that passes. `scripts/test` looks for it.
            let test = thread::current().name().unwrap().to_owned();
            let notice = format!("SKIPPED {test}, which needs the faketime command on Linux\n");
            stderr().write_all(notice.as_bytes()).unwrap();
        }
        Some(Self(String::from_utf8(library?).unwrap().trim().into()))
    }

    fn shift(&self, command: Mirror, offset: &str) -> Mirror {
        command.env("LD_PRELOAD", &self.0).env("FAKETIME", offset).env("DONT_FAKE_MONOTONIC", "1")
    }
}
