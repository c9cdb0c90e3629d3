//! The `mirror` command.

mod commands;
mod connectivity;
mod failure;
mod input;
mod local_relays;
mod log;
mod open_files;
mod options;
mod output;
mod process_group;
mod reload;
mod signals;
mod stdio;
mod words;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;

pub use self::stdio::note_closed_streams;
use self::{
    commands::{
        adversary, dead, demo, grant, init, keygen, manuals, nats, quarantine, recv, relay,
        request, send, serve, status, topology, tunnel, up,
    },
    failure::{Exit, Failure},
    options::{Global, Identity, duration, metrics::Metrics, rules},
    signals::scratch,
};

const AFTER_HELP: &str = "\
Examples:
  mirror demo                                watch five relays outvote two liars
  mirror init && mirror up                   run a network on this machine
  mirror send --as alice --to bob 'hello'
  mirror recv --as bob

Exit codes:
  0 done   1 other failure   2 bad usage, input or configuration
  3 no quorum, or timed out   4 unsafe topology   5 refused by policy or quota";

/// Messages between agents, accepted only when a majority of independent relays agree
#[derive(Parser)]
#[command(name = "mirror", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Keygen(keygen::Args),
    Up(up::Args),
    Relay(relay::Args),
    Nats(nats::Args),
    Adversary(adversary::Args),
    Send(send::Args),
    Recv(recv::Args),
    Request(request::Args),
    Serve(serve::Args),
    Dead(dead::Args),
    Tunnel(tunnel::Args),
    Status(status::Args),
    Quarantine(quarantine::Args),
    Grant(grant::Args),
    Topology(topology::Args),
    Completions(manuals::Completions),
    ManPages(manuals::Pages),
}

/// Runs the command line `args`, the program's name first, and returns the exit code.
///
/// The binary and the Python package's console script both start here. It takes over the logging
/// and the signals of the process, so a process calls it once and then ends.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    stdio::note_closed_streams();
    let code = parse_and_run(Vec::from_iter(args));
    log::flush();
    code
}

fn parse_and_run(args: Vec<OsString>) -> u8 {
    let mut grammar = rules::with_rules(Cli::command());
    let parsed = rules::parse(&mut grammar, &args).and_then(|matches| {
        Ok((Cli::from_arg_matches(&matches)?, log::usage::node(&grammar, &matches)))
    });
    let (Cli { command, global }, node) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return log::usage::report(&error, &args),
    };
    log::start(&global, node, command.link_logging());
    let result = command.run(&global);
    log::children::finish();
    result.map_or_else(Failure::report, |()| 0)
}

impl Command {
    fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Demo(args) => signals::run(|stop| demo::run(args, stop)),
            Self::Init(args) => init::run(args),
            Self::Keygen(args) => keygen::run(args, global),
            Self::Up(args) => signals::run(|stop| up::run(args, global, stop)),
            Self::Relay(args) => signals::run(|stop| relay::run(args, global, stop)),
            Self::Nats(args) => signals::run(|stop| nats::run(args, global, stop)),
            Self::Adversary(args) => signals::run(|stop| adversary::run(args, global, stop)),
            Self::Send(args) => signals::run(|stop| send::run(args, global, stop)),
            Self::Recv(args) => signals::run(|stop| recv::run(args, global, stop)),
            Self::Request(args) => signals::run(|stop| request::run(args, global, stop)),
            Self::Serve(args) => signals::run(|stop| serve::run(args, global, stop)),
            Self::Dead(args) => signals::run(|stop| dead::run(args, global, stop)),
            Self::Tunnel(args) => signals::run(|stop| tunnel::run(args, global, stop)),
            Self::Status(args) => signals::run(|stop| status::run(args, global, stop)),
            Self::Quarantine(args) => quarantine::run(args, global),
            Self::Grant(args) => signals::run(|_| grant::run(args, global)),
            Self::Topology(args) => topology::run(args, global),
            Self::Completions(args) => manuals::completions(args, Cli::command()),
            Self::ManPages(args) => manuals::pages(args, Cli::command()),
        }
    }

    /// How much the libraries log by default. A command that ends by itself reports what each
    /// relay did in its own words, and their running commentary would repeat it.
    fn link_logging(&self) -> Level {
        match self {
            Self::Demo(_) | Self::Grant(_) | Self::Request(_) | Self::Send(_) => Level::ERROR,
            _ => Level::INFO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_in_its_help() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("  mirror "), "{} has no example", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
        Cli::command().debug_assert();
    }

    #[test]
    fn topology_flags_go_before_or_after_the_subcommand() {
        for line in [
            "mirror --topology t.toml --allow-unsafe-topology topology check",
            "mirror topology check --topology t.toml --allow-unsafe-topology",
        ] {
            let global = Cli::parse_from(line.split(' ')).global;
            assert_eq!(global.topology.to_str(), Some("t.toml"));
            assert!(global.allow_unsafe_topology);
        }
    }
}
