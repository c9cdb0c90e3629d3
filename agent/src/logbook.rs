//! The network that some links run on, and what is logged of their comings and goings.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mirrornet_common::{Network, RelayIndex, Tick};
use mirrornet_transport::{Cause, Outage, now};
use parking_lot::Mutex;

/// The least time between two logged outages of one relay, which chooses how often it has one.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Logbook {
    network: Mutex<Arc<Network>>,
    /// When each relay's last outage was logged, and whether that one still lasts.
    logged: Mutex<BTreeMap<RelayIndex, (Tick, bool)>>,
    closed: AtomicBool,
}

impl Logbook {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network: network.into(), logged: Mutex::default(), closed: false.into() }
    }

    /// The network in force.
    pub fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    pub fn handle_network(&self, network: Arc<Network>) {
        let running = self.network();
        let stay = running.shared_with(&network);
        for relay in (running.sets().members() - stay).iter() {
            tracing::info!("{} is no longer in a route set", running.relays[relay]);
        }
        self.logged.lock().retain(|&relay, _| stay.contains(relay));
        *self.network.lock() = network;
    }

    pub fn note_up(&self, relay: RelayIndex) {
        if let Some((_, lasts @ true)) = self.logged.lock().get_mut(&relay) {
            *lasts = false;
            let name = &self.network().relays[relay];
            tracing::info!(event = "link_up", relay = %name, "{name} is connected");
        }
    }

    pub fn note_down(&self, relay: RelayIndex, outage: &Outage) {
        if outage.cause == Cause::Moved {
            return;
        }
        let mut logged = self.logged.lock();
        let now = now().tick;
        if logged.get(&relay).is_none_or(|&(at, lasts)| !lasts && at + LOG_INTERVAL <= now)
            && !self.closed.load(Ordering::Relaxed)
        {
            logged.insert(relay, (now, true));
            let name = &self.network().relays[relay];
            let cause = outage.cause.label();
            tracing::warn!(event = "link_down", relay = %name, cause, "{name} {outage}");
        }
    }

    /// The agent is hanging up, which is no outage.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }
}
