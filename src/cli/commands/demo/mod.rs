//! `mirror demo`

mod excerpt;
mod live;
mod trial;
mod view;

use std::{ffi::OsString, path::PathBuf};

use mirrornet_common::Limits;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use self::trial::{Trial, interrupted};
use crate::Format;
use crate::cli::{
    commands::console,
    failure::{Failure, Result},
    input::{self, InputSource},
    output::print,
    signals,
};

const SAMPLE: &str = "Which build is safe to ship? The answer is B.";
const QUORUM: Trial = Trial { relays: 5, liars: &["r2", "r4"] };
const SINGLE: Trial = Trial { relays: 1, liars: &["r1"] };

const EXAMPLES: &str = "\
Examples:
  mirror demo
  mirror demo 'Pay invoice 1042.'
  mirror demo --console";

/// Watch five relays outvote two liars, then a single relay get away with the lie
///
/// It runs real relays on loopback, needs no files and leaves none. It exits 0 only if both runs
/// end as described.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The message to send [default: a sample]
    text: Option<OsString>,
    /// Read the message from this file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Keep a network running instead, with a page on which you can make its relays lie or die
    #[arg(long, conflicts_with_all = ["text", "file"])]
    pub console: bool,
    /// That page's port, or its address on loopback [default: any free port on 127.0.0.1]
    #[arg(long, value_name = "ADDR", requires = "console")]
    listen: Option<String>,
}

pub(crate) async fn run(args: Args, stop: CancellationToken) -> Result {
    if args.console {
        let listener = console::bind(args.listen.as_deref()).await?;
        let dir = temporary_dir()?;
        return live::run(dir.path(), listener, &stop).await;
    }
    let text = || InputSource::Text(args.text.unwrap_or_else(|| SAMPLE.into()));
    let source = args.file.map_or_else(text, InputSource::File);
    let reading = input::read_one(source, Format::Bytes, Limits::default().max_message);
    let payload = stop.run_until_cancelled(reading).await.ok_or_else(interrupted)??;
    let dir = temporary_dir()?;
    let sent = &payload.bytes()[..];

    print(view::opening(sent))?;
    print(view::heading(1, "Five relays. An attacker controls r2 and r4."))?;
    let quorum = QUORUM.run(&dir.path().join("quorum"), &payload, &stop).await?;
    print(view::outcome(&quorum, sent))?;
    if quorum.received != sent || !quorum.dissenters().eq(QUORUM.liars) {
        return Err(Failure::other(
            "the demo failed: bob should have received alice's message and named both liars",
        ));
    }

    print(view::heading(2, "One relay, as with a gateway or a broker. The same attacker has it."))?;
    let single = SINGLE.run(&dir.path().join("single"), &payload, &stop).await?;
    print(view::outcome(&single, sent))?;
    if single.received == sent {
        return Err(Failure::other(
            "the demo failed: the attack on a single relay should have succeeded",
        ));
    }
    print(view::closing())
}

fn temporary_dir() -> Result<TempDir> {
    let dir = tempfile::Builder::new().prefix("mirror-").tempdir().map_err(|error| {
        Failure::other(format!("cannot make a temporary directory; check TMPDIR: {error}"))
    })?;
    signals::remove_on_forced_exit(dir.path().into());
    Ok(dir)
}
