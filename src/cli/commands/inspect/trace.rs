//! `mirror trace`

use std::time::SystemTime;

use tokio_util::sync::CancellationToken;

use super::{age, print_json, print_paragraphs, remarks, roughly, run_as};
use crate::cli::{
    agent,
    failure::Result,
    options::{AgentOptions, GlobalOptions},
};
use crate::{MessageId, MessageState, Trace};

/// Say what has become of a message: waiting, delivered, rejected, expired or unknown
///
/// An agent can trace what it sent or was sent. With `may_inspect` it can trace any message.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror trace ID --as alice")]
pub(crate) struct Args {
    /// The message's id, as `mirror send --json` prints it
    id: MessageId,
    #[command(flatten)]
    agent: AgentOptions,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    run_as(&args.agent, global, stop, async |agent| {
        let trace = agent.trace(&args.id.to_string()).await?;
        let remarks = remarks(&trace.relays);
        if args.json {
            return print_json(&[trace], &remarks);
        }
        let name = agent.name();
        let sees_it =
            *name == args.id.lane.sender || agent::network(agent).policy.rights(name).may_inspect;
        print_paragraphs(&[
            format!("{}: {}", trace.state, story(&trace, sees_it)),
            remarks.join("\n"),
        ])
    })
    .await
}

/// `sees_it` is whether the asker may know of the message whoever it was sent to.
fn story(trace: &Trace, sees_it: bool) -> String {
    let from = &trace.id.lane.sender;
    let Some(to) = &trace.to else {
        let hidden = if sees_it { "" } else { " Tracing others' mail takes `may_inspect`." };
        return format!(
            "no majority of the relays knows this id. It was never sent, or they have restarted \
             or forgotten it since it was settled.{hidden}"
        );
    };
    let receiver = &to.agent;
    match (trace.state, &trace.purged_by, trace.sent_at.zip(trace.expires_at)) {
        (_, Some(by), _) => format!("{from} sent it to {to}, and {by} purged it."),
        (_, _, Some((sent_at, expires_at))) => format!(
            "{from} sent it to {to} {} ago, and {receiver} has not acknowledged it. It expires in {}.",
            age(sent_at),
            roughly(expires_at.duration_since(SystemTime::now()).unwrap_or_default())
        ),
        (MessageState::Delivered, ..) => {
            format!("{from} sent it to {to}, and {receiver} acknowledged it.")
        }
        (MessageState::Rejected, ..) => {
            format!("{from} sent it to {to}, and {receiver} rejected it.")
        }
        (MessageState::Expired, ..) => format!(
            "{from} sent it to {to}, and its time ran out before {receiver} acknowledged it."
        ),
        _ => format!(
            "{from} sent it to {to}, and {receiver} has settled it. Cover traffic hides how."
        ),
    }
}
