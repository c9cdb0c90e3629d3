//! The `mirror` command, for a program that embeds it as the Python package does.
//!
//! The command parses its arguments, calls the libraries and prints what happened. Each subcommand
//! is a module of `commands`, and the modules beside that one hold what subcommands share.

mod agent;
mod commands;
mod connectivity;
mod environment;
mod escape;
mod failure;
mod first_process;
mod input;
mod local_relays;
mod log;
mod open_files;
mod options;
mod output;
mod parse;
mod process_group;
#[cfg(test)]
mod reference_page;
mod signals;
mod stdio;
mod trace_context;

use std::ffi::OsString;

#[doc(hidden)]
pub use self::log::event_text;
pub use self::stdio::note_closed_streams;
use self::{commands::Cli, failure::Failure};

/// Runs the command line `args`, which starts with the program's name, and returns the exit code.
///
/// It takes over the logging and the signals of the process, and `--help` or a second signal ends
/// the process from within. So call it once, outside any Tokio runtime, and then exit.
/// As process 1, it runs the program again as its child.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    note_closed_streams();
    if let Some(code) = first_process::supervise() {
        return code;
    }
    let code = parse_and_run(&Vec::from_iter(args));
    log::flush();
    code
}

fn parse_and_run(args: &[OsString]) -> u8 {
    let (Cli { command, global, logging }, node) = match parse::parse(args) {
        Ok(parsed) => parsed,
        Err(error) => return log::report_usage_error(&error, args),
    };
    log::start(&logging, node, command.library_log_level());
    let result = command.run(&global);
    log::children::wait_for_last_lines();
    result.map_or_else(Failure::report, |()| 0)
}
