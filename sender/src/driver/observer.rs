//! How the messages of calls report their outcomes. There are too many for a future each.

use std::{fmt::Debug, sync::Arc};

use mirrornet_common::MessageId;

use crate::outcome::SendError;

/// Whoever wants the outcome of a [posted](crate::LaneExt::post) message.
pub trait Observer: Debug + Send + Sync {
    /// It is called once for each message that was not withdrawn, with no lock held.
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>);
}

/// What came of posting a message.
#[derive(Debug)]
pub enum Posted {
    /// It is queued under this id.
    Queued(MessageId),
    /// This lane would make it wait, or put it out of order, so it needs a new one.
    NeedsNewLane,
    /// No lane has room for it until [`Driver::room`](crate::Driver::room).
    NeedsRoom,
}

/// A result that its observers have yet to be told.
#[derive(Debug)]
pub(super) struct Untold {
    pub error: Option<SendError>,
    pub observers: Vec<Arc<dyn Observer>>,
}

impl Untold {
    pub(super) fn tell(self) {
        let result = self.error.as_ref().map_or(Ok(()), Err);
        self.observers.into_iter().for_each(|observer| observer.handle_outcome(result));
    }
}
