//! The end of an agent, whether it is closed or dropped.

use std::{sync::Arc, time::Duration};

use mirrornet_sender::{BRIEF_PATIENCE, PATIENCE, Unsent};
use tokio::runtime::RuntimeFlavor;

use crate::{Agent, inbox::InboxError, swap::Wiring, switch::Switch};

/// How long after its start a closing agent that only sent still waits for a first connection.
/// Its sends have their outcomes already, so this is only to leave them with more relays.
const SENDER_FIRST_CONTACT: Duration = Duration::from_millis(250);

impl Agent {
    /// Finishes sending, writes out acknowledgements, and disconnects. Any later use fails.
    ///
    /// It waits for the outcome of every submitted message, on any lane. Other sends that are still
    /// waiting or were cancelled are seen to the relays, and then fail. A relay that does not answer
    /// delays the end by `grace`.
    pub async fn close(&self) -> Result<(), CloseError> {
        let Switch { sender, receivers, .. } = &*self.switch;
        tokio::join!(self.inboxes.finish(), sender.finish());
        self.stop_metrics().await;
        let received = receivers.flush().await;
        // A relay that misses its receipts holds their rounds for nothing, so it gets longer.
        let grace = self.switch.network().limits.grace;
        let first_contact =
            if matches!(received, Ok(false)) { SENDER_FIRST_CONTACT } else { grace };
        close_links(&self.wiring, first_contact).await;
        self.closed.cancel();
        let sent = sender.close();
        receivers.close().await;
        sent?;
        received.map_err(InboxError::from)?;
        Ok(())
    }

    /// For a program that is ending badly: takes no more messages, and waits only until those that
    /// it has are stored. [`close`](Self::close) then waits for no outcome, even if it has begun.
    #[doc(hidden)]
    pub async fn stop_sending(&self, ending: Ending) {
        let patience = match ending {
            Ending::Failed => PATIENCE,
            Ending::Interrupted => BRIEF_PATIENCE,
        };
        self.switch.sender.drain(patience).await;
    }
}

/// Why a program stops sending, which decides how long relays that store nothing can hold it up.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Failed,
    Interrupted,
}

/// What went wrong as an agent closed. It is closed all the same.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseError {
    #[error(transparent)]
    Unsent(#[from] Unsent),
    /// Acknowledgements could not be written, so their messages will come again.
    #[error(transparent)]
    Inbox(#[from] InboxError),
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.inboxes.stop();
        drop(self.switch.receivers.close());
        let last = CloseOnDrop(self.wiring.clone());
        if !self.switch.sender.has_unstored() {
            return;
        }
        let timers = self.timers.take();
        let (running, ended) = std::sync::mpsc::channel::<()>();
        self.runtime.spawn(async move {
            last.0.switch.sender.drain(BRIEF_PATIENCE).await;
            close_links(&last.0, SENDER_FIRST_CONTACT).await;
            drop((last, timers, running));
        });
        // Outside any task, this may be `main` returning, and the runtime would end next. Blocking
        // is of use only if the links have other threads to run on.
        if self.runtime.runtime_flavor() == RuntimeFlavor::MultiThread
            && tokio::task::try_id().is_none()
        {
            ended.recv().ok();
        }
    }
}

/// Closes the sender, which logs what it could not send, even if the runtime ends first.
struct CloseOnDrop(Arc<Wiring>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.switch.sender.close().ok();
    }
}

async fn close_links(wiring: &Wiring, first_contact: Duration) {
    let grace = wiring.switch.network().limits.grace;
    tokio::join!(
        wiring.links.close(grace, first_contact),
        wiring.close_far(grace, SENDER_FIRST_CONTACT)
    );
}
