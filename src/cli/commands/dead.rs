//! `mirror dead`

use std::{collections::BTreeSet, time::Duration};

use humantime::{Rfc3339Timestamp, format_rfc3339_seconds};
use mirrornet_topology::wording;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent, connectivity, escape,
    failure::{Exit, Failure, Result},
    options::{AgentOptions, GlobalOptions, duration},
    output::{
        self,
        json::{self, AsString, ContentFields, GuardFields, HeaderFields},
        review::ReviewPage,
    },
};
use crate::{Address, Agent, DeadLetter, DeadLetters, MessageId, Name};

/// Letters are sorted and handled in batches of at most this many, and of about this many bytes.
const BATCH_LETTERS: usize = 100_000;
const BATCH_BYTES: usize = 256 << 20;

const EXAMPLES: &str = "\
Examples:
  mirror dead list --as bob
  mirror dead show --as bob ID
  mirror dead retry --as bob --inbox jobs --all";

/// Review dead letters: the messages that an agent's handlers could not finish
///
/// You can use these commands while the agent runs.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List dead letters, oldest first, with the id at the start of each line
    #[command(after_help = "Example:\n  mirror dead list --as bob")]
    List(Selection),
    /// Show why dead letters failed, and their headers and payloads with invisible characters escaped
    #[command(after_help = "Example:\n  mirror dead show --as bob ID")]
    Show(Selection),
    /// Send dead letters back to their inboxes, to be tried again
    #[command(after_help = "Example:\n  mirror dead retry --as bob --inbox jobs --all")]
    Retry(Selection),
    /// Delete dead letters
    #[command(after_help = "Example:\n  mirror dead discard --as bob ID")]
    Discard(Selection),
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    agent: AgentOptions,
    /// Select only letters that were sent to this inbox [default: every inbox]
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// The ids of the dead letters to select
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Select every dead letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Print a JSON object for each letter
    #[arg(long)]
    json: bool,
    /// Give up if no majority of the relays answers for this long
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    timeout: Duration,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let command = &args.command;
    let selection = command.selection();
    if selection.ids.is_empty() && !selection.all && !matches!(command, Command::List(_)) {
        return Err(Failure::usage("give the ids of the dead letters, or pass --all"));
    }
    let agent = agent::start(selection.agent.builder(global), &stop).await?;
    let letters = agent.dead_letters().await?;
    let review = Review { command, agent: &agent, letters: &letters };
    let result = tokio::select! {
        result = review.run() => result,
        () = stop.cancelled() => Err(Failure::other("interrupted; the other dead letters are kept")),
    };
    agent::close(&agent, result).await
}

impl Command {
    fn selection(&self) -> &Selection {
        let (Self::List(selection)
        | Self::Show(selection)
        | Self::Retry(selection)
        | Self::Discard(selection)) = self;
        selection
    }
}

impl Selection {
    fn includes(&self, letter: &DeadLetter) -> bool {
        let is_named = || {
            let id = letter.message().id().to_string();
            self.ids.iter().any(|given| given.trim() == id)
        };
        (self.inbox.is_none() || self.inbox == letter.to().inbox)
            && (self.ids.is_empty() || is_named())
    }
}

struct Review<'a> {
    command: &'a Command,
    agent: &'a Agent,
    letters: &'a DeadLetters,
}

