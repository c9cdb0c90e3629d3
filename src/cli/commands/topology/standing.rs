//! What `mirror topology check` and `show` say of a topology's signature and deadlines.

use std::fmt;

use mirrornet_registry::{Memory, expiry_warning, vouched};
use mirrornet_topology::{CheckReport, SignatureStatus, Topology};
use mirrornet_transport::now;
use serde::Serialize;

use crate::cli::{Failure, Global, output};

/// The shared-failure check, with the signature if it is intact.
#[derive(Serialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub report: CheckReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Signed>,
}

#[derive(Serialize)]
struct Signed {
    revision: u64,
    expires: String,
    operator: String,
}

impl Verdict {
    /// With pins, a topology that none of them vouches for is an error.
    pub fn on(topology: &Topology, global: &Global) -> Result<Self, Failure> {
        let mut report = topology.check();
        let now = now().wall;
        if !global.pins().is_empty() {
            vouched(topology, &global.pins(), now)?;
        }
        if let SignatureStatus::Broken(_) = topology.signature() {
            let warning = "the topology has changed since it was signed, so nodes refuse it: run \
                           `mirror topology sign`";
            report.warnings.push(warning.into());
        }
        let cards = topology.agents().iter().filter_map(|agent| {
            Some((format!("{}'s card", agent.name), agent.card.as_ref()?.expires?.into()))
        });
        let deadlines = topology.expires().map(|at| ("the topology".into(), at)).into_iter();
        let warnings =
            deadlines.chain(cards).filter_map(|(what, at)| expiry_warning(&what, at, now));
        report.warnings.extend(warnings);
        let signature = topology.signed_revision().map(|signed| Signed {
            revision: signed.manifest.revision,
            expires: signed.manifest.expires.to_string(),
            operator: signed.manifest.operator.to_string(),
        });
        Ok(Self { report, signature })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.fmt(f)?;
        self.signature.iter().try_for_each(|Signed { revision, expires, operator }| {
            write!(f, "\nrevision {revision}, valid until {expires}, signed by {operator}")
        })
    }
}

/// Print the latest revision that a node has accepted, and the keys that it pins
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology show --as bob > latest.toml")]
pub struct Show {
    /// The agent or relay
    #[arg(long = "as", value_name = "NAME")]
    name: mirrornet::Name,
    /// Its state directory [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR")]
    state: Option<std::path::PathBuf>,
}

pub fn show(Show { name, state }: Show, global: &Global) -> Result<(), Failure> {
    // The file is not read, since a bad one is a reason to be here.
    let state = state.unwrap_or_else(|| global.dir().join("state").join(name.as_str()));
    let memory = Memory::read(&state)?.ok_or_else(|| {
        Failure::usage(format!("{name} has pinned no key in {state:?}, so it runs on its file"))
    })?;
    let pins: String = memory.pins.iter().map(|pin| format!("# {name} pins {pin}\n")).collect();
    let text = memory.topology.signed_text().unwrap_or_default();
    output::print(format_args!("{pins}{}", text.trim_end()))
}
