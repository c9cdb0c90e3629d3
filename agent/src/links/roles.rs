//! Shares each link between an agent's sender and its receivers.

use std::{path::Path, sync::Arc};

use antidote::Mutex;
use mirrornet_common::{Address, Frame, Keyring, Name, Network, PublicKey, Timestamp};
use mirrornet_sender::{Lane, LaneExt, LaneOptions, SendError};
use mirrornet_transport::{LinkHandler, LinkWaker, Outage};

use super::{log::LinkLog, queries::Queries};

/// The two halves of an agent, and the network in force. The sender hears from every relay. The
/// receivers hear only from those of the agent's own home, so no other relay's vote can count.
pub(crate) struct Roles {
    pub sender: Arc<mirrornet_sender::Driver>,
    pub receivers: Arc<mirrornet_receiver::Driver>,
    pub queries: Queries,
    network: Mutex<Arc<Network>>,
    log: LinkLog,
}

impl Roles {
    pub(super) fn new(
        network: &Arc<Network>,
        name: &Name,
        state: &Path,
        waker: &LinkWaker,
    ) -> Self {
        let sent = state.join("sent");
        let inboxes = state.join("inboxes");
        Self {
            sender: mirrornet_sender::Driver::new(
                network.clone(),
                name.clone(),
                sent,
                waker.clone(),
            ),
            receivers: mirrornet_receiver::Driver::new(
                network.clone(),
                name.clone(),
                inboxes,
                waker.clone(),
            ),
            queries: Queries::new(waker.clone()),
            network: Mutex::new(network.clone()),
            log: LinkLog::default(),
        }
    }

    /// The network in force, whose relays are those of the agent's home.
    pub(crate) fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    pub(crate) fn open_lane(&self, to: Address, options: LaneOptions) -> Result<Lane, SendError> {
        Lane::open(&self.sender, to, options)
    }

    pub(super) fn set_keys(&self, keys: &Keyring) {
        self.sender.set_keys(keys);
        self.receivers.set_keys(keys);
    }

    /// Takes the network of every home, the agent's own first.
    pub(super) fn handle_networks(&self, networks: &[Arc<Network>]) {
        *self.network.lock() = networks[0].clone();
        self.log.handle_networks(networks);
        self.sender.handle_networks(networks);
        self.receivers.handle_network(networks[0].clone());
    }
}

impl LinkHandler for Roles {
    fn handle_up(&self, relay: PublicKey) {
        self.log.note_up(relay);
        self.queries.reset(relay);
        self.sender.handle_up(relay);
        self.receivers.handle_up(relay);
    }

    fn handle_clock(&self, relay: PublicKey, clock: Timestamp) {
        self.sender.handle_clock(relay, clock);
    }

    fn handle_down(&self, relay: PublicKey, outage: &Outage) {
        self.log.note_down(relay, outage);
        self.queries.reset(relay);
        self.sender.handle_down(relay, outage);
        self.receivers.handle_down(relay, outage);
    }

    fn handle_frame(&self, relay: PublicKey, frame: Frame) {
        match frame {
            Frame::Vote(_)
            | Frame::Settled(_)
            | Frame::Subscription { .. }
            | Frame::Pong(_)
            | Frame::Backlog(_) => {
                self.receivers.handle_frame(relay, frame);
            }
            Frame::Stored(_) | Frame::Refused(..) | Frame::Receipt(_) => {
                self.sender.handle_frame(relay, frame);
            }
            Frame::Purge(_) => {
                self.receivers.handle_frame(relay, frame.clone());
                self.sender.handle_frame(relay, frame);
            }
            Frame::Response(token, response) => {
                self.queries.handle_response(relay, token, *response)
            }
            // These are for the link itself, or come from a later release.
            Frame::Hello(_)
            | Frame::Goodbye(_)
            | Frame::KeepAlive
            | Frame::Ping(_)
            | Frame::Revision(_)
            | Frame::Ignorable { .. } => {}
            // No honest relay sends these.
            Frame::Put(_)
            | Frame::Subscribe { .. }
            | Frame::Unsubscribe { .. }
            | Frame::Credit { .. }
            | Frame::Fetch(_)
            | Frame::Query(..)
            | Frame::BacklogQuery { .. } => {}
        }
    }

    /// The receivers' frames are small and free up others' room, so they go first.
    fn poll_frame(&self, relay: PublicKey) -> Option<Frame> {
        let small = self.receivers.poll_frame(relay).or_else(|| self.queries.poll_frame(relay));
        small.or_else(|| self.sender.poll_frame(relay))
    }
}
