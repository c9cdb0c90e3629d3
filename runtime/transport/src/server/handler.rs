//! What a relay's connections ask of the code above them.

use std::sync::Arc;

use mirrornet_common::{Frame, Name, frame::Encoded};
use tokio::sync::Notify;

use crate::channel::Flow;

/// Tells one of a relay's connections from the others. None is used twice.
pub type ConnId = u64;

/// The code that serves a relay's connections. Every method returns at once.
pub trait ConnectionHandler: Send + Sync + 'static {
    /// `agent` has proved its key and been greeted. Notifying `wake` (with `notify_one`) makes the
    /// connection ask for its `flow` and for more to send.
    fn handle_open(&self, conn: ConnId, agent: Name, wake: Arc<Notify>);
    /// A frame has arrived. Greetings, goodbyes, keep-alives and revision frames never come here.
    fn handle_frame(&self, conn: ConnId, frame: Frame);
    /// This is the last call for `conn`, however the connection ended.
    fn handle_close(&self, conn: ConnId);
    /// The next bytes to send. They are asked for only while the connection can take more.
    fn poll_transmit(&self, conn: ConnId) -> Option<Encoded>;
    /// It is asked before each frame is read, and on each wake even while writing is blocked.
    fn flow(&self, conn: ConnId) -> Flow;
}
