//! An inbox as the application has it.
//!
//! A message comes from the `source`, which is the receiver with the guard in front. The `consumer`
//! counts the attempts at it, and `serve` runs a handler for each.

mod attempt;
mod consumer;
mod gate;
mod journal;
mod screening;
mod serve;
mod source;

use std::{fmt, sync::Arc, time::Duration};

use mirrornet_common::Address;
use mirrornet_receiver::{Ack, Dissent, InboxError, InboxOptions, Message, Notice};

use self::consumer::Consumer;
pub use self::{
    attempt::{Attempt, Dispatcher, ServeOptions},
    serve::HandlerError,
};
pub(crate) use self::{consumer::Consumers, gate::Gate};
use crate::{
    Agent,
    attempts::{End, Handling},
};

/// The messages for one address. Dropping it leaves the unacknowledged ones with the relays.
pub struct Inbox(Arc<Consumer>);

impl Inbox {
    pub fn address(&self) -> &Address {
        self.0.inbox().address()
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Message, InboxError> {
        self.0.next(Handling::Manual).await
    }

    /// The next message, if there is one now.
    pub fn try_recv(&self) -> Result<Option<Message>, InboxError> {
        self.0.try_next(Handling::Manual)
    }

    /// Says that a message has been dealt with. That takes effect whether or not the result is
    /// awaited; once it has been, the message cannot come again, even after a crash.
    pub fn ack(&self, message: &Message) -> Ack {
        self.0.settle(message, None)
    }

    /// Like [`ack`](Self::ack), but a sender that is still waiting is told that the message was
    /// rejected, and the first 255 bytes of `reason`, which relays can read unless the network is
    /// `sealed`.
    pub fn reject(&self, message: &Message, reason: &str) -> Ack {
        self.0.settle(message, Some(reason))
    }

    /// Says that this attempt at a message has failed, for `reason`. It comes again `after` that
    /// long, or else after a pause that grows, and its sender's later messages wait for it.
    ///
    /// After its [last attempt](InboxOptions::attempts) it becomes a dead letter instead. A request
    /// is not tried again: its caller gets `reason` as an error. A settled message stays settled.
    pub fn retry(&self, message: &Message, reason: &str, after: Option<Duration>) {
        self.0.retry(message, End::Failed { reason: reason.into(), after });
    }

    /// Like [`retry`](Self::retry), for a message that no attempt could handle. It becomes a dead
    /// letter at once.
    pub fn give_up(&self, message: &Message, reason: &str) {
        self.0.retry(message, End::Hopeless(reason.into()));
    }

    /// What has gone wrong since the last call. Notices are also logged, through `tracing`.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.0.inbox().take_notices()
    }

    /// Every relay that has contradicted a majority since the inbox was opened.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.0.inbox().dissent()
    }

    /// Stops receiving, as dropping it does, and waits until the acknowledgements are on disk and
    /// its state is unlocked. Replies and dead letters that are on their way get 5 seconds first.
    /// A waiting `recv` fails.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.0.close().await
    }

    pub(crate) async fn open(agent: &Agent, options: InboxOptions) -> Result<Self, InboxError> {
        let consumer = Consumer::open(agent, options).await?;
        agent.consumers.add(&consumer);
        Ok(Self(consumer))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.0.close_soon();
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(self.address()).finish()
    }
}
