//! A message's labels and flags in JSON.

use mirrornet::{Context, Finding, Kind, Payload, Tier};
use serde::Serialize;

use crate::cli::output::Shown;

/// What a message does not have is left out, so on a network with no guard it adds no key.
#[derive(Serialize)]
pub struct Marks<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Shown<&'a Kind>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Shown<Context>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<Source<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    flags: Vec<Flag<'a>>,
}

#[derive(Serialize)]
struct Source<'a> {
    name: &'a str,
    tier: &'static str,
    agent: bool,
}

#[derive(Serialize)]
struct Flag<'a> {
    check: &'a str,
    reason: &'a str,
}

impl<'a> Marks<'a> {
    pub fn new(tier: Option<Tier>, payload: Option<&'a Payload>, flags: &'a [Finding]) -> Self {
        let sources = payload.iter().flat_map(|payload| payload.sources()).map(|source| Source {
            name: source.name(),
            tier: source.tier().as_str(),
            agent: source.is_agent(),
        });
        Self {
            tier: tier.map(Tier::as_str),
            kind: payload.and_then(Payload::kind).map(Shown),
            context: payload.and_then(Payload::context).map(Shown),
            sources: sources.collect(),
            flags: flags
                .iter()
                .map(|flag| Flag { check: &flag.check, reason: &flag.reason })
                .collect(),
        }
    }
}
