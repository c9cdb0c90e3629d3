//! `mirror topology check`, `plan` and `show`

use std::{
    fmt::{self, Display},
    path::PathBuf,
};

use mirrornet_agent::guard::Contracts;
use mirrornet_registry::{Options, TrustRecord, check_signature, expiry_warning};
use mirrornet_topology::{CheckReport, Exposure, Plan, SignatureStatus, Topology};
use mirrornet_transport::now;
use serde::Serialize;

use crate::Name;
use crate::cli::{
    failure::{Exit, Failure, Result},
    options::GlobalOptions,
    output,
};

/// Check that the relays of one failure group cannot outvote the rest
///
/// It exits 4 if they can. Where agents have tiers, it also lists the paths from a lower tier to a
/// higher one that pass no quarantine, which do not change the exit code.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology check --topology planned.toml")]
pub(crate) struct CheckArgs {
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

/// Choose the voting relays that are hardest for an attacker to take over
///
/// The best choice takes the most failure groups to outvote. It exits 4 if even that is unsafe.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology plan --relays 5")]
pub(crate) struct PlanArgs {
    /// How many relays to choose, from the standbys too [default: as many as vote now]
    #[arg(long, value_name = "K")]
    relays: Option<usize>,
    /// If there are several route sets, choose for this one, from its relays and the spares
    #[arg(long, value_name = "NAME")]
    set: Option<Name>,
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

/// With pins, a topology that none of them has signed is an error.
pub(crate) fn check(args: &CheckArgs, global: &GlobalOptions) -> Result {
    let topology = global.load_topology()?;
    if !global.pins().is_empty() {
        check_signature(&topology, &global.pins(), now().wall)?;
    }
    warn_of_unusable_schemas(&topology);
    let mut report = topology.check();
    report.warnings.extend(signature_and_expiry_warnings(&topology));
    let signature = topology.signed_revision().map(|signed| SignatureJson {
        revision: signed.manifest.revision,
        expires: signed.manifest.expires.to_string(),
        operator: signed.manifest.operator.to_string(),
    });
    let result = CheckResult { report, signature, exposure: Exposure::of(&topology) };
    print(&result, args.json)?;
    Exit::Unsafe.unless(result.report.safe)
}

pub(crate) fn plan(args: &PlanArgs, global: &GlobalOptions) -> Result {
    let plan = Plan::new(&global.load_topology()?, args.set.as_ref(), args.relays)?;
    print(&plan, args.json)?;
    Exit::Unsafe.unless(plan.report.safe)
}

/// The shared-failure check, the signature if it is intact, and the paths with no quarantine.
#[derive(Serialize)]
struct CheckResult {
    #[serde(flatten)]
    report: CheckReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<SignatureJson>,
    #[serde(flatten)]
    exposure: Exposure,
}

#[derive(Serialize)]
struct SignatureJson {
    revision: u64,
    expires: String,
    operator: String,
}

impl Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.report.to_string();
        if let Some(SignatureJson { revision, expires, operator }) = &self.signature {
            text += &format!("\nrevision {revision}, valid until {expires}, signed by {operator}");
        }
        write!(f, "{}\n\n{}", text.trim_end(), self.exposure)
    }
}

fn print(result: &(impl Display + Serialize), json: bool) -> Result {
    if json { output::print_json(result) } else { output::print(result) }
}

/// These are only warnings, since a schema is needed only on its own agent's machine.
fn warn_of_unusable_schemas(topology: &Topology) {
    let contracts = Contracts::new(topology.dir());
    for agent in topology.agents() {
        if let Err(error) = contracts.load(topology.policy().rules(&agent.name)) {
            tracing::warn!("{} cannot receive here: {error}", agent.name);
        }
    }
}

fn signature_and_expiry_warnings(topology: &Topology) -> Vec<String> {
    let mut warnings = Vec::new();
    if let SignatureStatus::Broken(_) = topology.signature() {
        let warning = "the topology has changed since it was signed, so nodes refuse it: run \
                       `mirror topology sign`";
        warnings.push(warning.into());
    }
    let now = now().wall;
    warnings.extend(topology.expires().and_then(|at| expiry_warning("the topology", at, now)));
    warnings.extend(topology.agents().iter().filter_map(|agent| {
        let expires = agent.card.as_ref()?.expires?.into();
        expiry_warning(&format!("{}'s card", agent.name), expires, now)
    }));
    warnings
}

/// Print the latest revision that an agent or relay has accepted, and the operators that it pins
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology show --as bob > latest.toml")]
pub(crate) struct ShowArgs {
    /// The agent or relay [default: the agent in MIRROR_CREDENTIALS]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<Name>,
    /// Its state directory [default: MIRROR_STATE, or state/NAME beside the topology]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub(crate) fn show(ShowArgs { name, state }: ShowArgs, global: &GlobalOptions) -> Result {
    let Options { name, state, .. } = global.locate(name.as_ref(), state.as_ref())?;
    // The file is not read, since a bad one is a reason to be here.
    let state = state.unwrap_or_else(|| global.dir().join("state").join(name.as_str()));
    let record = TrustRecord::read(&state)?.ok_or_else(|| {
        Failure::usage(format!(
            "{name} has pinned no operator in {state:?}, so it uses the topology file as it is"
        ))
    })?;
    let pins: String = record.pins.iter().map(|pin| format!("# {name} pins {pin}\n")).collect();
    let text = record.topology.signed_text().unwrap_or_default();
    output::print(format_args!("{pins}{}", text.trim_end()))
}
