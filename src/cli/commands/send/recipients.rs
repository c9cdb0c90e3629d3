//! Sends one input to several addresses, or to a topic's subscribers. Each has a transfer of its
//! own, which succeeds or fails by itself.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mirrornet_common::{Network, topic};
use mirrornet_topology::wording;
use tokio::sync::mpsc;

use super::{
    json::JsonLines,
    transfer::{SendJob, Transfer},
};
use crate::cli::{
    agent,
    failure::{Failure, Result},
    input::{Input, InputMessage},
};
use crate::{Address, Name, NameError, SendError};

/// The most addresses that the last line names, of those that succeeded and of those that failed.
/// That many failures are logged whatever their reasons.
const MAX_NAMED: usize = 10;

/// One value of `--to`.
#[derive(Clone)]
pub(crate) enum Recipient {
    Address(Address),
    Topic(Name),
}

impl Recipient {
    pub(crate) fn address(&self) -> Option<Address> {
        match self {
            Self::Address(to) => Some(to.clone()),
            Self::Topic(_) => None,
        }
    }
}

impl FromStr for Recipient {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text.strip_prefix(topic::PREFIX) {
            Some(name) => name.parse().map(Self::Topic),
            None => text.parse().map(Self::Address),
        }
    }
}

/// The input of one address's transfer.
struct InputCopy {
    /// The address's place among the others, in the order given.
    place: usize,
    to: Address,
    is_subscriber: bool,
    input: Input,
}

/// Gives each transfer that is still running all of the input, at the pace of the slowest.
struct Broadcast<'a> {
    job: &'a SendJob<'a>,
    recipients: &'a [Recipient],
    /// The network in which the recipients were last looked up.
    network: Option<Arc<Network>>,
    senders: BTreeMap<Address, mpsc::Sender<Result<Vec<InputMessage>>>>,
    opened: usize,
    copies: mpsc::UnboundedSender<InputCopy>,
}

/// Keeps an outage from being logged once for each of a thousand subscribers.
#[derive(Default)]
struct FailureLog {
    count: usize,
    reasons: BTreeSet<String>,
}

impl FailureLog {
    fn write(&mut self, to: &Address, reason: &str) {
        self.count += 1;
        if self.reasons.insert(reason.to_owned()) || self.count <= MAX_NAMED {
            tracing::error!("{to}: {reason}");
        } else {
            tracing::debug!("{to}: {reason}");
        }
    }
}

/// A failure has the exit code of the first address that failed, in the order given.
pub(crate) async fn send_to_each(
    job: &SendJob<'_>,
    recipients: &[Recipient],
    input: Input,
) -> Result {
    let (copies, mut new_copies) = mpsc::unbounded_channel();
    let mut broadcast =
        Broadcast { job, recipients, network: None, senders: BTreeMap::new(), opened: 0, copies };
    broadcast.look_up()?;
    let mut broadcast = std::pin::pin!(broadcast.run(input));
    let mut ended = None;
    let log = RefCell::default();
    let mut transfers = FuturesUnordered::new();
    let mut results = BTreeMap::new();
    while !(transfers.is_empty() && new_copies.is_empty()) {
        tokio::select! {
            biased;
            Some(copy) = new_copies.recv() => transfers.push(send_one(job, &log, copy)),
            Some((place, outcome)) = transfers.next() => drop(results.insert(place, outcome)),
            result = &mut broadcast, if ended.is_none() => ended = Some(result),
        }
    }
    let failures = [sum_up(&Vec::from_iter(results.into_values())), ended.unwrap_or(Ok(()))];
    Failure::join(failures.into_iter().filter_map(Result::err))
}

impl Broadcast<'_> {
    /// It fails if a change to the topology leaves a topic that cannot be published to.
    async fn run(mut self, mut input: Input) -> Result {
        let has_topic = self.recipients.iter().any(|it| matches!(it, Recipient::Topic(_)));
        while let Some(messages) = input.recv().await {
            // Bad input is reported once, and not for each of a topic's subscribers.
            let messages = if has_topic { Ok(messages?) } else { messages };
            self.look_up().map_err(|failure| match messages.as_deref() {
                Ok([(line, _), ..]) if self.job.lines => failure.at(format_args!("line {line}")),
                _ => failure,
            })?;
            for sender in self.senders.values() {
                sender.send(messages.clone()).await.ok();
            }
        }
        Ok(())
    }

    /// Starts a copy for each address that is new, and ends those of subscribers that have left.
    fn look_up(&mut self) -> Result {
        let network = agent::network(self.job.agent);
        if self.network.as_ref().is_some_and(|last| Arc::ptr_eq(last, &network)) {
            return Ok(());
        }
        let mut addresses = Vec::new();
        for recipient in self.recipients {
            match recipient {
                Recipient::Address(to) => addresses.push((to.clone(), false)),
                Recipient::Topic(name) => {
                    let all = topic::addresses(&network, name, self.job.agent.name());
                    let all = all.map_err(SendError::from)?;
                    addresses.extend(all.into_iter().map(|to| (to, true)));
                }
            }
        }
        let mut earlier = std::mem::take(&mut self.senders);
        for (to, is_subscriber) in addresses {
            self.senders.entry(to.clone()).or_insert_with(|| {
                earlier.remove(&to).unwrap_or_else(|| {
                    let (sender, input) = mpsc::channel(1);
                    self.copies
                        .send(InputCopy { place: self.opened, to, is_subscriber, input })
                        .ok();
                    self.opened += 1;
                    sender
                })
            });
        }
        self.network = Some(network);
        Ok(())
    }
}

/// Reports a failure at once, since the other addresses may go on for long.
async fn send_one(
    job: &SendJob<'_>,
    log: &RefCell<FailureLog>,
    copy: InputCopy,
) -> (usize, (Address, Result)) {
    let InputCopy { place, to, is_subscriber, input } = copy;
    let transfer = async {
        let transfer = Transfer::open(job, &to, true)?;
        transfer.going_on(is_subscriber && job.lines).run(input).await
    };
    let mut result = transfer.await;
    if let Err(failure) = &result {
        job.progress.suspend(|| log.borrow_mut().write(&to, &failure.message));
        let mut json = JsonLines::new(job.json.as_ref(), Some(&to));
        json.push_failure(failure);
        result = job.stop.run_until_cancelled(json.flush()).await.unwrap_or(Ok(())).and(result);
    }
    (place, (to, result))
}

fn sum_up(results: &[(Address, Result)]) -> Result {
    let Some(exit) = results.iter().find_map(|(_, result)| Some(result.as_ref().err()?.exit))
    else {
        return Ok(());
    };
    let those = |failed| {
        let those = results.iter().filter(|(_, result)| result.is_err() == failed);
        match those.clone().count() {
            ..=MAX_NAMED => wording::list(those.map(|(to, _)| to)),
            many => format!("{many} addresses"),
        }
    };
    let failed = those(true);
    let sent = those(false);
    let summary = if sent.is_empty() {
        format!("sending failed for {failed}")
    } else {
        format!("sent to {sent}, but failed for {failed}")
    };
    let is_cut = results.iter().filter(|(_, result)| result.is_err()).count() > MAX_NAMED;
    Err(Failure::new(exit, summary).notes(is_cut.then_some("--verbose and --json list them all.")))
}
