//! How far `mirror send` sees a message before it exits.

use mirrornet_harness::{Net, until};

#[test]
fn send_stored_everywhere_has_no_output_and_no_warning() {
    let alice = Net::up().send("--wait all hello").exits(0);
    assert_eq!(alice.text(), "");
    assert!(!alice.log().contains("stored at"));
}

#[test]
fn stored_at_fewer_than_all_is_a_warning_that_names_the_relay() {
    let mut net = Net::new(5);
    net.start([1, 2, 3]);
    net.send("hello").exits(0).says("stored at 3 of 5").says("r4 ").says("r5 ");
    assert_eq!(net.receive(1), "hello\n");
}

#[test]
fn wait_all_fails_without_one_relay_though_the_message_may_arrive() {
    let mut net = Net::new(5);
    net.start([1, 2, 3, 4]);
    until("the four to store it in time", || {
        let mut alice = net.send("--wait all --timeout 1s hello").exits(3);
        alice.says("r5 ").log().contains("stored at 4 of 5")
    });
    assert_eq!(net.receive(1), "hello\n");
}

#[test]
fn wait_all_ends_when_the_last_relay_returns() {
    let mut net = Net::new(5);
    net.start([1, 2, 3, 4]);
    let mut alice = net.send("--wait all --timeout 100s hello").start();
    assert_eq!(net.receive(1), "hello\n");
    assert!(alice.is_running());
    net.start([5]);
    alice.exits(0);
}

#[test]
fn wait_delivered_fails_without_a_receiver_and_succeeds_with_one() {
    let net = Net::up();
    until("the relays to store it in time", || {
        net.send("--wait delivered --timeout 1s early").exits(3).log().contains("acknowledge")
    });
    let bob = net.recv("").start();
    net.send("--wait delivered awaited").exits(0);
    assert!(bob.text().contains("awaited\n"));
}
