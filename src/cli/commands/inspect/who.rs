//! `mirror who`

use mirrornet_topology::wording;
use tokio_util::sync::CancellationToken;

use super::{print_json, print_paragraphs, remarks_on, run_as};
use crate::cli::{
    failure::Result,
    options::{AgentOptions, GlobalOptions},
    output::table,
};
use crate::{Address, Name, Presence};

/// Show which agents are online, and which addresses they serve
///
/// An agent sees those that it may write to. With `may_inspect` it sees them all.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror who --as alice")]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Print a JSON object for each agent
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    run_as(&args.agent, global, stop, async |agent| {
        let agents = agent.who().await?;
        let remarks = remarks_on(&agents);
        if args.json {
            return print_json(&agents.rows, &remarks);
        }
        let rows = agents.rows.iter().map(|presence| cells(presence, agent.name()));
        print_paragraphs(&[table::of(["AGENT", "STATE", "SERVING", ""], rows), remarks.join("\n")])
    })
    .await
}

fn cells(presence: &Presence, asker: &Name) -> [String; 4] {
    let Presence { agent, online, inboxes, complete, differs, .. } = presence;
    let state = match online {
        Some(true) if agent == asker => "online (you)",
        Some(true) => "online",
        Some(false) => "offline",
        None => "unknown",
    };
    let served = inboxes.iter().map(|(inbox, &consumers)| {
        let address = Address { agent: agent.clone(), inbox: inbox.clone() };
        if consumers > 1 {
            let bound = if *complete { "" } else { "at least " };
            format!("{address} ({bound}{consumers} consumers)")
        } else {
            address.to_string()
        }
    });
    [
        agent.to_string(),
        state.into(),
        if inboxes.is_empty() { "-".into() } else { served.collect::<Vec<_>>().join(", ") },
        if differs.is_empty() {
            String::new()
        } else {
            format!("outvoted: {}", wording::list(differs))
        },
    ]
}
