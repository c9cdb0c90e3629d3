//! The subcommands.
//!
//! To add one, write a module here with its `Args` and its `run`, and give it a line in [`Command`]
//! and in [`Command::run`]. The doc comments on its `Args` are its `--help`, from which the man
//! pages, the completions and docs/reference/commands.md are made.

mod adversary;
mod console;
mod dead;
mod demo;
mod grant;
mod init;
mod inspect;
mod invite;
mod keygen;
mod manuals;
mod mcp;
mod nats;
mod quarantine;
mod recv;
mod relay;
mod request;
mod send;
mod serve;
mod status;
mod topology;
mod tunnel;
mod up;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::cli::{failure::Result, log::LogOptions, options::GlobalOptions, signals};

const AFTER_HELP: &str = "\
Examples:
  mirror demo                                # watch five relays outvote two liars
  mirror init && mirror up                   # run a network on this machine
  mirror send --as alice --to bob 'hello'
  mirror recv --as bob

Exit codes:
  0  Done.
  1  Something failed that has no code of its own.
  2  The arguments, the input or the configuration are wrong.
  3  No majority of the relays answered, or the time ran out.
  4  The topology is unsafe.
  5  A policy or a quota refused it.";

/// Send messages between agents, accepted only when a majority of independent relays agree
#[derive(Parser)]
#[command(name = "mirror", version, after_help = AFTER_HELP, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalOptions,
    #[command(flatten)]
    pub logging: LogOptions,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Invite(invite::Args),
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
    Mcp(mcp::Args),
    Status(status::Args),
    Queues(inspect::queues::Args),
    Who(inspect::who::Args),
    Trace(inspect::trace::Args),
    Purge(inspect::purge::Args),
    Console(console::Args),
    Quarantine(quarantine::Args),
    Grant(grant::Args),
    Topology(topology::Args),
    Completions(manuals::CompletionsArgs),
    ManPages(manuals::ManPagesArgs),
}

impl Command {
    /// An async subcommand goes through [`signals::run`], which tells it when to stop.
    pub(crate) fn run(self, global: &GlobalOptions) -> Result {
        match self {
            Self::Demo(args) => signals::run(|stop| demo::run(args, stop)),
            Self::Init(args) => init::run(args),
            Self::Invite(args) => signals::run(|stop| invite::run(args, global, stop)),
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
            Self::Mcp(args) => signals::run(|stop| mcp::run(args, global, stop)),
            Self::Status(args) => signals::run(|stop| status::run(args, global, stop)),
            Self::Queues(args) => signals::run(|stop| inspect::queues::run(args, global, stop)),
            Self::Who(args) => signals::run(|stop| inspect::who::run(args, global, stop)),
            Self::Trace(args) => signals::run(|stop| inspect::trace::run(args, global, stop)),
            Self::Purge(args) => signals::run(|stop| inspect::purge::run(args, global, stop)),
            Self::Console(args) => signals::run(|stop| console::run(args, global, stop)),
            Self::Quarantine(args) => quarantine::run(args, global),
            Self::Grant(args) => signals::run(|stop| grant::run(args, global, stop)),
            Self::Topology(args) => topology::run(args, global),
            Self::Completions(args) => manuals::completions(args, Cli::command()),
            Self::ManPages(args) => manuals::man_pages(args, Cli::command()),
        }
    }

    /// How much the libraries log by default. A command that ends by itself reports what each
    /// relay did in its own words, which the libraries' log would repeat.
    pub(crate) fn library_log_level(&self) -> LevelFilter {
        match self {
            // Its faults are made on purpose, and are shown on the page.
            Self::Demo(args) if args.console => LevelFilter::OFF,
            Self::Demo(_) | Self::Grant(_) | Self::Invite(_) | Self::Request(_) | Self::Send(_) => {
                LevelFilter::ERROR
            }
            Self::Queues(_) | Self::Who(_) | Self::Trace(_) | Self::Purge(_) => LevelFilter::ERROR,
            // The page shows what they would log again at each reading.
            Self::Console(_) => LevelFilter::ERROR,
            Self::Tunnel(args) if args.is_stdio() => LevelFilter::ERROR,
            _ => LevelFilter::INFO,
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
