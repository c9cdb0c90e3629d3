//! Sends the input. A transfer submits the messages for one address as they are read, while it
//! collects their outcomes in the same order.

use std::{
    cell::Cell,
    collections::BTreeSet,
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::future::join_all;
use mirrornet_topology::wording;
use tokio::{
    sync::{Mutex, mpsc},
    task::coop::unconstrained,
};
use tokio_util::sync::CancellationToken;

use super::{json::JsonLines, progress::TransferBar};
use crate::cli::{
    connectivity,
    failure::{Failure, Result},
    input::{Input, InputMessage},
    options::{guard::Labeller, headers::OutgoingHeaders},
    output::AsyncStdout,
};
use crate::{Address, Agent, Answer, Lane, LaneOptions, Pending, SendError};

/// The most messages to one address whose outcome has yet to be reported, at about 200 bytes each.
const MAX_IN_FLIGHT: usize = 1 << 18;
/// How long the outcomes that have come get to be written out after a signal.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);

/// What the transfers of one command share.
pub(crate) struct SendJob<'a> {
    pub agent: &'a Agent,
    pub options: LaneOptions,
    pub labeller: Labeller,
    pub headers: OutgoingHeaders,
    pub lines: bool,
    /// Standard output, with `--json`.
    pub json: Option<Mutex<AsyncStdout>>,
    pub progress: TransferBar,
    pub submitted_bytes: Cell<u64>,
    pub stop: CancellationToken,
}

pub(crate) struct Transfer<'a> {
    job: &'a SendJob<'a>,
    lane: Lane,
    /// Its address, if there are others to tell it from.
    label: Option<&'a Address>,
    submitted: Cell<u64>,
    /// How many messages got as far as was asked, before any that did not.
    sent: Cell<u64>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn open(job: &'a SendJob<'a>, to: &'a Address, labelled: bool) -> Result<Self> {
        let lane = job.agent.lane(&to.to_string(), job.options.clone())?;
        let label = labelled.then_some(to);
        Ok(Self { job, lane, label, submitted: Cell::new(0), sent: Cell::new(0) })
    }

    pub(crate) async fn run(self, input: Input) -> Result {
        let (queue, pending) = mpsc::channel(MAX_IN_FLIGHT);
        let stop = &self.job.stop;
        // Bad input or a signal ends the input, and lets the messages before it finish. A failed
        // message ends the input at once.
        let submit = async { Ok(stop.run_until_cancelled(self.submit(input, queue)).await) };
        let both = async { tokio::try_join!(submit, unconstrained(self.collect(pending))) };
        let stored_after_signal = async {
            stop.cancelled().await;
            self.lane.flush().await;
            tokio::time::sleep(OUTPUT_TIMEOUT).await;
        };
        let result = tokio::select! {
            biased;
            result = both => result.map(|(submitted, ())| submitted),
            () = stored_after_signal => Ok(None),
        };
        if result.is_err() {
            self.lane.flush().await;
        }
        let result = result.and_then(|done| done.unwrap_or(Err(Failure::other("interrupted"))));
        result.map_err(|failure| self.with_progress(failure, self.job.stop.is_cancelled()))
    }

    async fn submit(&self, mut input: Input, queue: mpsc::Sender<(u64, Pending)>) -> Result {
        while let Some(messages) = input.recv().await {
            // The links get no turn within one read, so that its lines share a round.
            unconstrained(async {
                for (line, payload) in messages? {
                    let size = payload.bytes().len() as u64;
                    let payload = self.job.headers.apply(self.job.labeller.apply(payload), line);
                    let pending =
                        self.lane.submit(payload).await.map_err(|e| self.failure(line, e))?;
                    self.submitted.update(|count| count + 1);
                    self.job.submitted_bytes.update(|bytes| bytes + size);
                    queue.send((line, pending)).await.ok();
                }
                Ok::<_, Failure>(())
            })
            .await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn collect(&self, mut queue: mpsc::Receiver<(u64, Pending)>) -> Result {
        let mut json = JsonLines::new(self.job.json.as_ref(), self.label);
        let mut warned = false;
        while let Some((line, mut pending)) = queue.recv().await {
            let outcome = match Pin::new(&mut pending).poll(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => {
                    json.flush().await?;
                    pending.await
                }
            };
            let sent = match outcome {
                Ok(sent) => sent,
                Err(error) => return json.flush().await.and(Err(self.failure(line, error))),
            };
            self.sent.update(|count| count + 1);
            let report = &sent.report;
            if !warned && !report.delivered() && report.stored() < report.routes().len() {
                let to = self.label.map(|to| format!("{to}: ")).unwrap_or_default();
                self.job.progress.suspend(|| tracing::warn!("{to}{report}"));
                warned = true;
            }
            json.push(&sent);
            if queue.is_empty() || json.is_full() {
                json.flush().await?;
            }
        }
        Ok(())
    }

    fn failure(&self, line: u64, error: SendError) -> Failure {
        let hint = match &error {
            SendError::NoQuorum(report) => connectivity::hint_if_down(self.job.agent, |relay| {
                let route = report.routes().iter().find(|route| route.relay == *relay)?;
                Some(matches!(route.answer, Answer::Unreachable(_)))
            }),
            _ => None,
        };
        let failure = Failure::from(error).notes(hint);
        if self.job.lines { failure.at(format_args!("line {line}")) } else { failure }
    }

    /// Adds how far the transfer got.
    fn with_progress(&self, failure: Failure, interrupted: bool) -> Failure {
        let sent = self.sent.get();
        let unsure = self.submitted.get() - self.sent.get();
        let were = if sent == 1 { "was" } else { "were" };
        let sent = format!("{} {were} sent", wording::count(sent, "message"));
        match unsure {
            _ if !self.job.lines && !interrupted => failure,
            0 => failure.note(format_args!("{sent}.")),
            _ => failure.note(format_args!("{sent}, and {unsure} more may or may not arrive.")),
        }
    }
}

/// Sends one input to several addresses at once. Each succeeds or fails by itself, and a failure has
/// the exit code of the first address that failed, in the order given.
pub(crate) async fn send_to_several(
    job: &SendJob<'_>,
    addresses: &[Address],
    input: Input,
) -> Result {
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
        wording::list(outcomes.filter(|(_, result)| result.is_err() == failed).map(|(to, _)| to))
    };
    let failed = those(true);
    let sent = those(false);
    if sent.is_empty() {
        return Err(Failure::new(exit, format!("sending failed for {failed}")));
    }
    Err(Failure::new(exit, format!("sent to {sent}, but failed for {failed}")))
}

/// Reports a failure at once, since the other addresses may go on for long.
async fn send_one(job: &SendJob<'_>, to: &Address, input: Input) -> Result {
    let result = async { Transfer::open(job, to, true)?.run(input).await }.await;
    if let Err(failure) = &result {
        job.progress.suspend(|| tracing::error!("{to}: {}", failure.message));
        let mut json = JsonLines::new(job.json.as_ref(), Some(to));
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
