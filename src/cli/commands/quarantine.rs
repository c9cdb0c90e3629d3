//! `mirror quarantine`

use std::path::PathBuf;

use mirrornet::{ConnectError, Held, Name, Payload, Quarantine, QuarantineError};
use serde::Serialize;

use crate::cli::{
    Failure, Global, output,
    output::json::Marks,
    output::review::{self, Contents, Page, visible},
};

const EXAMPLES: &str = "\
Examples:
  mirror quarantine list --as bob
  mirror quarantine show --as bob ID
  mirror quarantine release --as bob ID";

/// Review the messages that an agent holds. The agent may be running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the held messages, the oldest first, each with its id at the start of a line
    #[command(after_help = "Example:\n  mirror quarantine list --as bob")]
    List {
        #[command(flatten)]
        owner: Owner,
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
    },
    /// Show why a message is held, and its payload with everything invisible escaped
    #[command(after_help = "Example:\n  mirror quarantine show --as bob ID")]
    Show {
        #[command(flatten)]
        owner: Owner,
        id: String,
        /// Print one JSON object, with the exact payload
        #[arg(long)]
        json: bool,
    },
    /// Let messages go on to their inbox's consumer
    #[command(after_help = "Example:\n  mirror quarantine release --as bob ID")]
    Release(Decision),
    /// Delete messages
    #[command(after_help = "Example:\n  mirror quarantine discard --as bob ID")]
    Discard(Decision),
}

#[derive(clap::Args)]
struct Owner {
    /// Whose quarantine
    #[arg(long = "as", value_name = "NAME")]
    name: Name,
    /// The state directory [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Decision {
    #[command(flatten)]
    owner: Owner,
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<(), Failure> {
    match args.command {
        Command::List { owner, json } => {
            let all = owner.open(global)?.list()?;
            if all.is_empty() {
                tracing::info!("{} holds nothing", owner.name);
            }
            all.iter().try_for_each(|held| match json {
                true => print_json(held, None),
                false => output::print(summary(held)),
            })
        }
        Command::Show { owner, id, json } => {
            let (held, payload) = owner.open(global)?.show(id)?;
            if json {
                print_json(&held, Some(&payload))
            } else {
                output::print(page(&held, &payload))
            }
        }
        Command::Release(decision) => decision.apply(global, "released", |q, id| q.release(id)),
        Command::Discard(decision) => decision.apply(global, "discarded", |q, id| q.discard(id)),
    }
}

impl Owner {
    fn open(&self, global: &Global) -> Result<Quarantine, Failure> {
        if let Some(state) = &self.state {
            let missing = || Failure::usage(format_args!("there is no directory {state:?}"));
            return state.is_dir().then(|| Quarantine::open(state)).ok_or_else(missing);
        }
        let topology = global.load_topology()?;
        topology.agent(&self.name).ok_or_else(|| ConnectError::NotListed(self.name.clone()))?;
        Ok(Quarantine::open(topology.state_dir(&self.name)))
    }
}

impl Decision {
    /// One wrong id does not keep the others from their decision.
    fn apply(
        self,
        global: &Global,
        done: &str,
        decide: fn(&Quarantine, &str) -> Result<(), QuarantineError>,
    ) -> Result<(), Failure> {
        let quarantine = self.owner.open(global)?;
        let failures = self.ids.iter().filter_map(|id| {
            decide(&quarantine, id).map(|()| tracing::info!("{done} {}", id.trim())).err()
        });
        failures.map(Failure::from).reduce(|all, next| all.note(next.message)).map_or(Ok(()), Err)
    }
}

impl From<QuarantineError> for Failure {
    fn from(error: QuarantineError) -> Self {
        match error {
            QuarantineError::NotHeld(_) => Self::usage(error),
            _ => Self::other(error),
        }
    }
}

fn summary(held: &Held) -> String {
    let Held { id, to, tier, size, .. } = held;
    let checks: Vec<String> = held.findings.iter().map(|found| visible(&found.check)).collect();
    let at = humantime::format_rfc3339_seconds(held.held_at);
    let checks = checks.join(", ");
    format!("{id}  {}  {at}  to {to}  {tier}  {size} bytes  {checks}", status(held))
}

fn page(held: &Held, payload: &Payload) -> String {
    let mut page = Page::default();
    page.field("id", &held.id);
    page.field("to", &held.to);
    page.field("status", status(held));
    page.field("held at", humantime::format_rfc3339_seconds(held.held_at));
    page.field("tier", held.tier);
    page.labels(payload);
    held.findings.iter().for_each(|finding| page.field("finding", finding));
    page.ending_with(payload)
}

fn status(held: &Held) -> &'static str {
    if held.released { "released" } else { "held" }
}

#[derive(Serialize)]
struct Record<'a> {
    id: String,
    from: &'a str,
    to: String,
    status: &'static str,
    held_at: String,
    size: u64,
    #[serde(flatten)]
    marks: Marks<'a>,
    #[serde(flatten)]
    contents: Option<Contents<'a>>,
}

fn print_json(held: &Held, payload: Option<&Payload>) -> Result<(), Failure> {
    let record = Record {
        id: held.id.to_string(),
        from: held.id.lane.sender.as_str(),
        to: held.to.to_string(),
        status: status(held),
        held_at: humantime::format_rfc3339_millis(held.held_at).to_string(),
        size: held.size,
        marks: Marks::new(Some(held.tier), payload, &held.findings),
        contents: payload.map(Contents::of),
    };
    review::print_json(&record)
}
