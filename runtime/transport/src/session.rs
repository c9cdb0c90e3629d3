//! What a link asks of the code above it. Every method returns at once.

use std::sync::Arc;

use mirrornet_common::{
    Frame, Name, RelayIndex, Timestamp,
    frame::{Encoded, Reason},
};
use tokio::sync::Notify;

use crate::Outage;

/// An agent's side of its links, one to each relay. Greetings and goodbyes never reach it.
pub trait LinkHandler: Send + Sync + 'static {
    /// A new connection is ready. Nothing sent on an earlier one can be assumed to have arrived.
    fn handle_up(&self, relay: RelayIndex);
    /// What a relay's clock shows now, by its greeting. This comes just before `handle_up`.
    fn handle_clock(&self, _relay: RelayIndex, _clock: Timestamp) {}
    /// A connection ended, or an attempt at one failed.
    fn handle_down(&self, relay: RelayIndex, outage: &Outage);
    fn handle_frame(&self, relay: RelayIndex, frame: Frame);
    /// The next frame to send. It is asked for only while the link can take more.
    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame>;
}

/// Tells one of a relay's connections from the others. None is used twice.
pub type ConnId = u64;

/// A relay's side of its connections. Greetings and goodbyes never reach it; pings do.
pub trait Host: Send + Sync + 'static {
    /// `agent` has proved its key and been greeted. Notifying `wake` (with `notify_one`) makes the
    /// connection ask for its `flow` and for more to send.
    fn handle_open(&self, conn: ConnId, agent: Name, wake: Arc<Notify>);
    fn handle_frame(&self, conn: ConnId, frame: Frame);
    fn handle_close(&self, conn: ConnId);
    /// The next bytes to send. They are asked for only while the connection can take more.
    fn poll_transmit(&self, conn: ConnId) -> Option<Encoded>;
    /// Asked before each frame is read, and on each wake even while writing is blocked.
    fn flow(&self, conn: ConnId) -> Flow;
}

/// What a relay wants of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Go on writing, but read nothing until woken.
    Paused,
    /// Say goodbye and end it.
    Close(Reason),
}
