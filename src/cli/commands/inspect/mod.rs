//! `mirror queues`, `who`, `trace` and `purge`, and what their output has in common.

pub(super) mod purge;
pub(super) mod queues;
pub(super) mod trace;
pub(super) mod who;

use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent, connectivity,
    failure::{Exit, Failure, Result},
    options::{AgentOptions, GlobalOptions},
    output,
};
use crate::{Agent, Listing, RelayAnswer};

/// Runs `work` as the agent, and closes that.
async fn run_as(
    options: &AgentOptions,
    global: &GlobalOptions,
    stop: CancellationToken,
    work: impl AsyncFnOnce(&Agent) -> Result,
) -> Result {
    let agent = agent::start(options.builder(global), &stop).await?;
    let result = stop.run_until_cancelled(work(&agent)).await;
    let result = result.unwrap_or_else(|| Err(Failure::other("interrupted")));
    let hint =
        |failure: &Failure| connectivity::hint(&agent).filter(|_| failure.exit == Exit::NoQuorum);
    let result = result.map_err(|failure| failure.clone().notes(hint(&failure)));
    agent::close(&agent, result).await
}

/// Prints a line of JSON for each row, and logs the `remarks`.
fn print_json<T: Serialize>(rows: &[T], remarks: &[String]) -> Result {
    remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
    let lines: String = rows.iter().map(output::json_line).collect::<Result<_>>()?;
    if lines.is_empty() { Ok(()) } else { output::print(lines) }
}

/// Prints paragraphs with an empty line between them, leaving out those that are empty.
fn print_paragraphs(paragraphs: &[String]) -> Result {
    let paragraphs = paragraphs.iter().map(|text| text.trim_end()).filter(|text| !text.is_empty());
    output::print(paragraphs.collect::<Vec<_>>().join("\n\n"))
}

/// A sentence on each relay that did not answer or that differs.
fn remarks(relays: &[RelayAnswer]) -> Vec<String> {
    let sentence = |it: &RelayAnswer| {
        let differs = it.differs.as_ref().map(|how| format!("{} differs: it {how}.", it.relay));
        differs.or(it.problem.as_ref().map(|problem| format!("{} {problem}.", it.relay)))
    };
    let mut remarks: Vec<_> = relays.iter().filter_map(sentence).collect();
    if relays.iter().any(|relay| relay.differs.is_some()) {
        remarks.push(
            "A relay that differs is outvoted. It is lying, or has been out of some agent's reach."
                .into(),
        );
    }
    remarks
}

/// The same, and whether rows may be missing.
fn remarks_on<T>(listing: &Listing<T>) -> Vec<String> {
    let mut remarks = remarks(&listing.relays);
    if !listing.complete {
        remarks.push(
            "There may be more: too few relays agree on the rest, or it is too long to list."
                .into(),
        );
    }
    remarks
}

fn age(time: SystemTime) -> String {
    roughly(time.elapsed().unwrap_or_default())
}

/// A duration in its two largest units, such as `3m 20s`.
fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
