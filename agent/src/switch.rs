//! Shares each link between an agent's sender and its receivers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mirrornet_common::{Frame, Network, RelayIndex, Tick};
use mirrornet_transport::{LinkHandler, Outage, now};
use parking_lot::Mutex;

/// The least time between two logged outages of one relay, which chooses how often it has one.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Switch {
    pub network: Mutex<Arc<Network>>,
    pub sender: Arc<mirrornet_sender::Driver>,
    pub receivers: Arc<mirrornet_receiver::Driver>,
    /// When each relay's last outage was logged, and whether that one still lasts.
    pub logged: Mutex<BTreeMap<RelayIndex, (Tick, bool)>>,
}

impl Switch {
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
        *self.network.lock() = network.clone();
        self.sender.handle_network(network.clone());
        self.receivers.handle_network(network);
    }
}

impl LinkHandler for Switch {
    fn handle_up(&self, relay: RelayIndex) {
        if let Some((_, lasts @ true)) = self.logged.lock().get_mut(&relay) {
            *lasts = false;
            tracing::info!("{} is connected", self.network().relays[relay]);
        }
        self.sender.handle_up(relay);
        self.receivers.handle_up(relay);
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        let (mut logged, now) = (self.logged.lock(), now().tick);
        if logged.get(&relay).is_none_or(|&(at, lasts)| !lasts && at + LOG_INTERVAL <= now) {
            logged.insert(relay, (now, true));
            tracing::warn!("{} {outage}", self.network().relays[relay]);
        }
        drop(logged);
        self.sender.handle_down(relay, outage);
        self.receivers.handle_down(relay, outage);
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        match frame {
            Frame::Vote(_) | Frame::Subscription { .. } => {
                self.receivers.handle_frame(relay, frame)
            }
            _ => self.sender.handle_frame(relay, frame),
        }
    }

    /// The receivers' frames are small and free up others' room, so they go first.
    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        self.receivers.poll_frame(relay).or_else(|| self.sender.poll_frame(relay))
    }
}
