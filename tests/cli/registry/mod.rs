//! A signed topology as an operator uses it: spreading revisions, cards, revocation and keys.

mod cards;
mod invitations;
mod keys;
mod revisions;
mod revoked;

use mirrornet_harness::{Command, Net, Process};
use rustix::process::Signal;

/// The operator's copy of the topology, which only r1 reads. Every other node keeps the first
/// revision in its file.
const NEXT: &str = "--topology next.toml";

/// Three running relays and three agents, all of which pin one operator.
struct PinnedNet {
    relays: [Process; 3],
    net: Net,
    pin: String,
}

impl PinnedNet {
    fn up() -> Self {
        Self::of(Net::new(3))
    }

    fn of(net: Net) -> Self {
        let pin = net.make_operator();
        net.mirror("topology sign").exits(0);
        net.copy("topology.toml", "next.toml");
        let start = |r| net.relay(r).args(if r == 1 { NEXT } else { "" }).env("MIRROR_PIN", &pin);
        let mut relays = [1, 2, 3].map(|r| start(r).start());
        for relay in &mut relays {
            relay.says("is listening on");
        }
        Self { relays, net, pin }
    }

    fn mirror(&self, words: &str) -> Command {
        self.net.mirror(words).args("--pin").arg(&self.pin)
    }

    /// Signs a change to the operator's copy, and returns the revision.
    fn sign(&self, change: &str) -> u64 {
        let sign = if change.starts_with("sign") { "" } else { "--sign" };
        self.net.mirror(&format!("topology {change} {sign} {NEXT}")).exits(0);
        let verdict = self.net.mirror(&format!("topology check --json {NEXT}")).exits(0).json();
        verdict[0]["signature"]["revision"].as_u64().unwrap()
    }

    /// Signs a change, and has r1 alone reload it.
    fn publish(&mut self, change: &str) {
        let revision = self.sign(change);
        self.relays[0].signal(Signal::HUP);
        self.relays[0].says(&format!("revision {revision} is in force"));
    }

    /// Has an agent connect, and waits until that has taken `revision` to the other relays.
    fn spread(&mut self, revision: u64) {
        let _carrier = self.mirror("recv --as carol --inbox carrier").start();
        for relay in &mut self.relays[1..] {
            relay.says(&format!("received revision {revision} "));
        }
    }

    /// A receiver that is known to be connected.
    fn receiver(&self, agent: &str, more: &str) -> Process {
        let mut receiver = self.mirror(&format!("recv --as {agent} {more}")).start();
        self.mirror(&format!("send --as carol --to {agent} ready")).exits(0);
        receiver.prints("ready");
        receiver
    }
}
