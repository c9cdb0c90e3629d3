//! What an operator sees: queues, presence and a message's fate, and the purging of a queue.
//!
//! Every relay is asked, by `asking.rs`. What they say is put together in `comparing.rs`, which shows
//! nothing on the word of fewer than t+1 relays of one set. `results.rs` has what comes of it.

mod answers;
mod asking;
mod comparing;
mod differences;
mod error;
mod metrics;
mod purge;
mod results;

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Address, MessageId, Name, Network, PublicKey,
    frame::query::{Query, Response},
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::metrics::QueueMetrics;
use self::{
    answers::Answers,
    asking::{Failure, Relays},
    comparing::SenderLimit,
    differences::{Compared, Comparison},
};
pub use self::{
    error::InspectError,
    purge::{PurgePreview, Purged},
    results::{Listing, MessageState, Presence, Queue, RelayAnswer, Trace, to_json},
};
use crate::{links::Links, topology::KeyFiles};

/// How long the other relays are waited for once a majority has answered, and how long when that
/// has left something unknown.
const PATIENCE: Duration = Duration::from_millis(400);
const LONG_PATIENCE: Duration = Duration::from_secs(1);
/// The time between two looks, in which the relays catch up with one another.
const SECOND_LOOK_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Inspector {
    name: Name,
    links: Arc<Links>,
    key_files: Arc<KeyFiles>,
    closed: CancellationToken,
}

impl Inspector {
    pub(crate) fn new(
        name: Name,
        links: Arc<Links>,
        key_files: Arc<KeyFiles>,
        closed: CancellationToken,
    ) -> Self {
        Self { name, links, key_files, closed }
    }

    pub(crate) async fn queues(&self, agent: Option<Name>) -> Result<Listing<Queue>, InspectError> {
        self.queues_in(None, agent).await
    }

    pub(crate) async fn who(&self) -> Result<Listing<Presence>, InspectError> {
        let relays = &self.relays(None);
        let list = |relay| {
            let page = |response| match response {
                Response::Presence(page) => Some(page),
                _ => None,
            };
            relays.list(relay, |after| Query::Presence { after }, page)
        };
        look(relays, list, |answers| {
            comparing::presence(&answers.indexed(), &self.name, &self.network())
        })
        .await
    }

    pub(crate) async fn trace(&self, id: MessageId) -> Result<Trace, InspectError> {
        let relays = &self.relays(None);
        let id = &id;
        let ask = |relay| async move {
            match relays.ask(relay, Query::Fate(id.clone())).await? {
                Response::Fate(fate) => Ok(fate),
                _ => Err(Failure::out_of_place()),
            }
        };
        look(relays, ask, |answers| comparing::fate(&answers, id)).await
    }

    /// The queues in the home of one agent, or else in every home.
    async fn queues_in(
        &self,
        home_of: Option<&Name>,
        agent: Option<Name>,
    ) -> Result<Listing<Queue>, InspectError> {
        self.check_listed(&Vec::from_iter(&agent)).await?;
        let relays = &self.relays(home_of);
        let agent = &agent;
        let list = |relay| {
            let mut limit = SenderLimit::default();
            let page = move |response| match response {
                Response::Queues(page) => Some(limit.apply(page)),
                _ => None,
            };
            let query = |after| Query::Queues { agent: agent.clone(), after };
            relays.list(relay, query, page)
        };
        // A relay lists an agent's own mail for it, whichever agent it names.
        let concerns = |to: &Address, from: &Name| {
            agent.as_ref().is_none_or(|it| it == from || *it == to.agent)
        };
        look(relays, list, |answers| comparing::queues(&answers.indexed(), concerns)).await
    }

    /// Before it calls an agent unknown, it lets the relays hand over any newer topology.
    async fn check_listed(&self, agents: &[&Name]) -> Result<(), InspectError> {
        let unlisted = || agents.iter().find(|&&agent| !self.network().agents.contains(agent));
        if unlisted().is_some() {
            tokio::time::timeout(LONG_PATIENCE, self.links.settled()).await.ok();
        }
        unlisted().map_or(Ok(()), |&agent| Err(InspectError::UnknownAgent(agent.clone())))
    }

    fn relays(&self, home_of: Option<&Name>) -> Relays<'_> {
        Relays::new(&self.links, self.links.link_for_questions(home_of), &self.closed)
    }

    fn network(&self) -> Arc<Network> {
        self.links.roles.network()
    }
}

/// Asks every relay. If their answers differ it asks again, since mail that is on its way makes
/// honest relays differ for a moment.
async fn look<T, R: Compared, F: Future<Output = Result<T, Failure>>>(
    relays: &Relays<'_>,
    ask: impl Fn(PublicKey) -> F,
    compare: impl Fn(Answers<T>) -> Comparison<R>,
) -> Result<R, InspectError> {
    let first = compare(relays.gather(PATIENCE, &ask).await?);
    if first.is_unanimous() {
        return Ok(first.result);
    }
    sleep(SECOND_LOOK_DELAY).await;
    let patience = if first.is_decided { PATIENCE } else { LONG_PATIENCE };
    Ok(compare(relays.gather(patience, &ask).await?).after(&first))
}
