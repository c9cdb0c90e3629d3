//! `mirror quarantine`

use std::path::PathBuf;

use serde::Serialize;

use crate::cli::{
    escape,
    failure::{Failure, Result},
    options::GlobalOptions,
    output::{
        self,
        json::{self, AsString, ContentFields, GuardFields, HeaderFields},
        review::ReviewPage,
    },
};
use crate::{ConnectError, Held, Name, Payload, Quarantine, QuarantineError};

const EXAMPLES: &str = "\
Examples:
  mirror quarantine list --as bob
  mirror quarantine show --as bob ID
  mirror quarantine release --as bob ID";

/// Review the messages that an agent's guard has held for a person to decide on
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
    /// List held messages, oldest first, with the id at the start of each line
    #[command(after_help = "Example:\n  mirror quarantine list --as bob")]
    List {
        #[command(flatten)]
        owner: QuarantineOptions,
        /// Print a JSON object for each message
        #[arg(long)]
        json: bool,
    },
    /// Show why a message is held, and its headers and payload with invisible characters escaped
    #[command(after_help = "Example:\n  mirror quarantine show --as bob ID")]
    Show {
        #[command(flatten)]
        owner: QuarantineOptions,
        /// The id of the held message
        id: String,
        /// Print a JSON object with the exact payload
        #[arg(long)]
        json: bool,
    },
    /// Deliver held messages to their inboxes
    #[command(after_help = "Example:\n  mirror quarantine release --as bob ID")]
    Release(Selection),
    /// Delete held messages
    #[command(after_help = "Example:\n  mirror quarantine discard --as bob ID")]
    Discard(Selection),
}

#[derive(clap::Args)]
struct QuarantineOptions {
    /// The agent whose quarantine to open [default: the one in MIRROR_CREDENTIALS]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<Name>,
    /// Its state directory [default: MIRROR_STATE, or state/NAME beside the topology]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    owner: QuarantineOptions,
    /// The ids of the held messages
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

pub(crate) fn run(args: Args, global: &GlobalOptions) -> Result {
    match args.command {
        Command::List { owner, json } => {
            let all = owner.open(global)?.list()?;
            if all.is_empty() {
                let name = global.locate(owner.name.as_ref(), owner.state.as_ref())?.name;
                tracing::info!("{name} has no held messages");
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
        Command::Release(selection) => selection.apply(global, "released", |q, id| q.release(id)),
        Command::Discard(selection) => selection.apply(global, "discarded", |q, id| q.discard(id)),
    }
}

impl QuarantineOptions {
    fn open(&self, global: &GlobalOptions) -> Result<Quarantine> {
        let options = global.locate(self.name.as_ref(), self.state.as_ref())?;
        if let Some(state) = &options.state {
            let missing = || Failure::usage(format_args!("there is no directory {state:?}"));
            return state.is_dir().then(|| Quarantine::open(state)).ok_or_else(missing);
        }
        let topology = options.load_topology()?;
        topology
            .agent(&options.name)
            .ok_or_else(|| ConnectError::NotListed(options.name.clone()))?;
        Ok(Quarantine::open(topology.state_dir(&options.name)))
    }
}

impl Selection {
    /// One wrong id does not keep the others from being decided.
    fn apply(
        self,
        global: &GlobalOptions,
        done: &str,
        decide: fn(&Quarantine, &str) -> Result<(), QuarantineError>,
    ) -> Result {
        let quarantine = self.owner.open(global)?;
        let failures = self.ids.iter().filter_map(|id| {
            decide(&quarantine, id).map(|()| tracing::info!("{done} {}", id.trim())).err()
        });
        Failure::join(failures.map(Failure::from))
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
    let checks: Vec<String> =
        held.findings.iter().map(|found| escape::invisible(&found.check)).collect();
    let at = humantime::format_rfc3339_seconds(held.held_at);
    let checks = checks.join(", ");
    format!("{id}  {}  {at}  to {to}  {tier}  {size} bytes  {checks}", status(held))
}

fn page(held: &Held, payload: &Payload) -> String {
    let mut page = ReviewPage::default();
    page.field("id", &held.id);
    page.field("to", &held.to);
    page.field("status", status(held));
    page.field("held at", humantime::format_rfc3339_seconds(held.held_at));
    page.field("tier", held.tier);
    page.labels(payload);
    page.headers(&held.headers, held.idempotency_key.as_ref());
    held.findings.iter().for_each(|finding| page.field("finding", finding));
    page.ending_with(payload)
}

fn status(held: &Held) -> &'static str {
    if held.released { "released" } else { "held" }
}

#[derive(Serialize)]
struct HeldJson<'a> {
    id: String,
    from: &'a str,
    to: String,
    status: &'static str,
    held_at: AsString<humantime::Rfc3339Timestamp>,
    size: u64,
    #[serde(flatten)]
    guard: GuardFields<'a>,
    #[serde(flatten)]
    content: Option<ContentFields<'a>>,
}

fn print_json(held: &Held, payload: Option<&Payload>) -> Result {
    let headers = HeaderFields::new(&held.headers, held.idempotency_key.as_ref());
    output::print_json(&HeldJson {
        id: held.id.to_string(),
        from: held.id.lane.sender.as_str(),
        to: held.to.to_string(),
        status: status(held),
        held_at: json::time(held.held_at),
        size: held.size,
        guard: GuardFields::new(Some(held.tier), payload, &held.findings),
        content: payload.map(|payload| ContentFields::new(payload, headers)),
    })
}
