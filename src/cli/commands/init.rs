//! `mirror init`

use std::{
    collections::BTreeSet,
    net::Ipv6Addr,
    path::{Path, PathBuf},
};

use mirrornet_common::{MAX_RELAYS, Printable, Protection, Quorum};
use mirrornet_topology::{DEVELOPMENT_WARNING, scaffold, wording};

use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror init
  mirror init --host 192.168.1.20
  mirror init lab --relays 3 --agents planner,coder,reviewer --base-port 5000";

const LOOPBACK: &str = "127.0.0.1";
const ONE_HOST_TOLERANCE: &str = "
# The relays share one machine. Remove this table once you have moved them apart.
[tolerate]
groups = 0";
const ONE_HOST_WARNING: &str = "This is a development network: its relays share one machine, and \
                                whoever breaks into that has them all.";

/// Write a topology and keys for a network on this machine
///
/// The relays are named r1, r2 and so on, and listen on loopback unless you pass --host. No file is overwritten.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The directory for topology.toml and keys/
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// How many relays to make. The number must be odd, and fewer than half of them may lie or fail
    #[arg(long, value_name = "K", default_value_t = 5)]
    relays: usize,
    /// How many route sets to make, each with K relays. The agents are spread across them
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=64))]
    sets: u16,
    /// The agents' names
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "alice,bob")]
    agents: Vec<Name>,
    /// The port of r1. The other relays take the ports that follow
    #[arg(long, value_name = "PORT", default_value_t = 4433)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    base_port: u16,
    /// This machine's name or address as other machines reach it. The relays still share it, so
    /// the topology then tolerates no compromised failure group
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// How messages are protected, besides the relays' vote
    #[arg(long, value_name = "MODE", value_enum, default_value_t = ProtectionArg::Sealed)]
    protection: ProtectionArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProtectionArg {
    /// Relays can read a message, and a majority of them can forge one
    Quorum,
    /// Senders sign, so relays can read a message but not forge one
    Signed,
    /// Senders sign and encrypt, so relays can do neither
    Sealed,
}

pub(crate) fn run(args: Args) -> Result {
    let Args { dir, relays: k, sets, agents, base_port, host, protection } = args;
    let protection = match protection {
        ProtectionArg::Quorum => Protection::Quorum,
        ProtectionArg::Signed => Protection::Signed,
        ProtectionArg::Sealed => Protection::Sealed,
    };
    if k > MAX_RELAYS || Quorum::of(k).is_none() {
        return Err(Failure::usage(format!(
            "--relays must be an odd number from 1 to {MAX_RELAYS}, so that a vote cannot tie"
        )));
    }
    let k = k * usize::from(sets);
    let last_port = base_port.checked_add(k as u16 - 1).ok_or_else(|| {
        Failure::usage(format!(
            "there are not {k} ports from {base_port} up; choose a lower --base-port"
        ))
    })?;
    let network = format!("mirror-{:08x}", rand::random::<u32>());
    let relays = on_host(host.as_deref().unwrap_or(LOOPBACK), base_port..=last_port);
    let mut names = BTreeSet::new();
    let mut everyone = relays.iter().map(|(name, _)| name).chain(&agents);
    if let Some(name) = everyone.find(|name| !names.insert(name.as_str().to_lowercase())) {
        return Err(Failure::usage(format!(
            "--agents cannot include {name}, since a relay or another agent has that name"
        )));
    }
    let (tolerate, warning) = match host {
        Some(_) => (ONE_HOST_TOLERANCE, ONE_HOST_WARNING),
        None => ("", DEVELOPMENT_WARNING),
    };
    let extra = format!("protection = \"{protection}\"\n{tolerate}");
    scaffold(&dir, &network, &relays, sets.into(), &agents, &extra)?;

    let from = &agents[0];
    let to = agents.get(1).unwrap_or(&agents[0]);
    let enter = if dir == Path::new(".") {
        String::new()
    } else {
        format!("  cd {}\n", shell_quoted(&dir))
    };
    let file = dir.join("topology.toml");
    output::print(format_args!(
        "Wrote {}, with keys for {} and for {}.\n{warning}\n\n\
         Start the relays:\n{enter}  mirror up\n\n\
         Then, in another terminal:\n{enter}  \
         mirror send --as {from} --to {to} 'hello'\n  mirror recv --as {to} --count 1",
        shell_quoted(file.strip_prefix(".").unwrap_or(&file)),
        wording::count(k, "relay"),
        wording::list(&agents),
    ))
}

/// Relays `r1`, `r2`, ... with an address on each of `ports`.
pub(crate) fn on_loopback(ports: impl IntoIterator<Item = u16>) -> Vec<(Name, String)> {
    on_host(LOOPBACK, ports)
}

fn on_host(host: &str, ports: impl IntoIterator<Item = u16>) -> Vec<(Name, String)> {
    let host = host.parse::<Ipv6Addr>().map_or_else(|_| host.to_owned(), |ip| format!("[{ip}]"));
    let name = |n: usize| format!("r{n}").parse().expect("a letter and digits make a name");
    (1..).zip(ports).map(|(n, port)| (name(n), format!("{host}:{port}"))).collect()
}

/// A path as one word for a shell.
fn shell_quoted(path: &Path) -> String {
    let text = Printable(&path.to_string_lossy()).to_string();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
