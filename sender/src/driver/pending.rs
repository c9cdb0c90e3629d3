//! The outcome of a submitted message, as its caller holds it.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use antidote::Mutex;
use mirrornet_common::MessageId;
use tokio::{sync::oneshot, task::coop::unconstrained};

use super::unread::UnreadFailure;
use crate::outcome::{Report, SendError, Sent};

/// A message's result, with the failure that is logged unless its caller reads it.
pub(super) type Resolution = (Result<Report, SendError>, Option<Arc<UnreadFailure>>);

/// The outcome of a submitted message. Dropping it does not call the message back. Closing the
/// agent waits for it either way, and a failure that nobody has awaited is logged.
#[derive(Debug)]
#[must_use = "only the outcome says whether the message was sent"]
pub struct Pending {
    id: MessageId,
    ending: oneshot::Receiver<Resolution>,
}

impl Pending {
    pub(super) fn new(id: MessageId) -> (Self, oneshot::Sender<Resolution>) {
        let (sender, ending) = oneshot::channel();
        (Self { id, ending }, sender)
    }

    /// The id that the receiver sees.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    fn poll_resolution(&mut self, cx: &mut Context<'_>) -> Poll<Resolution> {
        // Collecting a round's outcomes is no reason to cut the next round short.
        let ending = ready!(pin!(unconstrained(&mut self.ending)).poll(cx));
        Poll::Ready(ending.unwrap_or((Err(SendError::Closed), None)))
    }
}

impl Future for Pending {
    type Output = Result<Sent, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (result, failure) = ready!(self.poll_resolution(cx));
        failure.inspect(|failure| failure.mark_read());
        Poll::Ready(result.map(|report| Sent { id: self.id.clone(), report }))
    }
}

/// An outcome that has come, for a binding whose user has yet to ask for it.
#[derive(Debug)]
pub struct Finished {
    result: Result<Sent, SendError>,
    failure: Mutex<Option<Arc<UnreadFailure>>>,
}

impl Finished {
    /// Waits for an outcome without reading it.
    pub async fn wait(mut pending: Pending) -> Self {
        let (result, failure) = std::future::poll_fn(|cx| pending.poll_resolution(cx)).await;
        let result = result.map(|report| Sent { id: pending.id, report });
        Self { result, failure: Mutex::new(failure) }
    }

    /// The outcome. A failure counts as unread until this is called.
    pub fn read(&self) -> Result<Sent, SendError> {
        self.failure.lock().take().inspect(|failure| failure.mark_read());
        self.result.clone()
    }
}
