//! One input, sent to several addresses at once. Each succeeds or fails by itself.

use std::{collections::BTreeSet, convert::Infallible};

use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::transfer::{SendJob, Transfer};
use crate::Address;
use crate::cli::{
    failure::{Failure, Result},
    input::{Input, InputMessage},
    words,
};

/// A failure has the exit code of the first address that failed, in the order given.
pub(crate) async fn send(job: &SendJob<'_>, addresses: &[Address], input: Input) -> Result {
    let mut seen = BTreeSet::new();
    let addresses: Vec<_> = addresses.iter().filter(|to| seen.insert(*to)).collect();
    let (senders, copies): (Vec<_>, Vec<_>) = addresses.iter().map(|_| mpsc::channel(1)).unzip();
    let transfers = addresses.iter().zip(copies).map(|(to, copy)| send_one(job, to, copy));
    let results = tokio::select! {
        never = broadcast(input, senders) => match never {},
        results = join_all(transfers) => results,
    };
    let Some(exit) = results.iter().find_map(|result| Some(result.as_ref().err()?.exit)) else {
        return Ok(());
    };
    let those = |failed| {
        let outcomes = addresses.iter().zip(&results);
        words::list(outcomes.filter(|(_, result)| result.is_err() == failed).map(|(to, _)| to))
    };
    Err(match (those(true), those(false)) {
        (failed, sent) if sent.is_empty() => {
            Failure::new(exit, format!("sending failed for {failed}"))
        }
        (failed, sent) => Failure::new(exit, format!("sent to {sent}, but failed for {failed}")),
    })
}

/// Reports a failure at once, since the other addresses may go on for long.
async fn send_one(job: &SendJob<'_>, to: &Address, input: Input) -> Result {
    let result = async { Transfer::open(job, to, true)?.run(input).await }.await;
    if let Err(failure) = &result {
        job.progress.suspend(|| tracing::error!("{to}: {}", failure.message));
        let mut json = job.json.lines(Some(to));
        json.push_failure(failure);
        job.stop.run_until_cancelled(json.flush()).await.transpose()?;
    }
    result
}

/// Gives each transfer that is still running all of the input, at the pace of the slowest.
async fn broadcast(
    mut input: Input,
    senders: Vec<mpsc::Sender<Result<Vec<InputMessage>>>>,
) -> Infallible {
    while let Some(messages) = input.recv().await {
        for sender in &senders {
            sender.send(messages.clone()).await.ok();
        }
    }
    drop(senders);
    std::future::pending().await
}
