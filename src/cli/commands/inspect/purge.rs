//! `mirror purge`

use std::{
    io::{self, IsTerminal},
    thread,
};

use mirrornet_topology::wording;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{print_paragraphs, remarks, run_as};
use crate::cli::{
    failure::{Failure, Result},
    options::{AgentOptions, GlobalOptions},
    output::{self, table},
};
use crate::{Address, Name, PurgePreview};

/// Delete the messages that wait for an address, after showing what will go
///
/// It takes `may_purge`. Mail that comes after the list is shown is kept.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror purge bob/jobs --from alice --as ops")]
pub(crate) struct Args {
    /// The agent or agent/inbox whose mail is to go
    address: Address,
    /// Delete only this sender's messages
    #[arg(long, value_name = "AGENT")]
    from: Option<Name>,
    #[command(flatten)]
    agent: AgentOptions,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    run_as(&args.agent, global, stop, async |agent| {
        let to = args.address.to_string();
        let preview = agent.preview_purge(&to, args.from.as_ref().map(Name::as_str)).await?;
        let mut notes = remarks(&preview.relays);
        if !preview.complete {
            notes.push(
                "More may be waiting, on which too few relays agree. It will be kept.".into(),
            );
        }
        if preview.messages == 0 {
            let from = args.from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
            return print_paragraphs(&[
                format!("No mail{from} is waiting for {to}."),
                notes.join("\n"),
            ]);
        }
        print_paragraphs(&[rows(&preview), notes.join("\n")])?;
        let messages = wording::count(preview.messages, "message");
        if !args.yes {
            confirm(&format!("\nDelete {messages} for good? Type y to go on.")).await?;
        }
        let purged = agent.purge(&preview).await?;
        let missed = purged.relays.iter().filter(|it| it.problem.is_some()).map(|it| &it.relay);
        let missed = wording::list(missed);
        output::print(format!("\nPurged {messages} to {to}."))?;
        if !missed.is_empty() {
            output::print(format!(
                "Any copies at {missed} will not be delivered, but take up room there until {to} \
                 is next read."
            ))?;
        }
        Ok(())
    })
    .await
}

fn rows(preview: &PurgePreview) -> String {
    let cells = |(from, messages): (&Name, &u64)| {
        [preview.to.to_string(), from.to_string(), messages.to_string()]
    };
    table::of(["TO", "FROM", "MESSAGES"], preview.senders.iter().map(cells))
}

async fn confirm(question: &str) -> Result {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "nothing was purged: there is no terminal to ask on, so pass --yes",
        ));
    }
    output::print(question)?;
    // A blocking task of the runtime's would keep an interrupted command from ending.
    let (reader, line) = oneshot::channel();
    thread::spawn(move || reader.send(io::stdin().lines().next()));
    match line.await {
        Ok(Some(Ok(line))) if ["y", "yes"].contains(&&*line.trim().to_lowercase()) => Ok(()),
        _ => Err(Failure::other("nothing was purged")),
    }
}
