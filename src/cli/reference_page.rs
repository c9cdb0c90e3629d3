//! Makes docs/reference/commands.md from the definitions behind `--help`, and tests that the page
//! is up to date.

use std::{collections::BTreeSet, env, fs};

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

fn render(mirror: &Command) -> String {
    let links = mirror.get_subcommands().map(|it| format!("[{0}](#{0})", it.get_name()));
    let mut page = format!(
        "# Commands\n\n\
         This page is made from `mirror --help`. To change it, edit the help in `src/cli/` and run\n\
         `{REGENERATE}`. [The command line](command-line.md) describes exit codes,\n\
         environment variables, JSON output, signals and standard streams.\n\n\
         {}\n\n\
         ## Shared options\n\n\
         Every command takes the global options, before or after its name. Each command below says\n\
         which of the others it takes. A duration needs a unit, as in `500ms`, `30s` or `24h`.\n",
        links.collect::<Vec<_>>().join(", ")
    );
    // An option is shared if `--help` gives it a heading.
    let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
    for arg in all_arguments(mirror) {
        let Some(heading) = arg.get_help_heading() else { continue };
        match groups.iter_mut().find(|(name, _)| *name == heading) {
            Some((_, entries)) if entries.contains(&entry(arg)) => {}
            Some((_, entries)) => entries.push(entry(arg)),
            None => groups.push((heading, vec![entry(arg)])),
        }
    }
    for (heading, entries) in groups {
        page += &format!("\n### {heading}\n\n{}", entries.concat());
    }
    for command in mirror.get_subcommands() {
        page += &section(command, "", &mut BTreeSet::new());
    }
    page
}

fn all_arguments(command: &Command) -> Vec<&Arg> {
    command.get_arguments().chain(command.get_subcommands().flat_map(all_arguments)).collect()
}

/// One command and its subcommands. An entry that is among those `given` is named, not repeated.
fn section(command: &Command, parent: &str, given: &mut BTreeSet<String>) -> String {
    let name = format!("{parent}{}", command.get_name());
    let level = if parent.is_empty() { "##" } else { "###" };
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let paragraphs: Vec<_> = about.split("\n\n").map(sentence).collect();
    let mut text = format!("\n{level} {name}\n\n{}\n", paragraphs.join("\n\n"));
    if command.has_subcommands() {
        text.extend(command.get_subcommands().map(|it| section(it, &format!("{name} "), given)));
        return text;
    }
    let help = command.get_after_help().unwrap().to_string();
    let examples: Vec<_> = help.lines().skip(1).map(str::trim).collect();
    text += &format!("\n```sh\n{}\n```\n", examples.join("\n"));
    let (own, shared): (Vec<_>, Vec<_>) = command
        .get_arguments()
        .partition(|arg| arg.get_help_heading().is_none() && given.insert(entry(arg)));
    if !own.is_empty() {
        text += &format!("\n{}", own.into_iter().map(entry).collect::<String>());
    }
    if !shared.is_empty() {
        let names: Vec<_> = shared.into_iter().map(|arg| format!("`{}`", arg_name(arg))).collect();
        text += &format!("\nAs above: {}.\n", names.join(", "));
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
    text.extend(arg.get_env().map(|variable| format!(" [env: {}]", variable.display())));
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

/// Clap leaves the full stop off a summary.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}
