//! Reports a command line that does not parse, which happens before the log has started.

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal},
};

use clap::Error;
use mirrornet_common::secret;
use tracing::Level;

use super::{json::JsonLine, options::FORMAT_VARIABLE, queue};
use crate::cli::failure::Exit;

/// Prints help, or what is wrong with `args` in the format that they ask for. Returns the exit code.
pub(crate) fn report_usage_error(error: &Error, args: &[OsString]) -> u8 {
    let rendered = error.render().to_string();
    let text = secret::redact(&rendered);
    let is_json = asks_for_json(args);
    // Help goes to standard output, and a terminal gets clap's colours.
    if text == rendered && (!error.use_stderr() || (!is_json && io::stderr().is_terminal())) {
        error.exit();
    }
    if is_json {
        let line =
            JsonLine::new(Level::ERROR, text.strip_prefix("error: ").unwrap_or(&text).trim_end());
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
