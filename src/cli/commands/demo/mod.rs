//! `mirror demo`

mod excerpt;
mod trial;
mod view;

use std::{ffi::OsString, path::PathBuf};

use mirrornet::{Format, Payload};
use mirrornet_common::Limits;
use tokio_util::sync::CancellationToken;

use self::trial::Trial;
use crate::cli::{
    Failure,
    input::{self, Framing, Source},
    output::print,
    scratch,
};

const SAMPLE: &str = "Which build is safe to ship? The answer is B.";
const QUORUM: Trial = Trial { relays: 5, liars: &["r2", "r4"] };
const SINGLE: Trial = Trial { relays: 1, liars: &["r1"] };

const EXAMPLES: &str = "\
Examples:
  mirror demo
  mirror demo 'Pay invoice 1042.'
  mirror demo --file src/main.rs";

/// Watch five relays outvote two liars, then one relay get away with the same lie
///
/// It needs no files and leaves none. The relays are real, on loopback.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The message to send [default: a sample]
    text: Option<OsString>,
    /// Read the message from a file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<(), Failure> {
    let payload = stop.run_until_cancelled(args.payload()).await.ok_or_else(interrupted)??;
    let dir = scratch()?;
    let sent = &payload.bytes()[..];

    print(view::opening(sent))?;
    print(view::heading(1, "Five relays. An attacker controls r2 and r4."))?;
    let quorum = QUORUM.run(&dir.path().join("quorum"), &payload, &stop).await?;
    print(view::outcome(&quorum, sent))?;
    if quorum.received != sent || !quorum.dissenters().eq(QUORUM.liars) {
        return Err(Failure::other("bob should have had alice's message, and named both liars"));
    }

    print(view::heading(2, "One relay, as with a gateway or a broker. The same attacker has it."))?;
    let single = SINGLE.run(&dir.path().join("single"), &payload, &stop).await?;
    print(view::outcome(&single, sent))?;
    if single.received == sent {
        return Err(Failure::other("the attack on a single relay should have succeeded"));
    }
    print(view::closing())
}

impl Args {
    async fn payload(self) -> Result<Payload, Failure> {
        let text = || Source::Text(self.text.unwrap_or_else(|| SAMPLE.into()));
        let max_message = Limits::default().max_message;
        let framing = Framing { lines: false, format: Format::Bytes, max_message };
        let items = input::read(self.file.map_or_else(text, Source::File), framing).recv().await;
        Ok(items.expect("whole input is one message or a failure")?.remove(0).1)
    }
}

fn interrupted() -> Failure {
    Failure::other("interrupted")
}
