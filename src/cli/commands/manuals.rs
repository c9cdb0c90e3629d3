//! `mirror completions` and `mirror man-pages`

use std::{fs, path::PathBuf};

use clap_complete::Shell;

use crate::cli::{Failure, output};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(mirror completions bash)
  mirror completions fish > ~/.config/fish/completions/mirror.fish";

const PAGES_EXAMPLES: &str = "\
Examples:
  mirror man-pages ~/.local/share/man/man1";

/// Print the script that makes a shell complete these commands
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub struct Completions {
    /// The shell to write for
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = PAGES_EXAMPLES)]
pub struct Pages {
    /// Where to write them. It is made if it is missing
    dir: PathBuf,
}

pub fn completions(args: Completions, mut command: clap::Command) -> Result<(), Failure> {
    // Clap panics on a closed pipe, so it is given memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "mirror", &mut script);
    output::print(String::from_utf8_lossy(&script))
}

pub fn pages(Pages { dir }: Pages, command: clap::Command) -> Result<(), Failure> {
    fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(command, &dir))
        .map_err(|error| Failure::other(format!("cannot write the pages to {dir:?}: {error}")))?;
    tracing::info!("Wrote the pages to {dir:?}.");
    Ok(())
}
