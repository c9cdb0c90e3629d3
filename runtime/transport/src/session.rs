//! What a link asks of the code above it. Every method returns at once.

use mirrornet_common::{Frame, RelayIndex, Timestamp};

use crate::outage::Outage;

/// An agent's side of its links, one to each relay. Greetings and goodbyes never reach it.
pub trait LinkHandler: Send + Sync + 'static {
    /// A new connection is ready. Nothing sent on an earlier one can be assumed to have arrived.
    fn handle_up(&self, relay: RelayIndex);
    /// What a relay's clock shows now, by its greeting. This comes just before `handle_up`.
    fn handle_clock(&self, _relay: RelayIndex, _clock: Timestamp) {}
    /// A connection ended, or an attempt at one failed.
    fn handle_down(&self, relay: RelayIndex, outage: &Outage);
    /// A frame has arrived from `relay`.
    fn handle_frame(&self, relay: RelayIndex, frame: Frame);
    /// The next frame to send. It is asked for only while the link can take more.
    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame>;
}
