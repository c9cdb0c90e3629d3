//! How a signed revision passes from one set to another.

use mirrornet_harness::{Net, until};
use rustix::process::Signal;

use super::two_sets;

#[test]
fn a_revision_given_to_one_relay_reaches_a_set_that_nobody_writes_to_even_if_that_was_down() {
    let mut net = two_sets("sealed");
    let pin = net.make_operator();
    net.mirror("topology sign").exits(0);
    net.copy("topology.toml", "next.toml");
    let file = |r| if r == 1 { "--topology next.toml" } else { "" };
    let pinned = |net: &Net, r| net.relay(r).args(file(r)).env("MIRROR_PIN", &pin);
    net.start_with(1..=3, pinned);
    let mut alice = net.mirror("recv --as alice --pin").arg(&pin).start();
    net.mirror("send --as carol --to alice ready").exits(0);
    alice.prints("ready");

    net.mirror("topology revoke carol --sign --topology next.toml").exits(0);
    let r1 = net.take(1);
    r1.signal(Signal::HUP);
    alice.says("received revision 2 ").says("set s2 may lack the new revision");
    net.start_with(4..=6, pinned);
    let others = [4, 5, 6].map(|relay| net.take(relay));
    until("a majority of s2 to have it", || {
        others.iter().filter(|r| r.log().contains("received revision 2 ")).count() >= 2
    });
    net.mirror("send --as carol --to bob revoked").exits(5);
    net.recv("--pin").arg(&pin).start().says("received revision 2 ");
}
