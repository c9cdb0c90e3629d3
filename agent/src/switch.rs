//! Shares each link between an agent's sender and its receivers.

use std::sync::Arc;

use mirrornet_common::{Frame, Network, RelayIndex, RelaySet};
use mirrornet_transport::{LinkHandler, Outage};
use parking_lot::Mutex;

pub(crate) struct Switch {
    pub network: Arc<Network>,
    pub sender: Arc<mirrornet_sender::Driver>,
    pub receivers: Arc<mirrornet_receiver::Driver>,
    /// The relays whose outage has been logged, so that retries are not.
    pub logged: Mutex<RelaySet>,
}

impl LinkHandler for Switch {
    fn handle_up(&self, relay: RelayIndex) {
        if self.logged.lock().remove(relay) {
            tracing::info!("{} is connected", self.network.relays[relay]);
        }
        self.sender.handle_up(relay);
        self.receivers.handle_up(relay);
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        if self.logged.lock().insert(relay) {
            tracing::warn!("{} {outage}", self.network.relays[relay]);
        }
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
