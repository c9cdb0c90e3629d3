//! An agent's links to a home that is not its own, over which it only sends.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Frame, Home, Network, RelayIndex, SoftwareClaim, Timestamp};
use mirrornet_registry::{Keys, Registry};
use mirrornet_sender::{Driver, FarSender};
use mirrornet_transport::{LinkHandler, Links, Outage, Route};

use crate::logbook::Logbook;

/// What an agent shows to any relay.
pub(crate) struct Credentials {
    pub keys: Keys,
    pub claim: SoftwareClaim,
    pub registry: Arc<Registry>,
}

impl Credentials {
    /// Links that have yet to be started.
    pub fn links(&self, routes: Vec<Route>, network: Arc<Network>) -> Links {
        let Keys { ring, fallbacks } = &self.keys;
        let links = Links::new(routes, &ring.current, network);
        links.set_keys(&ring.current, fallbacks);
        links.present(self.claim.clone(), self.registry.clone());
        links
    }
}

pub(crate) struct Far {
    pub links: Links,
    switch: Arc<FarSwitch>,
}

impl Far {
    /// Dials `routes`, which are the relays of `network` by index.
    pub fn open(
        credentials: &Credentials,
        sender: &Arc<Driver>,
        (home, network): (Home, Arc<Network>),
        routes: BTreeMap<RelayIndex, Route>,
    ) -> Self {
        let links = credentials.links(Vec::new(), network.clone());
        let sender = sender.link(home, links.waker());
        let switch = Arc::new(FarSwitch { sender, logbook: Logbook::new(network.clone()) });
        links.reroute(network, routes, || {});
        links.start(switch.clone());
        Self { links, switch }
    }

    pub fn logbook(&self) -> &Logbook {
        &self.switch.logbook
    }

    /// Ends every link at once. The sender hears nothing from them after this.
    pub fn hang_up(&self) {
        self.logbook().close();
        self.links.reroute(self.logbook().network(), BTreeMap::new(), || {});
    }
}

/// No vote passes this way: an agent counts only those of its own home.
struct FarSwitch {
    sender: FarSender,
    logbook: Logbook,
}

impl LinkHandler for FarSwitch {
    fn handle_up(&self, relay: RelayIndex) {
        self.logbook.note_up(relay);
        self.sender.handle_up(relay);
    }

    fn handle_clock(&self, relay: RelayIndex, clock: Timestamp) {
        self.sender.handle_clock(relay, clock);
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        self.logbook.note_down(relay, outage);
        self.sender.handle_down(relay, outage);
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        self.sender.handle_frame(relay, frame);
    }

    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        self.sender.poll_frame(relay)
    }
}
