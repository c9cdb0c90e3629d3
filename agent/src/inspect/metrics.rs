//! Depth, age and dead letters as metrics: those of an agent's own queues, or with `may_inspect`
//! every agent's. A scrape cannot wait for the relays, so they are asked beforehand.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use antidote::Mutex;
use mirrornet_common::Name;
use mirrornet_metrics::{Page, Source, catalog};
use tokio::time::sleep;

use super::{Inspector, error::InspectError, results::Queue};

const INTERVAL: Duration = Duration::from_secs(5);

/// The agents that have mail, and this one. It is empty while the relays give no answer, since
/// no value is better than a false one.
#[derive(Default)]
pub(crate) struct QueueMetrics(Mutex<BTreeMap<Name, Waiting>>);

#[derive(Default)]
struct Waiting {
    messages: u64,
    oldest: Option<SystemTime>,
    dead_letters: u64,
    full: u64,
}

impl QueueMetrics {
    /// Keeps the metrics up until the agent is closed.
    pub(crate) async fn run(self: Arc<Self>, inspector: Arc<Inspector>) {
        let name = &inspector.name;
        loop {
            let may_inspect = inspector.network().policy.rights(name).may_inspect;
            let queues = match inspector.queues_in((!may_inspect).then_some(name), None).await {
                Err(InspectError::Closed) => return,
                queues => queues.ok().filter(|_| inspector.links.outage(None).is_none()),
            };
            let mut agents = BTreeMap::new();
            if let Some(queues) = queues {
                let network = inspector.network();
                agents.insert(name.clone(), Waiting::default());
                for queue in queues.rows {
                    let to = &queue.to.agent;
                    if to == name || (may_inspect && network.agents.contains(to)) {
                        agents.entry(to.clone()).or_default().add(&queue);
                    }
                }
            }
            *self.0.lock() = agents;
            sleep(INTERVAL).await;
        }
    }
}

impl Waiting {
    fn add(&mut self, queue: &Queue) {
        self.full += u64::from(queue.full.is_some());
        if queue.is_dead_letters() {
            self.dead_letters += queue.messages.at_least;
        } else {
            self.messages += queue.messages.at_least;
            self.oldest = self.oldest.into_iter().chain(queue.oldest).min();
        }
    }
}

impl Source for QueueMetrics {
    fn collect(&self, page: &mut Page) {
        for (agent, waiting) in &*self.0.lock() {
            let age = waiting.oldest.and_then(|oldest| oldest.elapsed().ok()).unwrap_or_default();
            page.add(catalog::QUEUE_DEPTH, [agent.as_str()], waiting.messages);
            page.add(catalog::QUEUE_AGE, [agent.as_str()], age.as_secs());
            page.add(catalog::QUEUE_DEAD_LETTERS, [agent.as_str()], waiting.dead_letters);
            page.add(catalog::QUEUE_FULL, [agent.as_str()], waiting.full);
        }
    }
}
