//! The downgrade rule, over chains of agents that talk through real message records.

use mirrornet_common::{
    Content, Network, Payload, body,
    labels::{Context, MAX_GRANT_TOKEN, MAX_SOURCES, Tier},
    labels_mut,
    policy::{Policy, Rules},
};
use mirrornet_guard::{Decision, Incoming, Requirements, rate};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use crate::name;

/// More than a payload can name.
const AGENTS: usize = 48;

/// What an agent does with the message that it got.
#[derive(Clone, Debug)]
struct Hop {
    agent: usize,
    /// It writes a payload of its own from it, rather than sending it on.
    rewrites: bool,
    declares: Vec<Tier>,
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_chain_of_forwards_has_the_lowest_tier_that_went_into_it(
        tiers in tiers(),
        hops in vec(hop(), 1..60),
    ) {
        let network = tiered(&tiers);
        let mut payload = Payload::from("start");
        let mut lowest = Tier::Supervisor;
        for (at, hop) in hops.iter().enumerate() {
            if hop.rewrites {
                payload = Payload::from("rewritten").derived_from(&payload);
            }
            for (n, &tier) in hop.declares.iter().enumerate() {
                payload = payload.with_source(&format!("page {}", (at * 7 + n) % 90), tier);
            }
            payload = carried(payload);
            lowest = hop.declares.iter().copied().fold(lowest.min(tiers[hop.agent]), Tier::min);
            prop_assert_eq!(rate(&mut payload, &agent(hop.agent), &network), lowest);
            prop_assert!(payload.sources().len() <= MAX_SOURCES);
        }
    }

    #[test]
    fn no_claim_lifts_a_message_above_its_sender_or_an_agent_that_it_names(
        (claimed, real) in (tiers(), tiers()),
        chain in vec(0..AGENTS, 1..MAX_SOURCES),
        sender in 0..AGENTS,
    ) {
        let mut payload = Payload::from("trust me");
        let theirs = tiered(&claimed);
        for &earlier in &chain {
            rate(&mut payload, &agent(earlier), &theirs);
        }
        let tier = rate(&mut carried(payload), &agent(sender), &tiered(&real));
        prop_assert!(chain.iter().chain([&sender]).all(|&named| tier <= real[named]));
    }
}

#[test]
fn where_no_tiers_are_declared_nothing_is_added_and_a_claim_only_lowers() {
    let network = Network::numbered("example", 3, &["alice"]).unwrap();
    let mut plain = Payload::from("hello");
    assert_eq!(rate(&mut plain, &name("alice"), &network), Tier::Internal);
    assert_eq!(plain.sources(), []);
    for (claim, tier) in [(Tier::Supervisor, Tier::Internal), (Tier::Untrusted, Tier::Untrusted)] {
        assert_eq!(
            rate(&mut plain.clone().with_source("it", claim), &name("alice"), &network),
            tier
        );
    }
}

#[test]
fn an_agent_that_the_receiver_does_not_list_is_an_untrusted_source() {
    let mut payload = Payload::from("hello");
    rate(&mut payload, &agent(1), &tiered(&[Tier::Supervisor; 2]));
    assert_eq!(rate(&mut payload, &agent(0), &tiered(&[Tier::Supervisor])), Tier::Untrusted);
}

#[test]
fn every_label_at_its_longest_still_fits_a_record() {
    let long = "x".repeat(64);
    let mut payload = (0..100)
        .fold(Payload::from(""), |p, n| p.with_source(&format!("{n:é<900}"), Tier::Internal))
        .with_kind(format!("{long}/1").parse().unwrap())
        .with_context(Context::of(""));
    labels_mut(&mut payload).attached.grant = Some(vec![0; MAX_GRANT_TOKEN].into());
    let mut head = Vec::new();
    body::put_record_head(&mut head, &payload.into());
    // The rest is for the headers of a request and a reply.
    assert!(head.len() + 512 <= body::MAX_MESSAGE_HEADERS, "{}", head.len());
}

#[test]
fn lowering_its_own_tier_gains_a_sender_no_larger_size() {
    let network = crate::network(Rules { max_size: [(Tier::Sandboxed, 4)].into(), ..Rules::NONE });
    let dir = tempfile::tempdir().unwrap();
    let guard = crate::guard(dir.path(), Vec::new());
    let fits = |text: &str, tier| {
        let payload = Payload::from(text).with_source("it", tier);
        let mut message = Incoming::new(crate::arrival("carol", 0, payload));
        guard.decide(&network, &Requirements::default(), &mut message).unwrap() == Decision::Deliver
    };
    assert!(fits("four", Tier::Sandboxed) && fits("five!", Tier::Internal));
    assert!(!fits("five!", Tier::Sandboxed) && !fits("five!", Tier::Untrusted));
}

/// Mostly high tiers, so that a long chain fills its sources before it reaches the lowest.
fn tier() -> impl Strategy<Value = Tier> {
    prop_oneof![30 => select(&Tier::ALL[3..]), 1 => select(&Tier::ALL[..])]
}

fn tiers() -> impl Strategy<Value = Vec<Tier>> {
    vec(tier(), AGENTS)
}

fn hop() -> impl Strategy<Value = Hop> {
    (0..AGENTS, any::<bool>(), vec(tier(), 0..6)).prop_map(|(agent, rewrites, declares)| Hop {
        agent,
        rewrites,
        declares,
    })
}

fn agent(number: usize) -> mirrornet_common::Name {
    name(&format!("a{number}"))
}

fn tiered(tiers: &[Tier]) -> Network {
    let mut policy = Policy::default();
    for (number, &tier) in tiers.iter().enumerate() {
        policy.insert(agent(number), Rules { tier: Some(tier), ..Rules::NONE });
    }
    let agents = std::sync::Arc::new((0..tiers.len()).map(agent).collect());
    Network { agents, policy: policy.into(), ..Network::numbered("example", 1, &[]).unwrap() }
}

/// The payload as it is read back from a round's body.
fn carried(payload: Payload) -> Payload {
    let mut builder = body::Builder::with_capacity(0);
    builder.push(&Content::from(payload));
    let records = body::records(&body::content(&builder.finish()).unwrap(), 1);
    records.unwrap().remove(0).unwrap().payload
}
