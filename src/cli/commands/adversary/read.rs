//! `mirror adversary read`

use std::path::PathBuf;

use mirrornet_adversary::Thief;
use mirrornet_common::Keyring;
use mirrornet_topology::keyfile;

use crate::cli::{
    failure::{Failure, Result},
    options::GlobalOptions,
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror adversary read --key keys/bob.key recording state";

/// Try to read sealed mail as someone would who had stolen these keys and files
///
/// It changes no file. It prints a line of JSON with the messages that it could read, and counts the
/// rounds, bodies and rounds' keys that it found.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Recordings, and directories of state
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// A secret key's file; repeat it for more
    #[arg(long = "key", value_name = "FILE", required = true)]
    keys: Vec<PathBuf>,
}

pub(super) fn run(args: &Args, global: &GlobalOptions) -> Result {
    let deployment = global.load_topology()?.deploy(global.allow_unsafe_topology)?;
    let mut keys = Vec::new();
    for path in &args.keys {
        keys.extend(keyfile::read_all(path)?);
    }
    let current = keys.pop().ok_or_else(|| Failure::usage("no key was given"))?;
    let scratch = tempfile::tempdir()
        .map_err(|error| Failure::other(format!("cannot make a temporary directory: {error}")))?;
    let mut thief = Thief::new(deployment.network().clone());
    for path in &args.paths {
        let searched = thief.search(path, scratch.path());
        searched.map_err(|error| Failure::usage(format!("cannot search {path:?}: {error}")))?;
    }
    let found = thief.read(&Keyring { current, earlier: keys });
    let messages: Vec<_> =
        found.messages.iter().map(|it| String::from_utf8_lossy(it.bytes())).collect();
    output::print_json(&serde_json::json!({
        "rounds": found.rounds,
        "bodies": found.bodies,
        "keys": found.keys,
        "most_shares": found.most_shares,
        "messages": messages,
    }))
}
