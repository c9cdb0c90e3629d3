//! `mirror dead`

use std::{collections::BTreeSet, time::Duration};

use mirrornet::{Agent, DeadLetter, DeadLetters, Name};
use mirrornet_topology::Topology;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    Exit, Failure, Global, Identity, Metrics, connectivity, duration,
    output::json::Marks,
    output::review::{self, Contents, Page, visible},
    output::{self, Shown},
    words,
};

/// Letters are put in order and dealt with in batches of at most this many, and about this many bytes.
const BATCH: (usize, usize) = (100_000, 256 << 20);

const EXAMPLES: &str = "\
Examples:
  mirror dead list --as bob
  mirror dead show --as bob ID
  mirror dead retry --as bob --inbox jobs --all";

/// Review the messages that an agent's handlers could not finish. The agent may be running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the dead letters, the oldest first, each with its id at the start of a line
    #[command(after_help = "Example:\n  mirror dead list --as bob")]
    List(Choice),
    /// Show why dead letters failed, and their payloads with everything invisible escaped
    #[command(after_help = "Example:\n  mirror dead show --as bob ID")]
    Show(Choice),
    /// Send dead letters back to their inboxes, to be tried again
    #[command(after_help = "Example:\n  mirror dead retry --as bob --inbox jobs --all")]
    Retry(Choice),
    /// Delete dead letters
    #[command(after_help = "Example:\n  mirror dead discard --as bob ID")]
    Discard(Choice),
}

#[derive(clap::Args)]
struct Choice {
    #[command(flatten)]
    identity: Identity,
    /// Only those that were sent to AGENT/NAME [default: all of the agent's inboxes]
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// The ids of the messages
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every dead letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
    /// How long the relays may be out of reach, or silent
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    timeout: Duration,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let command = &args.command;
    let choice = command.choice();
    if choice.ids.is_empty() && !choice.all && !matches!(command, Command::List(_)) {
        return Err(Failure::usage("say which dead letters: give their ids, or --all"));
    }
    let topology = choice.identity.load_topology(global)?;
    let agent = choice.identity.start_with(global, &topology, Vec::new(), &Metrics::default())?;
    let letters = agent.dead_letters().await?;
    let review = Review { command, agent: &agent, topology: &topology, letters: &letters };
    let result = tokio::select! {
        result = review.run() => result,
        () = stop.cancelled() => Err(Failure::other("interrupted; the other dead letters are kept")),
    };
    result.and(agent.close().await.map_err(Failure::from))
}

impl Command {
    fn choice(&self) -> &Choice {
        let (Self::List(choice) | Self::Show(choice) | Self::Retry(choice) | Self::Discard(choice)) =
            self;
        choice
    }
}

impl Choice {
    fn takes(&self, letter: &DeadLetter) -> bool {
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
    topology: &'a Topology,
    letters: &'a DeadLetters,
}

impl Review<'_> {
    /// One wrong id does not keep the other letters from being dealt with.
    async fn run(&self) -> Result<(), Failure> {
        let choice = self.command.choice();
        let mut missing: BTreeSet<&str> = choice.ids.iter().map(|id| id.trim()).collect();
        let mut count = 0;
        loop {
            let (batch, is_last) = self.read_batch().await?;
            for letter in &batch {
                missing.remove(&*letter.message().id().to_string());
            }
            count += self.deal_with(batch).await?;
            if is_last {
                break;
            }
        }
        let letters = words::count(count, "dead letter");
        match self.command {
            Command::Retry(_) => tracing::info!("sent {letters} back"),
            Command::Discard(_) => tracing::info!("discarded {letters}"),
            _ if count == 0 && missing.is_empty() => tracing::info!("there are no dead letters"),
            _ => {}
        }
        let missing = missing.iter().map(|id| format!("no dead letter has the id {id:?}"));
        missing.map(Failure::usage).reduce(|all, next| all.note(next.message)).map_or(Ok(()), Err)
    }

    /// The next letters that were asked for, the oldest first, and whether they are the last.
    async fn read_batch(&self) -> Result<(Vec<DeadLetter>, bool), Failure> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH.0 && bytes < BATCH.1 {
            let Some(letter) = self.next().await? else { break };
            if self.command.choice().takes(&letter) {
                bytes += letter.message().payload().bytes().len();
                batch.push(letter);
            }
        }
        let is_last = batch.len() < BATCH.0 && bytes < BATCH.1;
        batch.sort_by_key(|it| (it.message().sent_at(), it.message().id(), it.failed_at()));
        Ok((batch, is_last))
    }

    async fn next(&self) -> Result<Option<DeadLetter>, Failure> {
        let next = async {
            self.agent.connected().await?;
            Ok(self.letters.next().await?)
        };
        timeout(self.command.choice().timeout, next).await.unwrap_or_else(|_| {
            let failure = Failure::new(Exit::NoQuorum, "no majority of the relays has answered");
            Err(connectivity::outages(self.agent, self.topology)
                .into_iter()
                .fold(failure, Failure::note))
        })
    }

    /// Returns how many letters there were. A message that was stored twice is one letter.
    async fn deal_with(&self, mut batch: Vec<DeadLetter>) -> Result<u64, Failure> {
        let mut repeats = Vec::new();
        batch.dedup_by(|later, first| {
            let is_repeat = later.message().id() == first.message().id()
                && later.to() == first.to()
                && later.message().payload() == first.message().payload();
            repeats.extend(is_repeat.then(|| later.clone()));
            is_repeat
        });
        let json = self.command.choice().json;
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
                Command::Show(_) if json => review::print_json(&Record::of(letter, true))?,
                _ if json => review::print_json(&Record::of(letter, false))?,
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
        humantime::format_rfc3339_seconds(letter.failed_at()),
        letter.to(),
        words::count(letter.attempts().into(), "attempt"),
        visible(letter.reason())
    )
}

fn page(letter: &DeadLetter) -> String {
    let message = letter.message();
    let mut page = Page::default();
    page.field("id", message.id());
    page.field("to", letter.to());
    page.field("failed", humantime::format_rfc3339_seconds(letter.failed_at()));
    page.field("expires", humantime::format_rfc3339_seconds(message.expires_at()));
    page.field("attempts", letter.attempts());
    page.field("reason", letter.reason());
    page.field("tier", message.tier());
    page.labels(message.payload());
    page.ending_with(message.payload())
}

#[derive(Serialize)]
struct Record<'a> {
    id: String,
    from: &'a str,
    to: String,
    attempts: u32,
    reason: &'a str,
    failed_at: Shown<humantime::Rfc3339Timestamp>,
    expires_at: Shown<humantime::Rfc3339Timestamp>,
    size: usize,
    #[serde(flatten)]
    marks: Marks<'a>,
    #[serde(flatten)]
    contents: Option<Contents<'a>>,
}

impl<'a> Record<'a> {
    fn of(letter: &'a DeadLetter, with_payload: bool) -> Self {
        let message = letter.message();
        let payload = message.payload();
        Self {
            id: message.id().to_string(),
            from: message.sender().as_str(),
            to: letter.to().to_string(),
            attempts: letter.attempts(),
            reason: letter.reason(),
            failed_at: Shown(humantime::format_rfc3339_millis(letter.failed_at())),
            expires_at: Shown(humantime::format_rfc3339_millis(message.expires_at())),
            size: payload.bytes().len(),
            marks: Marks::new(Some(message.tier()), Some(payload), &[]),
            contents: with_payload.then(|| Contents::of(payload)),
        }
    }
}
