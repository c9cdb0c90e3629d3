//! Quotas, and the refusals past them.

use mirrornet_harness::{Net, numbered, random_bytes, until};
use rustix::process::Signal;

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
fn an_unread_inbox_closes_neither_the_agents_other_inboxes_nor_its_replies() {
    let net = Net::new(3).with("[limits]\nmax_message = 99\nmailbox_rounds = 2").started();
    let to_inbox = |inbox| net.mirror(&format!("send --as alice --to bob/{inbox} --wait all hi"));
    for inbox in ["unread", "unread", "a", "b", "c"] {
        to_inbox(inbox).exits(0);
    }
    to_inbox("unread").exits(5).says("the mailbox from alice to bob/unread is full");

    net.assert_no_mail();
    let _alice = net.mirror("serve --as alice -- cat").start();
    assert_eq!(net.mirror("request --as bob --to alice hello").exits(0).text(), "hello");
}

#[test]
fn a_refusal_does_not_call_the_relays_that_were_not_waited_for_silent() {
    let mut net = Net::new(3).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    let mut alice = net.send("--lines --wait all --json").open_input().start();
    alice.write("fills the mailbox\n");
    alice.prints("stored");
    // Its answer cannot come first, and its link is up.
    let last = net.take(3);
    last.signal(Signal::STOP);
    alice.write("refused\n");
    let log = alice.exits(5).log();
    assert!(log.contains("r3 was not waited for") && !log.contains("has not answered"), "{log}");
}

#[test]
fn relays_take_an_agents_mail_to_itself_whatever_its_lists_say() {
    let net = Net::new(3);
    net.add_to_entry("bob", "may_send_to = []\nmay_receive_from = ['alice']");
    let net = net.started();
    net.mirror("send --as bob --to bob/jobs --to bob/dead-letters hi").exits(0);
    net.mirror("send --as bob --to carol hi").exits(5);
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
    net.send("").input(random_bytes(1001)).exits(2).says("max_message");
    net.send("--lines").input("x".repeat(1001)).exits(2).says("max_message");
    net.send("").input(random_bytes(1000)).exits(0);
    assert_eq!(net.recv("--count 1 --output raw").exits(0).bytes(), random_bytes(1000));
}
