//! What the log needs from the command line, even from one that does not parse.

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal},
};

use clap::{ArgMatches, Command, Error};
use mirrornet::Name;
use mirrornet_common::secret;
use tracing::Level;

use super::{FORMAT_VARIABLE, json::Line, queue};
use crate::cli::Exit;

/// The one node that `--as` names, whichever subcommand it was given to.
pub fn node(command: &Command, matches: &ArgMatches) -> Option<Name> {
    if let Some((name, matches)) = matches.subcommand() {
        return node(command.find_subcommand(name)?, matches);
    }
    let option = command.get_arguments().find(|option| option.get_long() == Some("as"))?;
    let mut names = matches.get_raw(option.get_id().as_str())?;
    names.next().filter(|_| names.next().is_none())?.to_str()?.parse().ok()
}

/// Prints help, or what is wrong with `args` in the format that they ask for. Returns the exit code.
pub fn report(error: &Error, args: &[OsString]) -> u8 {
    let rendered = error.render().to_string();
    let text = secret::redact(&rendered);
    let is_json = asks_for_json(args);
    // Help goes to standard output, and a terminal gets clap's colours.
    if text == rendered && (!error.use_stderr() || (!is_json && io::stderr().is_terminal())) {
        error.exit();
    }
    if is_json {
        let line =
            Line::new(Level::ERROR, text.strip_prefix("error: ").unwrap_or(&text).trim_end());
        let line = line.with("event", "exit").with("code", Exit::Usage as u8);
        queue::write(format!("{line}\n").as_bytes());
    } else {
        queue::write(text.as_bytes());
    }
    Exit::Usage as u8
}

fn asks_for_json(args: &[OsString]) -> bool {
    let words: Vec<_> = args.iter().map(|word| word.to_string_lossy()).collect();
    let options = words.iter().take_while(|word| *word != "--").enumerate();
    let given = options.filter_map(|(at, word)| match word.strip_prefix("--log-format")? {
        "" => words.get(at + 1).map(|value| &**value),
        rest => rest.strip_prefix('='),
    });
    match given.last() {
        Some(format) => format == "json",
        None => env::var_os(FORMAT_VARIABLE).is_some_and(|format| format == "json"),
    }
}
