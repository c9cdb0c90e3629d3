//! Sends the input. A transfer submits the messages for one address as they are read, while it
//! collects their outcomes in the same order.

use std::{
    cell::Cell,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::FutureExt;
use mirrornet_common::topic::PREFIX;
use mirrornet_topology::wording;
use tokio::{
    sync::{Mutex, mpsc},
    task::coop::unconstrained,
};
use tokio_util::sync::CancellationToken;

use super::{json::JsonLines, progress::TransferBar};
use crate::cli::{
    agent, connectivity,
    failure::{Exit, Failure, Result},
    input::Input,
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
    /// Whether it goes on after a message that this recipient did not take.
    goes_on: bool,
    submitted: Cell<u64>,
    /// How many messages got as far as was asked, before any that ended the transfer.
    sent: Cell<u64>,
    /// How many it has gone on without, and the exit code of the first.
    missed: Cell<Option<(u64, Exit)>>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn open(job: &'a SendJob<'a>, to: &'a Address, labelled: bool) -> Result<Self> {
        let lane = job.agent.lane(&to.to_string(), job.options.clone()).map_err(|error| {
            let is_topic = matches!(&error, SendError::UnknownAgent(name)
                if agent::network(job.agent).policy.topics().contains_key(name));
            let hint = format!("To publish to that topic, write --to {PREFIX}{}.", to.agent);
            Failure::from(error).notes(is_topic.then_some(hint))
        })?;
        let label = labelled.then_some(to);
        Ok(Self {
            job,
            lane,
            label,
            goes_on: false,
            submitted: Cell::new(0),
            sent: Cell::new(0),
            missed: Cell::new(None),
        })
    }

    pub(crate) fn going_on(self, goes_on: bool) -> Self {
        Self { goes_on, ..self }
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
        let result =
            result.map_err(|failure| self.with_progress(failure, self.job.stop.is_cancelled()));
        let missed = self.missed.get().map(|(count, exit)| {
            let all = wording::count(self.submitted.get(), "message");
            Failure::new(exit, format!("{count} of {all} failed"))
        });
        Failure::join(result.err().into_iter().chain(missed))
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
        let mut is_missing = false;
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
                Err(error) if self.goes_on_after(&error) => {
                    let failure = self.failure(line, error);
                    self.note_missed(&failure, !mem::replace(&mut is_missing, true));
                    json.push_failure(&failure);
                    json.flush().await?;
                    continue;
                }
                Err(error) => return json.flush().await.and(Err(self.failure(line, error))),
            };
            if mem::take(&mut is_missing) {
                let to = self.prefix();
                self.job.progress.suspend(|| tracing::info!("{to}sent again from line {line} on"));
            }
            self.sent.update(|count| count + 1);
            let report = &sent.report;
            if !warned && !report.delivered() && report.stored() < report.routes().len() {
                let to = self.prefix();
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

    /// There is no going on once a route set is down, or its relays have shut this agent out.
    fn goes_on_after(&self, error: &SendError) -> bool {
        use SendError::*;
        self.goes_on
            && matches!(
                error,
                Refused(_) | Rejected(_) | Purged(_) | NotAll(_) | NotDelivered(_) | Expired
            )
            && !matches!(self.job.agent.connected().now_or_never(), Some(Err(_)))
    }

    /// Only the first of a run of failures is logged.
    fn note_missed(&self, failure: &Failure, is_first: bool) {
        let (count, exit) = self.missed.get().unwrap_or((0, failure.exit));
        self.missed.set(Some((count + 1, exit)));
        if is_first {
            self.job.progress.suspend(|| tracing::error!("{}{}", self.prefix(), failure.message));
        }
    }

    /// What a line of the log starts with.
    fn prefix(&self) -> String {
        self.label.map(|to| format!("{to}: ")).unwrap_or_default()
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
        let missed = self.missed.get().map_or(0, |(count, _)| count);
        let unsure = self.submitted.get() - sent - missed;
        let were = if sent == 1 { "was" } else { "were" };
        let sent = format!("{} {were} sent", wording::count(sent, "message"));
        match unsure {
            _ if !self.job.lines && !interrupted => failure,
            0 => failure.note(format_args!("{sent}.")),
            _ => failure.note(format_args!("{sent}, and {unsure} more may or may not arrive.")),
        }
    }
}
