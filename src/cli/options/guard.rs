//! The options with which commands label what they send and guard what they receive.
//!
//! Their heading carries over to the options that follow, so a command lists them last.

use std::{env, time::Duration};

use super::duration;
use crate::cli::{
    failure::{Failure, Result},
    log,
};
use crate::{Agent, AgentBuilder, Check, Context, Grant, InboxOptions, Kind, Name, Payload, Tier};

/// `serve` sets this variable for its command, so that whatever that sends inherits the message's
/// tier.
pub(crate) const DERIVED_FROM_VARIABLE: &str = "MIRROR_DERIVED_FROM";

/// Says what a payload is and where it came from.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Guard")]
pub(crate) struct LabelOptions {
    /// Name the contract that the outgoing message follows, such as summary/1
    #[arg(long, value_name = "NAME/VERSION")]
    kind: Option<Kind>,
    /// Declare something that the outgoing message was made from, such as
    /// untrusted:https://example.org. Repeat it for each source
    #[arg(long = "source", value_name = "TIER:NAME", value_parser = source)]
    sources: Vec<(Tier, String)>,
}

impl LabelOptions {
    pub(crate) fn apply(&self, payload: Payload) -> Payload {
        let payload = self.kind.clone().into_iter().fold(payload, Payload::with_kind);
        self.sources.iter().fold(payload, |payload, (tier, name)| payload.with_source(name, *tier))
    }
}

/// All that `send` and `request` can put on a message.
#[derive(clap::Args)]
pub(crate) struct OutgoingOptions {
    #[command(flatten)]
    labels: LabelOptions,
    #[command(flatten)]
    conversation: ContextOption,
    /// Attach a grant, as `mirror grant issue` printed it
    #[arg(long, value_name = "TOKEN")]
    grant: Option<String>,
}

/// [`OutgoingOptions`] with the grant verified, and with the source that a surrounding `serve` set.
pub(crate) struct Labeller {
    labels: LabelOptions,
    context: Option<Context>,
    grant: Option<Grant>,
}

impl OutgoingOptions {
    pub(crate) fn labeller(&self, agent: &Agent) -> Result<Labeller> {
        let mut labels = self.labels.clone();
        labels.sources.extend(inherited_source()?);
        let grant = self.grant.as_ref().map(|token| agent.read_grant(token)).transpose();
        let grant = grant.map_err(|error| Failure::from(error).at("--grant"))?;
        Ok(Labeller { labels, context: self.conversation.context, grant })
    }
}

impl Labeller {
    pub(crate) fn apply(&self, payload: Payload) -> Payload {
        let payload = self.labels.apply(payload);
        let payload = self.context.into_iter().fold(payload, Payload::with_context);
        self.grant.iter().fold(payload, |payload, grant| grant.attach(payload))
    }
}

/// What `recv` and `serve` require of a message.
#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
pub(crate) struct IncomingOptions {
    /// Reject a message if its sender or any of its sources is below this tier of trust
    #[arg(long, value_name = "TIER")]
    min_tier: Option<Tier>,
    #[command(flatten)]
    conversation: ContextOption,
}

impl IncomingOptions {
    pub(crate) fn add_to(&self, options: InboxOptions) -> InboxOptions {
        let options = self.min_tier.into_iter().fold(options, InboxOptions::min_tier);
        self.conversation.context.into_iter().fold(options, InboxOptions::context)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
struct ContextOption {
    /// The id of a conversation. Outgoing messages are bound to it, and incoming ones must be
    #[arg(long, value_name = "TEXT", value_parser = context)]
    context: Option<Context>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
pub(crate) struct CheckOptions {
    /// Have this shell command judge each incoming message, by printing pass, flag, hold or reject.
    /// Repeat it for each check
    #[arg(long = "check", value_name = "NAME=COMMAND", value_parser = check)]
    checks: Vec<Check>,
    /// Quarantine the message if a check takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    check_timeout: Duration,
}

impl CheckOptions {
    pub(crate) fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    pub(crate) fn add_to(&self, builder: AgentBuilder) -> AgentBuilder {
        let checks = self.checks.iter().map(|check| check.clone().timeout(self.check_timeout));
        checks.fold(builder, AgentBuilder::check)
    }
}

/// The source that a surrounding `serve` has set, if there is one.
pub(crate) fn inherited_source() -> Result<Option<(Tier, String)>> {
    let text = env::var_os(DERIVED_FROM_VARIABLE).filter(|text| !text.is_empty());
    let source = text.map(|text| source(&text.to_string_lossy())).transpose();
    source.map_err(|why| Failure::usage(why).at(DERIVED_FROM_VARIABLE))
}

fn source(text: &str) -> Result<(Tier, String), String> {
    let (tier, name) =
        text.split_once(':').ok_or("write a tier, a colon and a name, as in untrusted:web")?;
    Ok((tier.parse::<Tier>().map_err(|error| error.to_string())?, name.into()))
}

/// An empty id is more likely an unset variable than a conversation.
fn context(text: &str) -> Result<Context, &'static str> {
    (!text.is_empty()).then(|| Context::of(text)).ok_or("a conversation's id cannot be empty")
}

fn check(text: &str) -> Result<Check, String> {
    let parts = text.split_once('=').filter(|(_, command)| !command.trim().is_empty());
    let (name, command) =
        parts.ok_or("write a name, an equals sign and a command, as in judge=./judge.sh")?;
    let name = name.parse::<Name>().map_err(|error| error.to_string())?;
    Ok(Check::command_with(name.as_str(), "sh", ["-c", command], log::children::stderr))
}
