//! A key that has been replaced or revoked stays out.

use std::fs;

use mirrornet_harness::{FakeClock, Net};

/// Alice has sent a message and been given a new key. `thief` has her old key and topology.
fn rotated() -> Net {
    let mut net = Net::new(1).started();
    net.send("--ttl 7d signed-before").exits(0);
    net.shell("mkdir -p thief/keys; cp topology.toml thief; cp keys/alice.key thief/keys").exits(0);
    net.mirror("topology rotate-key alice").exits(0);
    net.kill([1]);
    net
}

#[test]
fn an_old_key_connects_only_until_its_agent_has_used_the_new_one() {
    let net = rotated().started();
    net.send("--topology thief/topology.toml changing-over").exits(0);
    net.send("changed").exits(0);
    net.send("--topology thief/topology.toml stolen").exits(5).says("previous key");
    let mut mail: Vec<_> = net.receive(3).lines().map(str::to_owned).collect();
    mail.sort();
    assert_eq!(mail, ["changed", "changing-over", "signed-before"]);
}

#[test]
fn an_old_key_connects_for_an_hour_at_most_and_its_mail_still_verifies() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = rotated();
    net.start_with([1], |net, r| clock.shift(net.relay(r), "+2h"));
    let thief = net.send("--topology thief/topology.toml stolen");
    clock.shift(thief, "+2h").exits(5).says("previous key");
    assert_eq!(clock.shift(net.recv("--count 1"), "+2h").exits(0).text(), "signed-before\n");
}

#[test]
fn no_command_lists_a_revoked_key_again() {
    let net = Net::new(3);
    let topology = |words: &str| net.mirror(&format!("topology {words}"));
    let key = net.mirror("keygen mallory").exits(0).text();
    topology("add-agent mallory").exits(0);
    topology("add-relay r4 127.0.0.1:9").exits(0);
    topology("revoke mallory").exits(0);
    topology("remove-relay r4").exits(0);
    for again in [
        "add-agent mallory",
        &format!("add-agent eve {key}"),
        &format!("rotate-key alice {key}"),
        "add-relay r4 127.0.0.1:9",
    ] {
        topology(again).exits(2).says("was revoked");
    }
    fs::remove_file(net.path("keys/mallory.key")).unwrap();
    topology("add-agent mallory").exits(0);
    assert!(!net.read("topology.toml").contains(key.trim()));
}
