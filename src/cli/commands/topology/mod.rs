//! `mirror topology`

mod audit;
mod edit;
mod evidence;
mod guard;
mod members;
mod rotate;
mod sets;
mod standing;

use std::{fmt::Display, path::PathBuf};

use mirrornet_common::Name;
use mirrornet_topology::{Draft, Plan, graph};
use serde::Serialize;

use self::{
    edit::{Operator, Signing},
    standing::Verdict,
};
use crate::cli::{Exit, Failure, Global, output};

const EXAMPLES: &str = "\
Examples:
  mirror topology check
  mirror topology plan --relays 5
  mirror topology graph > topology.svg
  mirror topology sign
  mirror topology rotate --dry-run
  mirror topology add-agent carol --sign";

/// Check, plan, draw, change or sign a topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether the relays that fall together can outvote the rest. Exits 4 if they can
    ///
    /// Where agents have tiers, it also lists the paths from a lower to a higher one that pass no
    /// quarantine. They do not change the exit code.
    #[command(after_help = "Example:\n  mirror topology check --topology planned.toml")]
    Check {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Pick the voting relays that take the most groups to break. Exits 4 if the pick is unsafe
    #[command(after_help = "Example:\n  mirror topology plan --relays 5")]
    Plan {
        /// How many to pick, standbys included [default: as many as vote in the file]
        #[arg(long, value_name = "K")]
        relays: Option<usize>,
        /// The set to pick for, from its own relays and the spares [default: the only one]
        #[arg(long, value_name = "NAME")]
        set: Option<Name>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Draw the relays against their groups, as SVG
    #[command(after_help = "Example:\n  mirror topology graph > topology.svg")]
    Graph {
        /// Draw which agents can reach which instead
        #[arg(long)]
        agents: bool,
        /// Draw one set [default: each]
        #[arg(long, value_name = "NAME", conflicts_with = "agents")]
        set: Option<Name>,
    },
    /// Print the line that pins a JSON Schema in a contract
    #[command(after_help = "Example:\n  mirror topology digest schemas/summary.json")]
    Digest {
        #[arg(value_name = "SCHEMA")]
        schema: PathBuf,
    },
    /// Raise the revision, set the expiry, and sign with an operator's key
    #[command(after_help = "Example:\n  mirror keygen operator && mirror topology sign")]
    #[command(mut_arg("operator_key", |key| key.alias("key")))]
    Sign(Operator),
    Show(standing::Show),
    Rotate(rotate::Args),
    Audit(audit::Args),
    #[command(flatten)]
    Members(members::Command),
    #[command(flatten)]
    Sets(sets::Command),
}

pub fn run(args: Args, global: &Global) -> Result<(), Failure> {
    match args.command {
        Command::Check { json } => {
            let topology = global.load_topology()?;
            let checked = guard::check(&topology, Verdict::on(&topology, global)?);
            conclude(&checked, checked.verdict.report.safe, json)
        }
        Command::Plan { relays, set, json } => {
            let plan = Plan::new(&global.load_topology()?, set.as_ref(), relays)?;
            conclude(&plan, plan.report.safe, json)
        }
        Command::Digest { schema } => guard::digest(&schema),
        Command::Graph { agents: true, .. } => {
            output::print(graph::agents(&global.load_topology()?))
        }
        Command::Graph { set: Some(set), .. } => {
            output::print(graph::set(global.load_topology()?.set(Some(&set))?))
        }
        Command::Graph { set: None, .. } => output::print(graph::relays(&global.load_topology()?)),
        Command::Sign(operator) => {
            Signing::always(operator).finish(Draft::open(&global.topology)?, global).map(drop)
        }
        Command::Show(args) => standing::show(args, global),
        Command::Audit(args) => audit::run(&args, global),
        Command::Rotate(args) => rotate::run(&args, global),
        Command::Members(command) => members::run(command, global),
        Command::Sets(command) => sets::run(command, global),
    }
}

fn conclude(verdict: &(impl Display + Serialize), safe: bool, json: bool) -> Result<(), Failure> {
    if json { output::print_json(verdict) } else { output::print(verdict) }?;
    safe.then_some(()).ok_or(Failure::silent(Exit::Unsafe))
}
