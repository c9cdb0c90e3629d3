//! The options with which commands label what they send and guard what they receive.

use std::time::Duration;

use mirrornet::{Check, Context, InboxOptions, Kind, Message, Name, Payload, Tier};

use mirrornet_topology::Topology;

use crate::cli::{Exit, Failure, duration};

/// Set by `serve` for its command, so that whatever that sends inherits the message's tier.
const DERIVED_FROM: &str = "MIRROR_DERIVED_FROM";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct Labels {
    /// The contract that what is sent keeps, such as summary/1
    #[arg(long, value_name = "NAME/VERSION")]
    kind: Option<Kind>,
    /// Something that it was made from, such as untrusted:https://example.org. May be repeated
    #[arg(long = "source", value_name = "TIER:NAME", value_parser = source)]
    sources: Vec<(Tier, String)>,
}

impl Labels {
    /// Adds the source that a surrounding `serve` has set.
    pub fn inherited(mut self) -> Result<Self, Failure> {
        if let Some(text) = std::env::var_os(DERIVED_FROM).filter(|text| !text.is_empty()) {
            let source = source(&text.to_string_lossy());
            self.sources.push(source.map_err(|why| Failure::usage(why).at(DERIVED_FROM))?);
        }
        Ok(self)
    }

    pub fn put_on(&self, payload: Payload, context: Option<Context>) -> Payload {
        let payload = self.kind.clone().into_iter().fold(payload, Payload::with_kind);
        let payload = context.into_iter().fold(payload, Payload::with_context);
        self.sources.iter().fold(payload, |payload, (tier, name)| payload.with_source(name, *tier))
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct Conversation {
    /// The conversation, by its id: what is sent is bound to it, and what is received must be
    #[arg(long, value_name = "TEXT", value_parser = context)]
    pub context: Option<Context>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct Door {
    /// Reject messages whose effective tier is lower
    #[arg(long, value_name = "TIER")]
    min_tier: Option<Tier>,
    #[command(flatten)]
    conversation: Conversation,
}

impl Door {
    pub fn add_to(&self, options: InboxOptions) -> InboxOptions {
        let options = self.min_tier.into_iter().fold(options, InboxOptions::min_tier);
        self.conversation.context.into_iter().fold(options, InboxOptions::context)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct Checks {
    /// Give each message that comes to this shell command, which prints pass, flag, hold or reject.
    /// May be repeated
    #[arg(long = "check", value_name = "NAME=COMMAND", value_parser = check)]
    checks: Vec<Check>,
    /// How long a check may take before the message is held
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    check_timeout: Duration,
}

impl Checks {
    pub fn all(&self) -> Vec<Check> {
        self.checks.iter().map(|check| check.clone().timeout(self.check_timeout)).collect()
    }
}

/// What a served command learns from the guard.
pub fn environment(message: &Message) -> [(&'static str, String); 4] {
    let tier = message.tier();
    let payload = message.payload();
    let flags: Vec<&str> = message.flags().iter().map(|flag| flag.check.as_str()).collect();
    let source =
        (!payload.sources().is_empty()).then(|| format!("{tier}:message {}", message.id()));
    [
        ("MIRROR_TIER", tier.to_string()),
        ("MIRROR_KIND", payload.kind().map(Kind::to_string).unwrap_or_default()),
        ("MIRROR_FLAGS", flags.join(",")),
        (DERIVED_FROM, source.unwrap_or_default()),
    ]
}

/// The guard would stop the packets of such a tunnel anyway. This says why, and at once.
pub fn allows_tunnel(topology: &Topology, one: &Name, other: &Name) -> Result<(), Failure> {
    let policy = topology.policy();
    for (from, to) in [(one, other), (other, one)] {
        let why = policy.objection(from, to).or_else(|| {
            let why = format!("{to} has contracts or a quarantine, which cannot read a stream");
            policy.rules(to).screens().then_some(why)
        });
        if let Some(why) = why {
            return Err(Failure::new(Exit::Refused, why).at("a tunnel sends both ways"));
        }
    }
    Ok(())
}

fn source(text: &str) -> Result<(Tier, String), String> {
    let (tier, name) = text.split_once(':').ok_or("write a tier, a colon and a name")?;
    Ok((tier.parse::<Tier>().map_err(|error| error.to_string())?, name.into()))
}

/// An empty id is more likely an unset variable than a conversation.
fn context(text: &str) -> Result<Context, &'static str> {
    (!text.is_empty()).then(|| Context::of(text)).ok_or("a conversation's id cannot be empty")
}

fn check(text: &str) -> Result<Check, String> {
    let parts = text.split_once('=').filter(|(_, command)| !command.trim().is_empty());
    let (name, command) = parts.ok_or("write a name, an equals sign and a command")?;
    let name = name.parse::<Name>().map_err(|error| error.to_string())?;
    Ok(Check::command_with(name.as_str(), "sh", ["-c", command], crate::cli::log::children::stderr))
}
