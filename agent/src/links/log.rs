//! Logs the outages of an agent's links, and their ends.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{Name, Network, PublicKey, Tick};
use mirrornet_transport::{Cause, Outage, now};

/// The least time between two logged outages of one relay, which chooses how often it has one.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct LinkLog(Mutex<BTreeMap<PublicKey, LoggedRelay>>);

struct LoggedRelay {
    name: Name,
    /// When its last outage was logged, and whether that one still lasts.
    outage: Option<(Tick, bool)>,
}

impl LinkLog {
    pub(super) fn handle_networks(&self, networks: &[Arc<Network>]) {
        let mut relays = self.0.lock();
        let before = std::mem::take(&mut *relays);
        for network in networks {
            for (name, key) in network.sets().members().iter().map(|relay| network.relay(relay)) {
                let outage = before.get(&key).and_then(|relay| relay.outage);
                relays.insert(key, LoggedRelay { name: name.clone(), outage });
            }
        }
    }

    pub(super) fn note_up(&self, relay: PublicKey) {
        if let Some(LoggedRelay { name, outage: Some((_, lasts @ true)) }) =
            self.0.lock().get_mut(&relay)
        {
            *lasts = false;
            tracing::info!(event = "link_up", relay = %name, "{name} is connected");
        }
    }

    pub(super) fn note_down(&self, relay: PublicKey, outage: &Outage) {
        let mut relays = self.0.lock();
        let Some(LoggedRelay { name, outage: logged }) = relays.get_mut(&relay) else { return };
        let now = now().tick;
        match outage.cause {
            Cause::Moved => {}
            Cause::Removed => *logged = None,
            cause if logged.is_none_or(|(at, lasts)| !lasts && at + LOG_INTERVAL <= now) => {
                *logged = Some((now, true));
                let cause = cause.label();
                tracing::warn!(event = "link_down", relay = %name, cause, "{name} {outage}");
            }
            _ => {}
        }
    }
}
