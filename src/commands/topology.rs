//! `mirror topology`

use std::fmt::Display;

use serde::Serialize;

use crate::support::{Exit, Failure, Global, output};

const EXAMPLES: &str = "\
Examples:
  mirror topology check
  mirror topology plan --relays 5
  mirror topology graph > topology.svg";

/// Check, plan or draw a topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether the relays that fall together can outvote the rest. Exits 4 if they can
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
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Draw the relays against their groups, as SVG
    #[command(after_help = "Example:\n  mirror topology graph > topology.svg")]
    Graph,
}

pub fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let topology = global.load_topology()?;
    match args.command {
        Command::Check { json } => {
            let report = topology.check();
            conclude(&report, report.safe, json)
        }
        Command::Plan { relays, json } => {
            let plan = topology.plan(relays)?;
            conclude(&plan, plan.report.safe, json)
        }
        Command::Graph => output::print(topology.graph()),
    }
}

fn conclude(verdict: &(impl Display + Serialize), safe: bool, json: bool) -> Result<(), Failure> {
    if json { output::print_json(verdict) } else { output::print(verdict) }?;
    safe.then_some(()).ok_or(Failure::silent(Exit::Unsafe))
}
