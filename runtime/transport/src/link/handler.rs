//! What a link asks of the code above it. Every method returns at once.

use std::{collections::BTreeMap, sync::Arc};

use antidote::Mutex;
use mirrornet_common::{Frame, PublicKey, Timestamp, frame::Hello};
use tokio::sync::Notify;

use crate::outage::Outage;

/// An agent's side of its links, which it knows by their relays' keys. Greetings and goodbyes never reach it.
pub trait LinkHandler: Send + Sync + 'static {
    /// The capabilities without which a relay counts as failed until it is upgraded.
    fn required_capabilities(&self) -> u64 {
        Hello::KEEPS_SHARES
    }
    /// A new connection is ready. Nothing sent on an earlier one can be assumed to have arrived.
    fn handle_up(&self, relay: PublicKey);
    /// What a relay's clock shows now, by its greeting. This comes just before `handle_up`.
    fn handle_clock(&self, _relay: PublicKey, _clock: Timestamp) {}
    /// A connection ended, or an attempt at one failed.
    fn handle_down(&self, relay: PublicKey, outage: &Outage);
    /// A frame has arrived from `relay`.
    fn handle_frame(&self, relay: PublicKey, frame: Frame);
    /// The next frame to send. It is asked for only while the link can take more.
    fn poll_frame(&self, relay: PublicKey) -> Option<Frame>;
}

/// The handler of links that are made only for what their greetings exchange.
pub struct NoFrames;

impl LinkHandler for NoFrames {
    fn handle_up(&self, _: PublicKey) {}

    fn handle_down(&self, _: PublicKey, _: &Outage) {}

    fn handle_frame(&self, _: PublicKey, _: Frame) {}

    fn poll_frame(&self, _: PublicKey) -> Option<Frame> {
        None
    }
}

/// The least token for a handler's own pings. A link that is closing uses those below.
pub const FIRST_PING: u64 = 3;

/// Tells links that their handler has frames for them.
#[derive(Clone, Debug, Default)]
pub struct LinkWaker(Arc<Mutex<BTreeMap<PublicKey, Arc<Notify>>>>);

impl LinkWaker {
    /// Makes the link to each of these relays call `poll_frame` again, as soon as it can take more.
    pub fn wake(&self, relays: impl IntoIterator<Item = PublicKey>) {
        for relay in relays {
            self.0.lock().get(&relay).inspect(|wake| wake.notify_one());
        }
    }

    pub(super) fn register(&self, relay: PublicKey) -> Arc<Notify> {
        self.0.lock().entry(relay).or_default().clone()
    }

    pub(super) fn unregister(&self, relay: PublicKey) {
        self.0.lock().remove(&relay);
    }
}
