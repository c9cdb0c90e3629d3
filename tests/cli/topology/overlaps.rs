//! No change to the topology loses waiting mail by default, however long that has to live.

use mirrornet_harness::{FakeClock, Net};

/// Has mail wait for bob for the longest ttl, makes `changes`, and reads it 29 days later with
/// only `relays` running.
fn outlasts(mut net: Net, first: &[u16], changes: &[&str], relays: &[u16]) {
    let Some(clock) = FakeClock::find() else { return };
    net.start(first.iter().copied());
    net.send("--ttl 30d waiting").exits(0);
    net.kill(first.iter().copied());
    for change in changes {
        net.mirror(&format!("topology {change}")).exits(0);
    }
    net.start_with(relays.iter().copied(), |net, r| clock.shift(net.relay(r), "+29d"));
    let bob = clock.shift(net.recv("--count 1 --timeout 60s"), "+29d");
    assert_eq!(bob.exits(0).text(), "waiting\n");
}

#[test]
fn a_move_outlasts_all_mail() {
    let net = Net::new(1);
    let add = format!("add-relay r2 {}", net.address(2));
    outlasts(net, &[1], &[&add, "add-set us r2", "move-agent bob --to us"], &[1, 2]);
}

#[test]
fn a_rotation_outlasts_all_mail() {
    let net = Net::new(1);
    let add = format!("add-relay r2 {}", net.address(2));
    outlasts(net, &[1], &[&add, "rotate --retire r1"], &[1, 2]);
}

#[test]
fn removing_voting_relays_outlasts_all_mail() {
    let net = Net::new(5).with("[limits]\ngrace = '10ms'");
    outlasts(net, &[3, 4, 5], &["remove-relay r4 r5"], &[1, 2, 3, 4, 5]);
}

#[test]
fn voting_relays_are_removed_at_once_only_when_that_is_asked_for() {
    let net = Net::new(5);
    net.mirror("topology remove-relay r5").exits(2).says("must be odd");
    net.mirror("topology remove-relay r4 r5 --overlap 0s").exits(0).says("is lost");
    assert!(!net.read("topology.toml").contains("r5"));
}
