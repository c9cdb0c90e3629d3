//! The messages for one address: submits them as they are read, while it collects their outcomes
//! in the same order.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use mirrornet::{Address, Agent, Answer, Lane, LaneOptions, Pending, SendError};
use mirrornet_topology::Topology;
use tokio::{sync::mpsc, task::coop::unconstrained};
use tokio_util::sync::CancellationToken;

use super::json::Output;
use crate::cli::{
    Failure, commands::send::progress::Progress, input::Item, local_relays::listen,
    options::guard::Labels, words,
};

/// The most messages to one address whose outcome has yet to be reported, at about 200 bytes each.
const IN_FLIGHT: usize = 1 << 18;
/// How long the outcomes that have come get to be written out after a signal.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub type Input = mpsc::Receiver<Result<Vec<Item>, Failure>>;

/// What the transfers of one command share.
pub struct Job<'a> {
    pub agent: &'a Agent,
    pub topology: &'a Topology,
    pub options: LaneOptions,
    pub labels: Labels,
    pub context: Option<mirrornet::Context>,
    pub grant: Option<mirrornet::Grant>,
    pub lines: bool,
    pub json: Output,
    pub progress: Progress,
    /// The size of the submitted payloads.
    pub bytes: Cell<u64>,
    pub stop: CancellationToken,
}

pub struct Transfer<'a> {
    job: &'a Job<'a>,
    lane: Lane,
    /// Its address, if there are others to tell it from.
    label: Option<&'a Address>,
    submitted: Cell<u64>,
    /// How many messages got as far as was asked, before any that did not.
    sent: Cell<u64>,
}

impl<'a> Transfer<'a> {
    pub fn open(job: &'a Job<'a>, to: &'a Address, labelled: bool) -> Result<Self, Failure> {
        let lane = job.agent.lane(&to.to_string(), job.options.clone())?;
        let label = labelled.then_some(to);
        Ok(Self { job, lane, label, submitted: Cell::new(0), sent: Cell::new(0) })
    }

    pub async fn run(self, input: Input) -> Result<(), Failure> {
        let (queue, pending) = mpsc::channel(IN_FLIGHT);
        let stop = &self.job.stop;
        // Bad input or a signal ends the input, and lets the messages before it finish. A failed
        // message ends the input at once.
        let submit = async { Ok(stop.run_until_cancelled(self.submit(input, queue)).await) };
        let both = async { tokio::try_join!(submit, unconstrained(self.collect(pending))) };
        let stored_after_signal = async {
            stop.cancelled().await;
            self.lane.flush().await;
            tokio::time::sleep(LAST_OUTPUT).await;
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
        result.map_err(|failure| self.account_for(failure, self.job.stop.is_cancelled()))
    }

    async fn submit(
        &self,
        mut input: Input,
        queue: mpsc::Sender<(u64, Pending)>,
    ) -> Result<(), Failure> {
        while let Some(items) = input.recv().await {
            // The links get no turn within one read, so that its lines share a round.
            unconstrained(async {
                for (line, payload) in items? {
                    let size = payload.bytes().len() as u64;
                    let payload = self.job.labels.put_on(payload, self.job.context);
                    let payload = self.job.grant.iter().fold(payload, |it, grant| grant.attach(it));
                    let pending =
                        self.lane.submit(payload).await.map_err(|e| self.failure(line, e))?;
                    self.submitted.update(|count| count + 1);
                    self.job.bytes.update(|bytes| bytes + size);
                    queue.send((line, pending)).await.ok();
                }
                Ok::<_, Failure>(())
            })
            .await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn collect(&self, mut queue: mpsc::Receiver<(u64, Pending)>) -> Result<(), Failure> {
        let mut json = self.job.json.lines(self.label);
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
            SendError::NoQuorum(report) => listen::hint(self.job.topology, |relay| {
                let route = report.routes().iter().find(|route| route.relay == *relay)?;
                Some(matches!(route.answer, Answer::Unreachable(_)))
            }),
            _ => None,
        };
        let failure = hint.into_iter().fold(Failure::from(error), Failure::note);
        if self.job.lines { failure.at(format_args!("line {line}")) } else { failure }
    }

    /// Adds how far the transfer got.
    fn account_for(&self, failure: Failure, interrupted: bool) -> Failure {
        let sent = self.sent.get();
        let unsure = self.submitted.get() - self.sent.get();
        let were = if sent == 1 { "was" } else { "were" };
        let sent = format!("{} {were} sent", words::count(sent, "message"));
        match unsure {
            _ if !self.job.lines && !interrupted => failure,
            0 => failure.note(format_args!("{sent}.")),
            _ => failure.note(format_args!("{sent}, and {unsure} more may or may not arrive.")),
        }
    }
}
