//! Makes docs/reference/commands.md from the definitions behind `--help`, and tests that the page
//! is up to date.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
};

use clap::{Arg, Command, CommandFactory};

use crate::cli::commands::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --lib reference_page";

#[test]
fn page_matches_the_help() {
    let page = render(&Cli::command());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page, "{PAGE} is stale: run `{REGENERATE}`");
}

/// The entries of the shared options, by the heading that `--help` gives them.
type SharedOptions<'a> = BTreeMap<&'a str, Vec<String>>;

fn render(mirror: &Command) -> String {
    let links = mirror.get_subcommands().map(|it| format!("[{0}](#{0})", it.get_name()));
    let mut page = format!(
        "# Commands\n\n\
         This page is made from `mirror --help`, which has more examples. After editing the help,\n\
         run `{REGENERATE}`. [The command line](command-line.md)\n\
         describes exit codes, environment variables, JSON output, signals and standard streams.\n\n\
         {}\n\n\
         ## Shared options\n\n\
         Every command takes the global options, before or after its name, and lists below which\n\
         of the others it takes.\n",
        links.collect::<Vec<_>>().join(", ")
    );
    let mut shared = SharedOptions::new();
    collect_shared(mirror, &mut shared);
    for (heading, entries) in &shared {
        page += &format!("\n### {heading}\n\n{}", entries.concat());
    }
    for command in mirror.get_subcommands() {
        page += &section(command, "", &shared, &mut BTreeSet::new());
    }
    page
}

fn collect_shared<'a>(command: &'a Command, shared: &mut SharedOptions<'a>) {
    for arg in command.get_arguments() {
        let Some(heading) = arg.get_help_heading() else { continue };
        let entries = shared.entry(heading).or_default();
        if !entries.contains(&entry(arg)) {
            entries.push(entry(arg));
        }
    }
    command.get_subcommands().for_each(|subcommand| collect_shared(subcommand, shared));
}

/// One command and its subcommands. An entry that a sibling has `given` is named, not repeated.
fn section(
    command: &Command,
    parent: &str,
    shared: &SharedOptions<'_>,
    given: &mut BTreeSet<String>,
) -> String {
    let name = format!("{parent}{}", command.get_name());
    let level = if parent.is_empty() { "##" } else { "###" };
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    // Clap leaves the full stop off a summary.
    let paragraphs = about.split("\n\n").map(|it| format!("\n{}.\n", it.trim_end_matches('.')));
    let mut text = format!("\n{level} {name}\n{}", paragraphs.collect::<String>());
    if !command.is_subcommand_required_set() {
        text += &usage(command, shared, given);
    }
    let parent = format!("{name} ");
    text.extend(command.get_subcommands().map(|it| section(it, &parent, shared, given)));
    text
}

/// A command's first example, and its options.
fn usage(command: &Command, shared: &SharedOptions<'_>, given: &mut BTreeSet<String>) -> String {
    let examples = command.get_after_help().unwrap().to_string();
    let mut text = format!("\n```sh\n{}\n```\n", examples.lines().nth(1).unwrap().trim());
    let (own, others): (Vec<_>, Vec<_>) = command
        .get_arguments()
        .partition(|arg| arg.get_help_heading().is_none() && given.insert(entry(arg)));
    if !own.is_empty() {
        text += &format!("\n{}", own.into_iter().map(entry).collect::<String>());
    }
    let groups = others.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading());
    let names = groups.flat_map(|args| match args[0].get_help_heading() {
        Some(heading) if args.len() > 1 && args.len() == shared[heading].len() => {
            vec![format!("[{heading}](#{})", heading.to_lowercase())]
        }
        _ => args.iter().map(|arg| format!("`{}`", arg_name(arg))).collect(),
    });
    if !others.is_empty() {
        text += &format!("\nAs above: {}.\n", names.collect::<Vec<_>>().join(", "));
    }
    text
}

/// The list item for one option or positional argument.
fn entry(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let values = if takes_value { arg.get_possible_values() } else { Vec::new() };
    let mut usage = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    usage += &arg_name(arg);
    if takes_value && !arg.is_positional() {
        usage += &format!(" {}", value_name(arg));
    }
    let mut text = format!("- `{usage}`: {}", arg.get_help().unwrap());
    if !values.is_empty() && values.iter().all(|value| value.get_help().is_none()) {
        let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        text += &format!(" [one of: {}]", names.join(", "));
    }
    if let [default] = arg.get_default_values() {
        text += &format!(" [default: {}]", default.display());
    }
    let explained = values.iter().filter_map(|it| Some((it.get_name(), it.get_help()?)));
    text.extend(explained.map(|(name, help)| format!("\n  - `{name}`: {help}")));
    text + "\n"
}

fn arg_name(arg: &Arg) -> String {
    arg.get_long().map_or_else(|| value_name(arg), |long| format!("--{long}"))
}

fn value_name(arg: &Arg) -> String {
    arg.get_value_names().unwrap()[0].to_string()
}
