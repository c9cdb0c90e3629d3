//! `mirror keygen`

use std::path::PathBuf;

use mirrornet_topology::keyfile;

use crate::Name;
use crate::cli::{failure::Result, options::GlobalOptions, output};

const EXAMPLES: &str = "\
Examples:
  mirror keygen carol
  mirror keygen alice --rotate";

/// Make a secret key for an agent, a relay or an operator, and print its public key
///
/// It needs no topology, and overwrites no file unless you pass --rotate.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The name of the agent or relay, or "operator" for a key that signs topologies
    name: Name,
    /// Write the secret key to this file [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Replace an agent's key file, and keep the old key beside it
    #[arg(long)]
    rotate: bool,
}

pub(crate) fn run(Args { name, key: path, rotate }: Args, global: &GlobalOptions) -> Result {
    let beside_topology = || global.dir().join("keys").join(format!("{name}.key"));
    let path = path.unwrap_or_else(beside_topology);
    let key = keyfile::generate();
    let public = key.public();
    if rotate {
        let old_path = keyfile::renew(&path, &key)?;
        tracing::info!(
            "Wrote the new key to {path:?}. The old one is in {old_path:?}, and {name} uses it \
             until the topology lists the new one:\n\n  mirror topology rotate-key {name} {public}\n"
        );
        return output::print(public);
    }
    keyfile::create(&path, &key)?;
    output::print(public)?;
    if name == "operator" {
        tracing::info!("Wrote the secret key to {path:?}. `mirror topology sign` signs with it.");
        return Ok(());
    }
    tracing::info!(
        "Wrote the secret key to {path:?}. Add this to the topology, as `mirror topology \
         add-agent` does:\n\n[[agent]]\nname = \"{name}\"\nkey = \"{public}\"\n\n\
         For a relay, write [[relay]] instead, and add its address = \"HOST:PORT\"."
    );
    Ok(())
}
