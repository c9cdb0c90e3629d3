//! Counts the connections at one end of a tunnel.

use std::{io, sync::Arc};

use antidote::Mutex;
use mirrornet_agent::{Agent, AgentExt};
use mirrornet_metrics::{Page, Source, catalog};

#[derive(Default)]
pub(crate) struct ConnectionMetrics(Mutex<Counts>);

#[derive(Clone, Copy, Default)]
struct Counts {
    open: u64,
    closed: u64,
    reset: u64,
    refused: u64,
}

impl ConnectionMetrics {
    /// Counts that are served with the agent's metrics, if it has any.
    pub(crate) fn of(agent: &Agent) -> Arc<Self> {
        let metrics = Arc::new(Self::default());
        agent.add_metrics(metrics.clone());
        metrics
    }

    /// Counts a connection as open until `carried` ends. Only a tunnel that stops drops it sooner.
    pub(crate) async fn count(self: Arc<Self>, carried: impl Future<Output = io::Result<()>>) {
        self.0.lock().open += 1;
        let end = carried.await;
        let counts = &mut *self.0.lock();
        counts.open -= 1;
        *if end.is_ok() { &mut counts.closed } else { &mut counts.reset } += 1;
    }

    /// There was no room for a connection.
    pub(crate) fn note_refusal(&self) {
        self.0.lock().refused += 1;
    }
}

impl Source for ConnectionMetrics {
    fn collect(&self, page: &mut Page) {
        let Counts { open, closed, reset, refused } = *self.0.lock();
        page.add(catalog::TUNNEL_OPEN, [], open);
        for (outcome, count) in [("closed", closed), ("reset", reset), ("refused", refused)] {
            page.add(catalog::TUNNEL_ENDED, [outcome], count);
        }
    }
}
