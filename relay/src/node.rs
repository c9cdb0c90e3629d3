//! The shape of anything that can run in a relay's place.

use std::sync::Arc;

use mirrornet_common::{Frame, Name, Network, Now, Tick, frame::Encoded};
use mirrornet_transport::{ConnId, Flow};

use crate::{DiskDone, DiskJob, Expired, Reading};

/// A relay's state machine as its driver sees it. After every call, the driver drains
/// `poll_wake` and `poll_disk` and reads `poll_timeout`.
pub trait Node: Send + 'static {
    /// `agent` has proved its key on a new connection.
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name);
    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame);
    fn handle_close(&mut self, now: Now, conn: ConnId);
    fn handle_disk(&mut self, now: Now, done: DiskDone);
    fn handle_timeout(&mut self, now: Now);
    /// The topology has changed. What the relay holds stays, whatever the new limits are.
    fn handle_network(&mut self, network: Arc<Network>);
    /// The process is stopping, so nothing should wait any longer to be written.
    fn handle_stop(&mut self);

    /// The next bytes for a connection that can take more.
    fn poll_transmit(&mut self, now: Now, conn: ConnId) -> Option<Encoded>;
    /// A connection that has something new to send, or whose `flow` has changed.
    fn poll_wake(&mut self) -> Option<ConnId>;
    fn poll_disk(&mut self, now: Now) -> Option<DiskJob>;
    fn poll_timeout(&self) -> Option<Tick>;
    /// What has expired since the last call. This one need not be called, since it is bounded.
    fn take_expired(&mut self) -> Expired {
        Expired::default()
    }
    fn flow(&self, conn: ConnId) -> Flow;
    /// Its numbers, for a scrape.
    fn reading(&self) -> Reading;
}
