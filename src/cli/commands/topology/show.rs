//! `mirror topology show`

use std::path::PathBuf;

use mirrornet_registry::TrustRecord;

use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::GlobalOptions,
    output,
};

/// Print the latest revision that an agent or relay has accepted, and the operators that it pins
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology show --as bob > latest.toml")]
pub(crate) struct Args {
    /// The agent or relay
    #[arg(long = "as", value_name = "NAME")]
    name: Name,
    /// Its state directory [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub(crate) fn run(Args { name, state }: Args, global: &GlobalOptions) -> Result {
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
