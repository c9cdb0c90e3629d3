//! `mirror keygen`

use std::path::PathBuf;

use mirrornet::Name;
use mirrornet_topology::keyfile;

use crate::support::{Failure, Global, output};

const EXAMPLES: &str = "\
Examples:
  mirror keygen carol
  mirror keygen r6 --key /etc/mirror/r6.key";

/// Make a key for an agent or a relay, and print its public half
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Whose key it is
    name: Name,
    /// Where to write the secret key [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

pub fn run(Args { name, key: path }: Args, global: &Global) -> Result<(), Failure> {
    let beside_topology = || global.topology.with_file_name("keys").join(format!("{name}.key"));
    let (path, key) = (path.unwrap_or_else(beside_topology), keyfile::generate());
    keyfile::create(&path, &key)?;
    let public = key.public();
    output::print(public)?;
    tracing::info!(
        "Wrote the secret key to {path:?}. Add this to every copy of the topology, and restart \
         the relays:\n\n[[agent]]\nname = \"{name}\"\nkey = \"{public}\"\n\n\
         For a relay, write [[relay]] instead, and add its address = \"HOST:PORT\"."
    );
    Ok(())
}
