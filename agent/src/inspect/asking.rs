//! Puts one question to every relay of some homes, and decides how long to wait for the answers.
//!
//! Each relay is paged through by itself. So one that pages slowly or without end holds up no
//! other, and is left behind soon after a majority has finished.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use mirrornet_common::{
    Network, PublicKey,
    frame::{
        Code,
        query::{ANSWERS_QUERIES, Page, Query, Response},
    },
};
use mirrornet_transport::{LinkState, Via};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{answers::Answers, error::InspectError};
use crate::links::Links;

/// How long a relay has for one question, and for all the questions of a list or a purge.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The wait before a relay that has been asked too fast is asked again.
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The rows after which no more of a relay's pages are asked for, at about 250 bytes each.
const MAX_ROWS: usize = 200_000;

/// The relays of the homes that a question is for.
pub(super) struct Relays<'a> {
    links: &'a Links,
    homes: Vec<Arc<Network>>,
    closed: &'a CancellationToken,
}

/// Why a relay has given no answer.
pub(super) struct Failure {
    /// It follows the relay's name, and is safe to print.
    text: String,
    is_refusal: bool,
}

impl Failure {
    pub(super) fn out_of_place() -> Self {
        Self { text: "answered another question".into(), is_refusal: false }
    }
}

impl<'a> Relays<'a> {
    pub(super) fn new(
        links: &'a Links,
        homes: Vec<Arc<Network>>,
        closed: &'a CancellationToken,
    ) -> Self {
        Self { links, homes, closed }
    }

    /// Runs `ask` for every relay. Once each home has a majority of answers or can have none, the
    /// relays that are not down get `patience` more, or as long again as that took.
    pub(super) async fn gather<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        patience: Duration,
        ask: impl Fn(PublicKey) -> F,
    ) -> Result<Answers<T>, InspectError> {
        let keys: BTreeSet<_> =
            self.homes.iter().flat_map(|home| home.keys_of(home.sets().members())).collect();
        let mut asking = FuturesUnordered::new();
        for &relay in &keys {
            asking.push(ask(relay).map(move |result| (relay, result)));
        }
        let mut results = BTreeMap::new();
        let mut changes = self.links.pool().changes();
        let began = Instant::now();
        let mut deadline = began + TOTAL_TIMEOUT;
        while !asking.is_empty() {
            if self.homes.iter().all(|home| is_settled(home, &results)) {
                deadline = deadline.min(Instant::now() + patience.max(began.elapsed()));
                if keys.iter().all(|&relay| results.contains_key(&relay) || self.is_down(relay)) {
                    break;
                }
            }
            tokio::select! {
                biased;
                () = self.closed.cancelled() => return Err(InspectError::Closed),
                () = sleep_until(deadline) => break,
                Some((relay, result)) = asking.next() => drop(results.insert(relay, result)),
                _ = changes.changed() => {}
            }
        }
        for relay in keys {
            results.entry(relay).or_insert_with(|| Err(self.silence(relay)));
        }
        self.judge(results)
    }

    /// Asks a relay for one page after another, and returns them as one. That has a `next` if there
    /// are too many rows.
    pub(super) async fn list<Row, Cursor: Clone>(
        &self,
        relay: PublicKey,
        query: impl Fn(Option<Cursor>) -> Query,
        mut page: impl FnMut(Response) -> Option<Page<Row, Cursor>>,
    ) -> Result<Page<Row, Cursor>, Failure> {
        let mut list = Page { rows: Vec::new(), next: None };
        loop {
            let response = self.ask(relay, query(list.next.clone())).await?;
            let Page { rows, next } = page(response).ok_or_else(Failure::out_of_place)?;
            list.rows.extend(rows);
            list.next = next;
            if list.next.is_none() || list.rows.len() >= MAX_ROWS {
                return Ok(list);
            }
        }
    }

    /// Asks a relay one question, again if its connection is lost or it is being asked too fast.
    pub(super) async fn ask(&self, relay: PublicKey, query: Query) -> Result<Response, Failure> {
        let asking = async {
            loop {
                self.wait_until_ready(relay).await?;
                match self.links.roles.queries.ask(relay, query.clone()).await {
                    Some(Response::Refused(why)) if why.code != Code::RATE => {
                        return Err(Failure { text: format!("refused: {why}"), is_refusal: true });
                    }
                    Some(Response::Refused(_)) | None => sleep(RETRY_DELAY).await,
                    Some(response) => return Ok(response),
                }
            }
        };
        timeout(QUESTION_TIMEOUT, asking).await.unwrap_or_else(|_| Err(self.silence(relay)))
    }

    async fn wait_until_ready(&self, relay: PublicKey) -> Result<(), Failure> {
        let pool = self.links.pool();
        let mut changes = pool.changes();
        loop {
            match (pool.connection(relay), pool.state(relay)) {
                (Some(link), _) if link.capabilities & ANSWERS_QUERIES != 0 => return Ok(()),
                (Some(link), _) => {
                    let text = match link.via {
                        Via::Nats => "is a NATS route, and cannot answer",
                        _ => "runs an older release, and cannot answer",
                    };
                    return Err(Failure { text: text.into(), is_refusal: false });
                }
                (_, Some(LinkState::Down(outage))) if outage.refusal.is_some() => {
                    return Err(Failure { text: outage.text, is_refusal: true });
                }
                _ => changes.changed().await.ok(),
            };
        }
    }

    fn is_down(&self, relay: PublicKey) -> bool {
        matches!(self.links.pool().state(relay), Some(LinkState::Down(_)))
    }

    fn silence(&self, relay: PublicKey) -> Failure {
        let outage = self.links.pool().state(relay).unwrap_or_default().problem();
        Failure { text: outage.unwrap_or("did not answer in time".into()), is_refusal: false }
    }

    /// Fails unless a majority of some home has answered.
    fn judge<T>(
        &self,
        results: BTreeMap<PublicKey, Result<T, Failure>>,
    ) -> Result<Answers<T>, InspectError> {
        let holds = |test: fn(&Result<T, Failure>) -> bool| {
            self.homes.iter().any(|home| home.has_majority(|relay| test(&results[&relay])))
        };
        let is_answered = holds(Result::is_ok);
        let is_refused = holds(|result| result.as_ref().is_err_and(|failure| failure.is_refusal));
        let by_relay = results.into_iter().map(|(relay, it)| (relay, it.map_err(|why| why.text)));
        let answers = Answers { homes: self.homes.clone(), by_relay: by_relay.collect() };
        match (is_answered, is_refused) {
            (true, _) => Ok(answers),
            (false, true) => Err(InspectError::Refused(answers.relays())),
            (false, false) => Err(InspectError::NoQuorum(answers.relays())),
        }
    }
}

/// Whether a majority of a home has answered, or has failed to.
fn is_settled<T>(home: &Network, results: &BTreeMap<PublicKey, Result<T, Failure>>) -> bool {
    home.has_majority(|relay| results.get(&relay).is_some_and(Result::is_ok))
        || home.has_majority(|relay| results.get(&relay).is_some_and(Result::is_err))
}
