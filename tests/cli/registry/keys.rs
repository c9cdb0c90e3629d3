//! Replacing an agent's key while it works.

use std::{
    sync::mpsc::{RecvTimeoutError::Timeout, channel},
    thread,
    time::Duration,
};

use mirrornet_harness::{Net, Process, numbered, until};

use super::{NEXT, PinnedNet};

fn sealed() -> PinnedNet {
    PinnedNet::of(Net::under("sealed", 3))
}

#[test]
fn rotating_both_keys_under_load_with_a_backlog_loses_and_repeats_nothing() {
    let mut pinned = sealed();
    let mut live = pinned.mirror("recv --as bob").start();
    let lines =
        |to| pinned.mirror(&format!("send --as alice --to {to} --lines")).open_input().start();
    // Nobody reads the second inbox until the end, so its mail is under every pair of keys.
    let mut senders = [lines("bob"), lines("bob/away")];
    let sent = thread::scope(|scope| {
        // A failure drops `going` too, which ends the load.
        let (going, done) = channel::<()>();
        let senders = &mut senders;
        let load = scope.spawn(move || {
            let mut sent = 0;
            while done.recv_timeout(Duration::from_millis(5)) == Err(Timeout) && sent < 1_000_000 {
                senders.iter_mut().for_each(|sender| sender.write(&numbered(sent..sent + 20)));
                sent += 20;
            }
            sent
        });
        let flows = |live: &Process| {
            let before = live.written();
            until("more messages", || live.written() > before + 5000);
        };
        flows(&live);
        let key = pinned.net.mirror("keygen bob --rotate").exits(0).text();
        pinned.publish(&format!("rotate-key bob {key}"));
        // Its last link has moved once each relay has been left and joined again.
        live.says("r3 was dropped").says("r3 is connected");
        flows(&live);
        pinned.publish("rotate-key alice");
        live.says("received revision 3 ");
        flows(&live);
        drop(going);
        load.join().unwrap()
    });
    for sender in senders {
        sender.exits(0).says("received revision 3 ");
    }
    live.prints(&numbered(sent - 1..sent));
    assert!(live.text() == numbered(0..sent), "the live inbox lost or repeated a message");

    // This reader has never heard of either new key.
    let away = "recv --as bob --inbox away --state elsewhere";
    let backlog = pinned.mirror(&format!("{away} --count {sent}")).exits(0);
    assert!(backlog.text() == numbered(0..sent), "the backlog lost or repeated a message");
    pinned.mirror("send --as alice --to bob/away last").exits(0);
    assert_eq!(pinned.mirror(&format!("{away} --count 1")).exits(0).text(), "last\n");
    assert!(!live.log().contains("error") && !backlog.log().contains("error"));
}

#[test]
fn an_old_key_opens_its_mail_and_admits_nobody_after_its_overlap() {
    let mut pinned = sealed();
    pinned.mirror("send --as alice --to bob/away before").exits(0);
    pinned.net.copy("keys/bob.key", "copy.key");
    let copy = pinned.receiver("bob", "--key copy.key --state copy");
    pinned.publish("rotate-key bob --overlap 1s");
    pinned.spread(2);
    copy.exits(5).says("bob's previous key").says("expired at");

    // Bob's own file still lists the old key, so he gets in with the new one and is told.
    let mail = pinned.mirror("recv --as bob --inbox away --count 1").exits(0);
    assert_eq!(mail.text(), "before\n");
    pinned.net.mirror(&format!("send --as bob --to alice after {NEXT}")).exits(0);
}