impl Review<'_> {
    /// One wrong id does not keep the other letters from being dealt with.
    async fn run(&self) -> Result {
        let selection = self.command.selection();
        let mut missing: BTreeSet<&str> = selection.ids.iter().map(|id| id.trim()).collect();
        let mut count = 0;
        loop {
            let (batch, is_last) = self.read_batch().await?;
            for letter in &batch {
                missing.remove(&*letter.message().id().to_string());
            }
            count += self.apply_to(batch).await?;
            if is_last {
                break;
            }
        }
        let letters = wording::count(count, "dead letter");
        match self.command {
            Command::Retry(_) => tracing::info!("sent {letters} back"),
            Command::Discard(_) => tracing::info!("discarded {letters}"),
            _ if count == 0 && missing.is_empty() => tracing::info!("there are no dead letters"),
            _ => {}
        }
        let missing = missing.iter().map(|id| format!("no dead letter has the id {id:?}"));
        Failure::join(missing.map(Failure::usage))
    }

    /// The next letters that were asked for, the oldest first, and whether they are the last.
    async fn read_batch(&self) -> Result<(Vec<DeadLetter>, bool)> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH_LETTERS && bytes < BATCH_BYTES {
            let Some(letter) = self.next().await? else { break };
            if self.command.selection().includes(&letter) {
                bytes += letter.message().payload().bytes().len();
                batch.push(letter);
            }
        }
        let is_last = batch.len() < BATCH_LETTERS && bytes < BATCH_BYTES;
        batch.sort_by_key(|it| (it.message().sent_at(), it.message().id(), it.failed_at()));
        Ok((batch, is_last))
    }

    async fn next(&self) -> Result<Option<DeadLetter>> {
        let next = async {
            self.agent.connected().await?;
            Ok(self.letters.next().await?)
        };
        timeout(self.command.selection().timeout, next).await.unwrap_or_else(|_| {
            let failure = Failure::new(Exit::NoQuorum, "no majority of the relays has answered");
            Err(failure.notes(connectivity::outages(self.agent)))
        })
    }

    /// Returns how many letters there were. A message that was stored twice is one letter.
    async fn apply_to(&self, mut batch: Vec<DeadLetter>) -> Result<u64> {
        let mut repeats = Vec::new();
        batch.dedup_by(|later, first| {
            let is_repeat = later.message().id() == first.message().id()
                && later.to() == first.to()
                && later.message().payload() == first.message().payload();
            repeats.extend(is_repeat.then(|| later.clone()));
            is_repeat
        });
        let json = self.command.selection().json;
        match self.command {
            Command::List(_) | Command::Show(_) => {}
            Command::Discard(_) => {
                batch.iter().chain(&repeats).for_each(|it| self.letters.discard(it))
            }
            Command::Retry(_) => {
                for (letter, outcome) in batch.iter().zip(self.letters.retry(&batch).await) {
                    let kept = format!("{} is still a dead letter", letter.message().id());
                    outcome.map_err(|error| Failure::from(error).at(kept))?;
                }
                repeats.iter().for_each(|repeat| self.letters.discard(repeat));
            }
        }
        for letter in &batch {
            match self.command {
                Command::Show(_) if json => output::print_json(&DeadLetterJson::of(letter, true))?,
                _ if json => output::print_json(&DeadLetterJson::of(letter, false))?,
                Command::List(_) => output::print(summary(letter))?,
                Command::Show(_) => output::print(page(letter))?,
                Command::Retry(_) | Command::Discard(_) => {}
            }
        }
        Ok(batch.len() as u64)
    }
}

fn summary(letter: &DeadLetter) -> String {
    format!(
        "{}  {}  to {}  {}  {}",
        letter.message().id(),
        format_rfc3339_seconds(letter.failed_at()),
        letter.to(),
        wording::count(letter.attempts(), "attempt"),
        escape::invisible(letter.reason())
    )
}

fn page(letter: &DeadLetter) -> String {
    let message = letter.message();
    let mut page = ReviewPage::default();
    page.field("id", message.id());
    page.field("to", letter.to());
    page.field("failed", format_rfc3339_seconds(letter.failed_at()));
    page.field("expires", format_rfc3339_seconds(message.expires_at()));
    page.field("attempts", letter.attempts());
    page.field("reason", letter.reason());
    page.field("tier", message.tier());
    page.labels(message.payload());
    page.headers(message.headers(), message.idempotency_key());
    page.ending_with(message.payload())
}

#[derive(Serialize)]
struct DeadLetterJson<'a> {
    id: AsString<MessageId>,
    from: &'a str,
    to: AsString<&'a Address>,
    attempts: u32,
    reason: &'a str,
    failed_at: AsString<Rfc3339Timestamp>,
    expires_at: AsString<Rfc3339Timestamp>,
    size: usize,
    #[serde(flatten)]
    guard: GuardFields<'a>,
    #[serde(flatten)]
    content: Option<ContentFields<'a>>,
}

impl<'a> DeadLetterJson<'a> {
    fn of(letter: &'a DeadLetter, with_payload: bool) -> Self {
        let message = letter.message();
        let payload = message.payload();
        let headers = HeaderFields::new(message.headers(), message.idempotency_key());
        Self {
            id: AsString(message.id()),
            from: message.sender().as_str(),
            to: AsString(letter.to()),
            attempts: letter.attempts(),
            reason: letter.reason(),
            failed_at: json::time(letter.failed_at()),
            expires_at: json::time(message.expires_at()),
            size: payload.bytes().len(),
            guard: GuardFields::new(Some(message.tier()), Some(payload), &[]),
            content: with_payload.then(|| ContentFields::new(payload, headers)),
        }
    }
}
