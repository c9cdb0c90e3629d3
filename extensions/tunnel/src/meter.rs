//! Counts the connections at one end of a tunnel.

use std::{io, sync::Arc};

use mirrornet_agent::Agent;
use mirrornet_metrics::{Page, Source, catalog};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Meter(Mutex<Counts>);

#[derive(Clone, Copy, Default)]
struct Counts {
    open: u64,
    closed: u64,
    reset: u64,
    refused: u64,
}

impl Meter {
    /// A meter that is served with the agent's metrics, if it has any.
    pub fn of(agent: &Agent) -> Arc<Self> {
        let meter = Arc::new(Self::default());
        agent.add_metrics(meter.clone());
        meter
    }

    /// Counts a connection as open until `carried` ends. Only a tunnel that stops drops it sooner.
    pub async fn follow(self: Arc<Self>, carried: impl Future<Output = io::Result<()>>) {
        self.0.lock().open += 1;
        let end = carried.await;
        let counts = &mut *self.0.lock();
        counts.open -= 1;
        *if end.is_ok() { &mut counts.closed } else { &mut counts.reset } += 1;
    }

    /// There was no room for a connection.
    pub fn note_refusal(&self) {
        self.0.lock().refused += 1;
    }
}

impl Source for Meter {
    fn collect(&self, page: &mut Page) {
        let Counts { open, closed, reset, refused } = *self.0.lock();
        page.add(catalog::TUNNEL_OPEN, [], open);
        for (outcome, count) in [("closed", closed), ("reset", reset), ("refused", refused)] {
            page.add(catalog::TUNNEL_ENDED, [outcome], count);
        }
    }
}
