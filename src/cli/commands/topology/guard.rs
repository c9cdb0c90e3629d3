//! What `mirror topology` says about the guard.

use std::{fmt, path::Path};

use mirrornet_agent::guard::{Contracts, schema_digest};
use mirrornet_topology::{Exposure, Topology};
use serde::Serialize;

use super::Verdict;
use crate::cli::{Failure, output};

/// The shared-failure check, and the paths that no quarantine covers.
#[derive(Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(flatten)]
    exposure: Exposure,
}

/// A schema that cannot be used is only warned of, since only its own agent's machine needs it.
pub fn check(topology: &Topology, verdict: Verdict) -> Checked {
    let contracts = Contracts::new(topology.dir());
    for agent in topology.agents() {
        if let Err(error) = contracts.load(topology.policy().rules(&agent.name)) {
            tracing::warn!("{} cannot receive here: {error}", agent.name);
        }
    }
    Checked { verdict, exposure: Exposure::of(topology) }
}

pub fn digest(schema: &Path) -> Result<(), Failure> {
    let digest = schema_digest(schema).map_err(Failure::usage)?;
    output::print(format_args!("digest = \"blake3:{digest}\""))
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.verdict.to_string().trim_end(), self.exposure)
    }
}
