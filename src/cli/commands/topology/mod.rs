//! `mirror topology`

pub(super) mod agents;
mod audit;
mod check;
pub(super) mod overlap;
mod relays;
mod rotate;
pub(super) mod save;
mod sets;

use std::path::PathBuf;

use mirrornet_agent::guard::schema_digest;
use mirrornet_topology::{Draft, graph};

use self::save::{OperatorOptions, SaveOptions};
use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::GlobalOptions,
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror topology check
  mirror topology graph > topology.svg
  mirror topology add-agent carol --sign
  mirror topology rotate --dry-run";

/// Check, draw, change or sign the topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(check::CheckArgs),
    Plan(check::PlanArgs),
    /// Draw the relays and their failure groups, as SVG
    #[command(after_help = "Example:\n  mirror topology graph > topology.svg")]
    Graph {
        /// Draw which agents can reach which, instead of the relays
        #[arg(long)]
        agents: bool,
        /// Draw only this route set
        #[arg(long, value_name = "NAME", conflicts_with = "agents")]
        set: Option<Name>,
    },
    /// Print the line that pins a JSON Schema in a contract
    #[command(after_help = "Example:\n  mirror topology digest schemas/summary.json")]
    Digest {
        /// The schema's file
        schema: PathBuf,
    },
    /// Sign the topology as its next revision, with an operator's key
    #[command(after_help = "Example:\n  mirror keygen operator && mirror topology sign")]
    #[command(mut_arg("operator_key", |key| key.alias("key")))]
    Sign(OperatorOptions),
    Show(check::ShowArgs),
    Rotate(rotate::Args),
    Audit(audit::Args),
    AddAgent(agents::AddArgs),
    #[command(visible_alias = "revoke")]
    RemoveAgent(agents::RemoveArgs),
    RotateKey(agents::RotateKeyArgs),
    Card(agents::CardArgs),
    AddRelay(relays::AddArgs),
    RemoveRelay(relays::RemoveArgs),
    #[command(flatten)]
    Sets(sets::Command),
}

pub(crate) fn run(args: Args, global: &GlobalOptions) -> Result {
    let draft = || Draft::open(&global.topology);
    match args.command {
        Command::Check(args) => check::check(&args, global),
        Command::Plan(args) => check::plan(&args, global),
        Command::Graph { agents, set } => {
            let topology = global.load_topology()?;
            match set {
                _ if agents => output::print(graph::agents(&topology)),
                Some(set) => output::print(graph::set(topology.set(Some(&set))?)),
                None => output::print(graph::relays(&topology)),
            }
        }
        Command::Digest { schema } => {
            let digest = schema_digest(&schema).map_err(Failure::usage)?;
            output::print(format_args!("digest = \"blake3:{digest}\""))
        }
        Command::Sign(operator) => SaveOptions::signed_by(operator).save(draft()?, global),
        Command::Show(args) => check::show(args, global),
        Command::Rotate(args) => rotate::run(&args, global),
        Command::Audit(args) => audit::run(&args, global),
        Command::AddAgent(args) => agents::add(args, draft()?, global),
        Command::RemoveAgent(args) => agents::remove(args, draft()?, global),
        Command::RotateKey(args) => agents::rotate_key(args, draft()?, global),
        Command::Card(args) => agents::set_card(args, draft()?, global),
        Command::AddRelay(args) => relays::add(args, draft()?, global),
        Command::RemoveRelay(args) => relays::remove(args, draft()?, global),
        Command::Sets(command) => sets::run(command, global),
    }
}
