//! An application that holds one sender's messages back.

use bytes::Bytes;
use mirrornet_common::Name;
use mirrornet_world::*;

fn alice() -> Name {
    "alice".parse().unwrap()
}

#[test]
fn a_paused_sender_waits_in_order_and_unreported_while_others_go_on() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let from_alice = w.lane("alice", "bob");
    let from_carol = w.lane("carol", "bob");
    w.send(from_alice, "first");
    let now = w.now;
    w[bob].receiver.pause(now, &alice());
    w.send(from_alice, "second");
    w.send(from_carol, "carol's");
    w.pass(3 * GAP_WAIT);
    assert_eq!(w.texts(bob), ["carol's"]);
    assert!(!w[bob].receiver.has_message());

    let now = w.now;
    w[bob].receiver.resume(now, &alice());
    assert!(w[bob].receiver.has_message());
    assert_eq!(w.texts(bob), ["first", "second"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_paused_sender_gives_up_the_assembly_slot() {
    let large = |byte| Bytes::from(vec![byte; 17 * 257 * 1024]);
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let from_alice = w.lane("alice", "bob");
    let from_carol = w.lane("carol", "bob");
    w.send(from_alice, large(1));
    w.send(from_alice, "behind it");
    w.send(from_carol, large(2));
    let now = w.now;
    w[bob].receiver.pause(now, &alice());
    assert!(w.messages(bob).iter().map(|m| m.payload().bytes()).eq([&large(2)]));

    w.pass(3 * GAP_WAIT);
    let now = w.now;
    w[bob].receiver.resume(now, &alice());
    assert!(w.next(bob).unwrap().payload().bytes() == &large(1));
    assert_eq!(w.texts(bob), ["behind it"]);
    assert!(w[bob].notices().is_empty());
}
