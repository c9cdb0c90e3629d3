//! The end of an agent's sender, receivers and links, whether it is closed or dropped.

use std::{sync::Arc, time::Duration};

use mirrornet_sender::{BRIEF_DRAIN_TIMEOUT, Unsent};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{inbox::InboxError, links::Links};

/// How long after its start a link that was only sent on may still take to connect, once the agent
/// is closing. Its sends have their outcomes already, so this is only to leave them with more relays.
const SENDER_FIRST_CONTACT: Duration = Duration::from_millis(250);

/// What went wrong as an agent closed. It is closed all the same.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseError {
    /// Submitted messages failed, and nobody awaited their outcomes.
    #[error(transparent)]
    Unsent(#[from] Unsent),
    /// Acknowledgements could not be written, so their messages will come again.
    #[error(transparent)]
    Inbox(#[from] InboxError),
}

/// Writes out acknowledgements and disconnects, once the sender and the inboxes have finished.
pub(crate) async fn close(links: &Links, closed: &CancellationToken) -> Result<(), CloseError> {
    let roles = &links.roles;
    let received = roles.receivers.flush().await;
    close_links(links, !matches!(received, Ok(false))).await;
    closed.cancel();
    let sent = roles.sender.close();
    roles.receivers.close().await;
    sent?;
    received?;
    Ok(())
}

/// Sees the last messages of an agent that was dropped to the relays. Its `tasks` run until then.
pub(crate) fn close_in_background(
    links: Arc<Links>,
    runtime: &Handle,
    tasks: Option<AbortOnDropHandle<()>>,
) {
    drop(links.roles.receivers.close());
    let last = CloseOnDrop(links);
    if !last.0.roles.sender.has_unstored() {
        return;
    }
    let (running, ended) = std::sync::mpsc::channel::<()>();
    runtime.spawn(async move {
        last.0.roles.sender.drain(BRIEF_DRAIN_TIMEOUT).await;
        close_links(&last.0, false).await;
        drop((last, tasks, running));
    });
    // Outside any task, this may be `main` returning, and the runtime would end next. Blocking
    // is of use only if the links have other threads to run on.
    if runtime.runtime_flavor() == RuntimeFlavor::MultiThread && tokio::task::try_id().is_none() {
        ended.recv().ok();
    }
}

/// Closes the sender, which logs what it could not send, even if the runtime ends first.
struct CloseOnDrop(Arc<Links>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.roles.sender.close().ok();
    }
}

async fn close_links(links: &Links, has_received: bool) {
    let network = links.roles.network();
    let grace = network.limits.grace;
    // A relay that misses its receipts stores their rounds for nothing, so it gets longer.
    let first_contact = |relay| match network.index_of(relay) {
        Some(_) if has_received => grace,
        _ => SENDER_FIRST_CONTACT,
    };
    links.pool().close(grace, first_contact).await;
}
