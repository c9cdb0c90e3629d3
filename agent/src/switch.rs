//! Shares each link to its home between an agent's sender and its receivers.

use std::sync::Arc;

use mirrornet_common::{Frame, Network, RelayIndex, Timestamp};
use mirrornet_sender::FarNetworks;
use mirrornet_transport::{LinkHandler, Outage};

use crate::logbook::Logbook;

pub(crate) struct Switch {
    pub logbook: Logbook,
    pub sender: Arc<mirrornet_sender::Driver>,
    pub receivers: Arc<mirrornet_receiver::Driver>,
}

impl Switch {
    /// The network in force, whose relays are those of the agent's home.
    pub fn network(&self) -> Arc<Network> {
        self.logbook.network()
    }

    pub fn handle_networks(&self, own: Arc<Network>, far: FarNetworks) {
        self.logbook.handle_network(own.clone());
        self.sender.handle_networks(own.clone(), far);
        self.receivers.handle_network(own);
    }
}

impl LinkHandler for Switch {
    fn handle_up(&self, relay: RelayIndex) {
        self.logbook.note_up(relay);
        self.sender.handle_up(relay);
        self.receivers.handle_up(relay);
    }

    fn handle_clock(&self, relay: RelayIndex, clock: Timestamp) {
        self.sender.handle_clock(relay, clock);
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        self.logbook.note_down(relay, outage);
        self.sender.handle_down(relay, outage);
        self.receivers.handle_down(relay, outage);
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        match frame {
            Frame::Vote(_) | Frame::Subscription { .. } | Frame::Pong(_) | Frame::Backlog(_) => {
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
