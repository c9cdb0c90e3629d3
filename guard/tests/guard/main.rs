//! The guard by itself, with no network.

mod builtin;
mod checks;
mod contracts;
mod disguises;
mod holding;
mod schemas;
mod tiers;

use std::{path::Path, sync::Arc};

use mirrornet_common::{
    Content, Digest, Flags, HeaderFields, LaneId, LaneKey, Name, Network, Payload, Timestamp,
    guard::{Arrival, Policy, Rules, Tier},
};
use mirrornet_guard::{Check, Guard, Outcome};

const SENT: u64 = 1_800_000_000_000;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// A network of alice, bob and carol, in which bob has `rules`.
fn network(rules: Rules) -> Arc<Network> {
    let mut policy = Policy::default();
    policy.insert(name("bob"), rules);
    let network = Network::numbered("example", 3, &["alice", "bob", "carol"]).unwrap();
    Arc::new(Network { policy: policy.into(), ..network })
}

/// Bob's guard, with its schemas and its state in `dir`.
fn guard(dir: &Path, checks: Vec<Check>) -> Arc<Guard> {
    Guard::new(name("bob"), dir, dir, checks)
}

/// A message to bob.
fn arrival(from: &str, number: u64, payload: impl Into<Payload>) -> Arrival {
    let fields = HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: mirrornet_common::NetworkId::of("example"),
        lane: LaneKey { id: LaneId(0x1011_1213_1415_1617_1819_1a1b_1c1d_1e1f), sender: name(from) },
        to: "bob/jobs".parse().unwrap(),
        first: number,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: Timestamp(SENT),
        expires_at: Timestamp(SENT + 86_400_000),
        after: None,
        extensions: Vec::new(),
    };
    Arrival {
        header: fields.encode(),
        number,
        digest: Digest([7; 32]),
        agreed: vec![name("r1"), name("r3")],
        dissented: vec![name("r2")],
        late: false,
        content: Content::from(payload.into()),
    }
}

async fn screen(guard: &Arc<Guard>, network: &Arc<Network>, arrival: Arrival) -> Outcome {
    guard.screen(network, (arrival, Tier::Sandboxed), false).await
}
