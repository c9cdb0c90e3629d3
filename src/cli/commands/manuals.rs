//! `mirror completions` and `mirror man-pages`

use std::{fs, path::PathBuf};

use clap_complete::Shell;

use crate::cli::{
    failure::{Failure, Result},
    output,
};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(mirror completions bash)
  mirror completions fish > ~/.config/fish/completions/mirror.fish";

const MAN_PAGES_EXAMPLES: &str = "\
Examples:
  mirror man-pages ~/.local/share/man/man1";

/// Print a script that makes your shell complete these commands
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub(crate) struct CompletionsArgs {
    /// The shell that will run the script
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = MAN_PAGES_EXAMPLES)]
pub(crate) struct ManPagesArgs {
    /// The directory for the pages, which is created if necessary
    dir: PathBuf,
}

pub(crate) fn completions(args: CompletionsArgs, mut command: clap::Command) -> Result {
    // Clap panics on a closed pipe, so it is given memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "mirror", &mut script);
    output::print(String::from_utf8_lossy(&script))
}

pub(crate) fn man_pages(ManPagesArgs { dir }: ManPagesArgs, command: clap::Command) -> Result {
    fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(command, &dir))
        .map_err(|error| Failure::other(format!("cannot write the pages to {dir:?}: {error}")))?;
    tracing::info!("Wrote the pages to {dir:?}.");
    Ok(())
}
