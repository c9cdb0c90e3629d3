//! What a running sender asks of its agent for the homes that are not the agent's own.

use std::sync::Arc;

use mirrornet_common::{Frame, Home, RelayIndex, Timestamp};
use mirrornet_transport::{LinkHandler, LinkWaker, Outage};

use super::Driver;
use crate::outlets::{At, FarNetworks};

impl Driver {
    /// Waits until [`wanted`](Self::wanted) may have something. Only one task may wait.
    pub async fn demand(&self) {
        self.demand.notified().await;
    }

    /// The homes that there is mail for and no links to, each with the network to link by.
    pub fn wanted(&self) -> FarNetworks {
        self.state.lock().outlets.wanted()
    }

    /// Sends a home's mail over new links, which must be given the handler that this returns.
    pub fn link(self: &Arc<Self>, home: Home, links: LinkWaker) -> FarSender {
        self.drive(At::Far(&home), |outlet, _, _| {
            outlet.sender.links.iter_mut().for_each(|link| link.outage = None);
            outlet.links = Some(links);
        });
        FarSender { driver: self.clone(), home }
    }

    /// The links to a home have all been reported down, and will say no more.
    pub fn unlink(&self, home: &Home) {
        self.drive(At::Far(home), |outlet, _, _| outlet.links = None);
    }

    /// Whether a home has no mail, and has been sent none since this was last asked.
    pub fn is_idle(&self, home: &Home) -> bool {
        self.drive(At::Far(home), |outlet, _, _| outlet.is_idle()).unwrap_or(true)
    }
}

/// A sender's side of its links to one other home.
#[derive(Debug)]
pub struct FarSender {
    driver: Arc<Driver>,
    home: Home,
}

impl LinkHandler for FarSender {
    fn handle_up(&self, relay: RelayIndex) {
        self.driver.drive(At::Far(&self.home), |outlet, _, _| outlet.sender.handle_up(relay));
    }

    fn handle_clock(&self, relay: RelayIndex, clock: Timestamp) {
        let at = At::Far(&self.home);
        self.driver.drive(at, |outlet, _, now| outlet.sender.handle_clock(now, relay, clock));
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        let at = At::Far(&self.home);
        self.driver.drive(at, |outlet, _, now| outlet.sender.handle_down(now, relay, outage));
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        let at = At::Far(&self.home);
        self.driver.drive(at, |outlet, _, now| outlet.sender.handle_frame(now, relay, frame));
    }

    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        self.driver.poll_frame_at(At::Far(&self.home), relay)
    }
}
