//! The guard by itself, with no network.

mod builtin;
mod checks;
#[cfg(feature = "contracts")]
mod contracts;
mod disguises;
mod features;
mod headers;
mod holding;
#[cfg(feature = "contracts")]
mod schemas;
mod streams;
mod tiers;

use std::{path::Path, sync::Arc};

use mirrornet_common::{
    Arrival, Content, Digest, Envelope, Flags, HeaderFields, LaneId, LaneKey, Name, Network,
    Payload, Timestamp,
    labels::Tier,
    policy::{Policy, QuarantineRules, Rules},
};
use mirrornet_guard::{Check, Decision, Finding, Guard, Incoming, Requirements};

const SENT: u64 = 1_800_000_000_000;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// A network of alice, who is sandboxed, carol, and bob, who has `rules`.
fn network(rules: Rules) -> Arc<Network> {
    let mut policy = Policy::default();
    policy.insert(name("alice"), Rules { tier: Some(Tier::Sandboxed), ..Rules::NONE });
    policy.insert(name("bob"), rules);
    let network = Network::numbered("example", 3, &["alice", "bob", "carol"]).unwrap();
    Arc::new(Network { policy: policy.into(), ..network })
}

/// Rules that name every built-in check, and leave the rest at its default.
fn checking() -> Rules {
    let checks = ["credentials", "unicode", "phrasing"].map(name).into();
    Rules { quarantine: Some(QuarantineRules { checks, ..Default::default() }), ..Rules::NONE }
}

/// Bob's guard, with its schemas and its state in `dir`.
fn guard(dir: &Path, checks: Vec<Check>) -> Arc<Guard> {
    Guard::new(name("bob"), dir, dir, checks)
}

/// A message to bob.
fn arrival(from: &str, number: u64, payload: impl Into<Payload>) -> Arrival {
    arrival_with(from, number, payload.into().into(), Flags::default())
}

fn arrival_with(from: &str, number: u64, content: Content, flags: Flags) -> Arrival {
    let fields = HeaderFields {
        flags,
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
    let envelope = Envelope {
        header: fields.encode(),
        digest: Digest([7; 32]),
        agreed: vec![name("r1"), name("r3")],
        dissented: vec![name("r2")],
        late: false,
    };
    Arrival::new(number, content, envelope.into())
}

async fn screen(guard: &Guard, network: &Arc<Network>, arrival: Arrival) -> Decision {
    findings(guard, network, arrival).await.0
}

/// Screens a message, and also gives what the checks found.
async fn findings(
    guard: &Guard,
    network: &Arc<Network>,
    arrival: Arrival,
) -> (Decision, Vec<Finding>) {
    let mut message = Incoming::new(arrival);
    let decision = guard.screen(network, &Requirements::default(), &mut message).await;
    (decision, message.findings().to_vec())
}

fn shown(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(Finding::to_string).collect()
}
