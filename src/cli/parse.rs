//! Parses the command line, under the rules that hold for the arguments of every subcommand.

use std::{
    any::TypeId,
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use clap::{
    Arg, ArgMatches, Command, Error, Parser, ValueHint,
    builder::{PathBufValueParser, TypedValueParser},
    error::ErrorKind,
};
use mirrornet_agent::environment;
use mirrornet_common::secret;
use mirrornet_topology::path;

use crate::Name;
use crate::cli::options::PIN_VARIABLE;

/// The id of the argument that is a message to send.
const MESSAGE: &str = "text";

/// Also returns the agent or relay that `--as` or the credentials name, if there is just one.
pub(crate) fn parse<T: Parser>(args: &[OsString]) -> Result<(T, Option<Name>), Error> {
    let mut root = with_rules(T::command());
    let matches = root.try_get_matches_from_mut(args)?;
    let (command, given) = innermost(&root, &matches);
    refuse_secrets(command, given)
        .and_then(|()| refuse_reading_input_twice(command, given))
        .map_err(|problem| Error::raw(ErrorKind::InvalidValue, problem + "\n"))?;
    Ok((T::from_arg_matches(&matches)?, acting_as(command, given)))
}

fn with_rules(command: Command) -> Command {
    command
        .mut_args(|arg| expanding_paths(ignoring_empty_variable(arg)))
        .mut_subcommands(with_rules)
}

/// A unit file or a container's template leaves a variable empty to mean that it is not set. An
/// empty pin stays, to be refused: one that failed to load must not mean no pin.
fn ignoring_empty_variable(arg: Arg) -> Arg {
    let Some(variable) = arg.get_env() else { return arg };
    if variable != PIN_VARIABLE && env::var_os(variable).is_some_and(|value| value.is_empty()) {
        return arg.env(None);
    }
    arg.hide_env_values(true)
}

fn expanding_paths(arg: Arg) -> Arg {
    if !is_path(&arg) {
        return arg;
    }
    let parser = PathBufValueParser::new().try_map(|given| path::expand(&given));
    arg.value_parser(parser).value_hint(ValueHint::AnyPath)
}

/// The subcommand that is run, which has the global options too.
fn innermost<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    let inner = matches.subcommand();
    let inner = inner.and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)));
    inner.map_or((command, matches), |(command, matches)| innermost(command, matches))
}

/// No option takes a secret key itself, so one is refused before anything can repeat it, name a
/// file after it or send it to a relay.
fn refuse_secrets(command: &Command, matches: &ArgMatches) -> Result<(), String> {
    for arg in command.get_arguments() {
        // A message may say anything, and so may the arguments of a program that is run.
        let checked = match arg.get_id().as_str() {
            MESSAGE => 0,
            _ if arg.is_last_set() => 1,
            _ => usize::MAX,
        };
        if values(matches, arg).take(checked).any(|it| secret::is_in(&it.to_string_lossy())) {
            return Err(format!("{arg} was given a secret key, which belongs only in its file"));
        }
    }
    Ok(())
}

/// What is read second would be empty, and an empty message is a valid one.
fn refuse_reading_input_twice(command: &Command, matches: &ArgMatches) -> Result<(), String> {
    let args = || command.get_arguments();
    let mut sources = args().filter(|arg| arg.get_id() == MESSAGE || arg.get_id() == "file");
    let takes_message = args().any(|arg| arg.get_id() == MESSAGE);
    let reads_message = takes_message && sources.all(|arg| values(matches, arg).next().is_none());
    let paths = args().filter(|arg| is_path(arg)).flat_map(|arg| values(matches, arg));
    let readers = paths.filter(|&path| path == "/dev/stdin" || path == "/dev/fd/0").count();
    if readers + usize::from(reads_message) > 1 {
        return Err(
            "only one of the topology, the key and the message can come from standard input".into(),
        );
    }
    Ok(())
}

fn acting_as(command: &Command, matches: &ArgMatches) -> Option<Name> {
    let option = command.get_arguments().find(|option| option.get_long() == Some("as"))?;
    match Vec::from_iter(values(matches, option))[..] {
        [] => environment::invited_name(),
        [name] => name.to_str()?.parse().ok(),
        _ => None,
    }
}

fn is_path(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

fn values<'a>(matches: &'a ArgMatches, arg: &Arg) -> impl Iterator<Item = &'a OsStr> + use<'a> {
    matches.try_get_raw(arg.get_id().as_str()).ok().flatten().into_iter().flatten()
}
