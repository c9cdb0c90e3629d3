//! Wrong clocks, and time that passes. The long spans need the `faketime` command.

use std::{fs, thread, time::Duration};

use mirrornet_harness::{FakeClock, Net, until};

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
    until("a send within its ttl", || net.send("--ttl 1s stale").succeeds());
    // This is the one test of expiry by the real clock, so the ttl has to pass.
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

#[test]
fn one_start_with_a_clock_that_the_relays_refuse_expires_nothing() {
    let Some(clock) = FakeClock::find() else { return };
    let net = Net::up();
    net.send("taken").exits(0);
    net.send("waiting").exits(0);
    net.send("--ttl 2d last").exits(0);
    assert_eq!(net.receive(1), "taken\n");
    net.send("--ttl 1h brief").exits(0);

    until("a refusal in time", || {
        let mut bob = clock.shift(net.recv("--timeout 2s"), "+2d").start();
        bob.wait();
        bob.log().contains("clock")
    });
    assert_eq!(net.recv("--count 3 --timeout 60s").exits(0).text(), "waiting\nlast\nbrief\n");
}

#[test]
fn receiver_whose_clock_jumps_while_it_runs_goes_on_delivering() {
    let Some(clock) = FakeClock::find() else { return };
    let net = Net::up();
    let offset = net.path("offset");
    let set = |text| {
        net.write("next", text);
        fs::rename(net.path("next"), &offset).unwrap();
    };
    set("+0");
    let mut bob = clock.follow(net.recv(""), &offset).start();
    for (offset, text) in [("+0", "before"), ("+2d", "ahead"), ("-2d", "behind"), ("+0", "after")] {
        set(offset);
        net.send(&format!("--ttl 1h --wait delivered {text}")).exits(0);
    }
    assert_eq!(bob.prints("after\n").text(), "before\nahead\nbehind\nafter\n");
}

#[test]
fn relays_that_start_with_a_wrong_clock_keep_their_mail() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::up();
    net.send("--wait all waiting").exits(0);
    net.kill(1..=5);
    net.start_with(1..=5, |net, r| clock.shift(net.relay(r), "+2d"));
    net.send("refused").exits(5);
    net.stop(1..=5);
    net.start(1..=5);
    assert_eq!(net.recv("--count 1 --timeout 60s").exits(0).text(), "waiting\n");
}

#[test]
fn request_is_answered_though_either_clock_is_off_by_more_than_its_timeout() {
    let Some(clock) = FakeClock::find() else { return };
    let net = Net::up();
    for (server, caller) in [("+4m", "+0"), ("+0", "-4m")] {
        let serve = net.mirror(&format!("serve --as bob --state at{server} -- cat"));
        let _server = clock.shift(serve, server).start();
        let request = net.mirror("request --as alice --to bob --timeout 60s hello");
        assert_eq!(clock.shift(request, caller).exits(0).text().trim(), "hello");
    }
}
