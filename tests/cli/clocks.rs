//! Wrong clocks, and time that passes. The long spans need the `faketime` command.

use std::{thread, time::Duration};

use crate::harness::{FakeClock, Net, until};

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
