//! `mirror queues`

use indicatif::HumanBytes;
use mirrornet_common::{Limits, Network};
use mirrornet_topology::wording;
use tokio_util::sync::CancellationToken;

use super::{age, print_json, print_paragraphs, remarks_on, run_as};
use crate::cli::{
    agent,
    failure::Result,
    options::{AgentOptions, GlobalOptions},
    output::table,
};
use crate::{Agent, Figure, Listing, Name, Queue, Quota};

/// The most full queues that are explained. The table marks them all.
const MAX_EXPLAINED: usize = 10;

/// Show how many messages wait, from whom and for how long, and which queues are full
///
/// An agent sees its own mail, sent and waiting. With `may_inspect` it sees everyone's.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror queues alice --as ops")]
pub(crate) struct Args {
    /// Show only the mail from this agent and to it
    #[arg(value_name = "AGENT")]
    subject: Option<Name>,
    #[command(flatten)]
    agent: AgentOptions,
    /// Print a JSON object for each queue
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    run_as(&args.agent, global, stop, async |agent| {
        let queues = agent.queues(args.subject.as_ref().map(Name::as_str)).await?;
        let remarks = remarks_on(&queues);
        if args.json {
            return print_json(&queues.rows, &remarks);
        }
        let network = agent::network(agent);
        let full = queues.rows.iter().filter_map(|queue| refusal(queue, &network.limits));
        print_paragraphs(&[
            rows(&queues.rows),
            summary(&queues, agent, &network, args.subject.as_ref()),
            full.take(MAX_EXPLAINED).collect(),
            remarks.join("\n"),
        ])
    })
    .await
}

fn rows(queues: &[Queue]) -> String {
    let cells = |queue: &Queue| {
        let full = queue.full.map(|quota| format!("full ({quota})"));
        let differs = (!queue.differs.is_empty())
            .then(|| format!("outvoted: {}", wording::list(&queue.differs)));
        let oldest = queue.oldest.map(age);
        [
            queue.to.to_string(),
            queue.from.to_string(),
            figure(queue.messages, |messages| messages.to_string()),
            figure(queue.bytes, |bytes| HumanBytes(bytes).to_string()),
            oldest.unwrap_or(if queue.messages.at_most == 0 { "-" } else { "unknown" }.into()),
            full.into_iter().chain(differs).collect::<Vec<_>>().join("; "),
        ]
    };
    table::of(["TO", "FROM", "MESSAGES", "BYTES", "OLDEST", ""], queues.iter().map(cells))
}

/// A number, or the bounds of one that is not known.
fn figure(figure: Figure, show: fn(u64) -> String) -> String {
    match figure.value() {
        Some(value) => show(value),
        None => format!("unknown (at least {})", show(figure.at_least)),
    }
}

fn summary(
    queues: &Listing<Queue>,
    agent: &Agent,
    network: &Network,
    subject: Option<&Name>,
) -> String {
    let total = |dead: bool| {
        let rows = queues.rows.iter().filter(|queue| queue.is_dead_letters() == dead);
        rows.map(|queue| queue.messages.at_least).fold(0, u64::saturating_add)
    };
    let is_exact = queues.complete && queues.rows.iter().all(|it| it.messages.value().is_some());
    let mut text = match (total(false), is_exact) {
        (0, true) => "No mail is waiting".into(),
        (0, false) => "No mail is known to be waiting".into(),
        (1, true) => "1 message is waiting".into(),
        (1, false) => "At least 1 message is waiting".into(),
        (many, true) => format!("{many} messages are waiting"),
        (many, false) => format!("At least {many} messages are waiting"),
    };
    let name = agent.name();
    let may_inspect = network.policy.rights(name).may_inspect;
    match subject.filter(|&subject| may_inspect || subject != name) {
        Some(subject) if may_inspect => text += &format!(" from or to {subject}."),
        Some(subject) => {
            text += &format!(" between {name} and {subject}. Seeing more takes `may_inspect`.")
        }
        None if may_inspect => text += ".",
        None => text += &format!(" from or to {name}."),
    }
    match total(true) {
        0 => text,
        1 => text + " There is 1 dead letter: see `mirror dead list`.",
        many => format!("{text} There are {many} dead letters: see `mirror dead list`."),
    }
}

/// Why a queue takes no more, and what to do about that.
fn refusal(queue: &Queue, limits: &Limits) -> Option<String> {
    let Queue { to, from, .. } = queue;
    let quota = queue.full?;
    let own = format!("{from}'s mail to {} has reached", to.agent);
    let share = format!("{from} has used up its share of");
    let (reason, limit) = match quota {
        Quota::MailboxRounds => (own, limits.mailbox_rounds),
        Quota::MailboxBytes => (own, limits.mailbox_bytes),
        Quota::RelayRounds => (share, limits.relay_rounds),
        Quota::RelayBytes => (share, limits.relay_bytes),
        _ => (share, limits.volatile_bytes),
    };
    let remedy = match queue.is_dead_letters() {
        true => format!("Retry or discard them with `mirror dead`, as {from}"),
        false => format!("Have {} read it, run `mirror purge {to} --from {from}`", to.agent),
    };
    Some(format!(
        "Sends from {from} to {to} are refused: {reason} {quota} = {limit}.\n  {remedy}, or raise the limit.\n"
    ))
}
