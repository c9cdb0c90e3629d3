//! Quotas, and the refusals past them.

use crate::harness::{Net, noise, numbered, until};

#[test]
fn full_mailbox_refuses_evicts_nothing_and_opens_again_once_read() {
    let net = Net::new(5).with("[limits]\nmax_message = 99\nmailbox_rounds = 2").started();
    net.send("--wait all one").exits(0);
    net.send("--wait all two").exits(0);
    net.send("three").exits(5).says("mailbox_rounds = 2");

    net.mirror("send --as alice --to carol another-recipient").exits(0);
    assert_eq!(net.receive(2), "one\ntwo\n");
    net.assert_no_mail();
}

#[test]
fn one_senders_full_mailbox_leaves_room_for_another() {
    let net = Net::new(5).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    net.send("--wait all one").exits(0);
    net.send("two").exits(5);
    net.mirror("send --as carol --to bob --wait all three").exits(0);
    assert!(["one\nthree\n", "three\none\n"].contains(&&*net.receive(2)));
}

#[test]
fn agent_past_its_rate_is_refused_and_others_are_not() {
    let net = Net::new(5).with("[limits]\nrate = 1").started();
    until("a refusal", || {
        let mut alice = net.send("--lines").input(numbered(0..1000)).start();
        let refused = !alice.wait().success();
        if refused {
            alice.exits(5).says("alice is sending too fast");
        }
        refused
    });
    net.mirror("send --as carol --to bob hello").exits(0);
}

#[test]
fn message_may_have_max_message_bytes_and_no_more() {
    let net = Net::new(5).with("[limits]\nmax_message = 1000").started();
    net.send("").input(noise(1001)).exits(2).says("max_message");
    net.send("--lines").input("x".repeat(1001)).exits(2).says("max_message");
    net.send("").input(noise(1000)).exits(0);
    assert_eq!(net.recv("--count 1 --output raw").exits(0).bytes(), noise(1000));
}
