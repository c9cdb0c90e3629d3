//! Relays that are killed, return, or run out of disk.

use std::fs;

use mirrornet_harness::{Net, copy_dir, numbered, until};

#[test]
fn ten_thousand_messages_to_an_offline_receiver_survive_sigkill_of_every_relay() {
    let mut net = Net::up();
    let lines = numbered(0..10_000);
    net.send("--lines").input(&lines).exits(0);
    net.kill(1..=5);
    net.start(1..=5);
    assert!(net.receive(10_000) == lines);

    net.kill(1..=5);
    net.start(1..=5);
    net.assert_no_mail();
}

#[test]
fn acknowledged_message_does_not_return_with_relays_that_missed_its_receipt() {
    let mut net = Net::up();
    net.send("--wait all once").exits(0);
    net.kill(1..=5);
    copy_dir(&net.path("state"), &net.path("backup"));
    net.start(1..=5);
    assert_eq!(net.receive(1), "once\n");

    net.kill(1..=5);
    net.start_with(1..=5, |net, r| net.relay(r).args(&format!("--state backup/r{r}")));
    net.assert_no_mail();
}

#[test]
fn relays_that_return_are_given_what_they_missed() {
    let mut net = Net::new(5);
    net.start([1, 2, 3]);
    let mut alice = net.send("--lines --json").open_input().start();
    alice.write("missed\n");
    alice.prints("alice:");

    // With r1 and r2 gone, nothing is stored or decided without both of the newcomers.
    net.kill([1, 2]);
    net.start([4, 5]);
    alice.write("later\n");
    assert_eq!(net.receive(2), "missed\nlater\n");
    alice.exits(0);
}

#[test]
fn volatile_message_is_delivered_but_does_not_survive_a_restart() {
    let mut net = Net::up();
    net.send("--volatile quick").exits(0);
    assert_eq!(net.receive(1), "quick\n");

    net.send("--volatile --wait all fleeting").exits(0);
    net.send("--wait all lasting").exits(0);
    net.kill(1..=5);
    net.start(1..=5);
    let bob = net.recv("--count 1").exits(0);
    assert_eq!(bob.text(), "lasting\n");
    assert!(!bob.log().contains("gap"));
}

#[test]
fn relay_with_a_full_disk_refuses_keeps_its_mail_and_resumes() {
    let mut net = Net::new(1);
    let message = |number: usize| format!("{number:07} ").repeat(25_000);
    let send = |net: &Net, number| net.send("").input(message(number)).start().wait().code();

    net.start_with([1], Net::relay_with_small_disk);
    let stored = (0..100).take_while(|&number| send(&net, number) == Some(0)).count();
    assert!((1..100).contains(&stored));

    net.kill([1]);
    net.start_with([1], Net::relay_with_small_disk);
    net.send("").input(message(stored).repeat(20)).exits(5).says("r1 ").says("disk");
    assert!(net.receive(stored) == String::from_iter((0..stored).map(|n| message(n) + "\n")));

    until("the freed space to be used", || send(&net, 1000) == Some(0));
    assert!(net.receive(1) == message(1000) + "\n");
}

#[test]
fn damaged_mailboxes_are_reported_and_left_alone() {
    let mut net = Net::new(1).started();
    net.send("hello").exits(0);
    net.kill([1]);
    let database = "state/r1/mailboxes/store.db";
    let log = "state/r1/mailboxes/store.db-wal";
    net.write(database, "not a database");
    fs::remove_file(net.path(log)).unwrap();

    net.relay(1).exits(1).says("state/r1/mailboxes").says("damaged");
    assert_eq!(fs::read(net.path(database)).unwrap(), b"not a database");
}
