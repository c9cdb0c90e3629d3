//! An inbox as the application has it.

use std::{fmt, pin::Pin, sync::Arc, time::Duration};

use mirrornet_common::{Address, Payload};
use mirrornet_receiver::{Dissent, InboxError, Notice};

use super::{
    consumer::Consumer,
    dispatcher::Dispatcher,
    handler::{self, HandlerError},
    options::ServeOptions,
};
use crate::{
    attempts::{End, Handling},
    message::Message,
    pool::membership::PendingVerdict,
};

/// The messages for one address. Dropping it leaves the unacknowledged ones with the relays.
pub struct Inbox(pub(super) Arc<Consumer>);

impl Inbox {
    /// The address that it receives at.
    pub fn address(&self) -> &Address {
        self.0.inbox().address()
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Message, InboxError> {
        self.0.next(Handling::Manual, || 1).await
    }

    /// The next message, if there is one now. Otherwise a worker has asked its pool for one.
    pub fn try_recv(&self) -> Result<Option<Message>, InboxError> {
        self.0.try_next(Handling::Manual, 1)
    }

    /// Says that a message has been dealt with. That takes effect whether or not the result is
    /// awaited; once it has been, the message cannot come again, even after a crash.
    pub fn ack(&self, message: &Message) -> Ack {
        Ack(self.0.settle(message, None))
    }

    /// Like [`ack`](Self::ack), but a sender that is still waiting is told that the message was
    /// rejected, and the first 255 bytes of `reason`, which relays can read unless the network is
    /// `sealed`.
    pub fn reject(&self, message: &Message, reason: &str) -> Ack {
        Ack(self.0.settle(message, Some(reason)))
    }

    /// Says that this attempt at a message has failed, for `reason`. It comes again `after` that
    /// long, or else after a pause that grows, and its sender's later messages wait for it.
    ///
    /// After its [last attempt](crate::InboxOptions::attempts) it becomes a dead letter instead. A
    /// request is not tried again: its caller gets `reason` as an error. A settled message stays
    /// settled.
    pub fn retry(&self, message: &Message, reason: &str, after: Option<Duration>) {
        self.0.retry(message, End::Failed { reason: reason.into(), after });
    }

    /// Like [`retry`](Self::retry), for a message that no attempt could handle. It becomes a dead
    /// letter at once.
    pub fn give_up(&self, message: &Message, reason: &str) {
        self.0.retry(message, End::GivenUp(reason.into()));
    }

    /// Runs `handler` for each message, until the inbox is closed or the future is dropped.
    ///
    /// What it returns is the reply to a request. A message is acknowledged once its handler has
    /// succeeded, and its reply is stored. If the handler fails or panics, a request's caller gets
    /// the error, and a plain message is [tried again](Self::retry).
    ///
    /// A handler can stream its reply with [`Message::send_chunk`]. Its future is dropped if its
    /// caller gives up.
    ///
    /// The handlers take turns in the task that awaits this, so one that blocks holds up the rest.
    pub async fn serve<R: Into<Payload>>(
        &self,
        options: ServeOptions,
        handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
    ) -> Result<(), InboxError> {
        let stop = options.stop.child_token();
        let awaits_cancelled = options.awaits_cancelled;
        handler::serve(self.dispatcher(options)?, stop, awaits_cancelled, handler).await
    }

    /// Gives out attempts one by one, for a program that runs its handlers by itself.
    /// [`serve`](Self::serve) is simpler.
    pub fn dispatcher(&self, options: ServeOptions) -> Result<Dispatcher, InboxError> {
        Dispatcher::new(self.0.clone(), options)
    }

    /// What has gone wrong since the last call. Notices are also logged, through `tracing`.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.0.inbox().take_notices()
    }

    /// Every relay that has contradicted a majority since the inbox was opened.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.0.inbox().dissent()
    }

    /// If the inbox has [time to drain](crate::InboxOptions::drain), as a worker's has: takes no more
    /// messages, and waits that long for the attempts under way. Cancelling the wait ends that time.
    /// [`close`](Self::close) begins with this.
    pub async fn drain(&self) {
        self.0.drain().await;
    }

    /// Stops receiving, as dropping it does, and waits until the acknowledgements are on disk and
    /// its state is unlocked. Replies and dead letters that are on their way get 5 seconds first.
    /// A waiting `recv` fails.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.0.close().await
    }
}

/// What the extensions need of an inbox, and applications do not.
pub trait InboxExt {
    /// Whether this consumer leads, and has been given all the mail that waited when it began to.
    /// The caller must go on receiving meanwhile.
    fn is_caught_up(&self) -> bool;

    /// Whether another consumer is known to get the address's messages.
    fn stands_by(&self) -> bool;
}

impl InboxExt for Inbox {
    fn is_caught_up(&self) -> bool {
        self.0.is_caught_up()
    }

    fn stands_by(&self) -> bool {
        self.0.membership().stands_by()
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

/// An acknowledgement on its way to the disk. Awaiting it also waits for every earlier one.
pub struct Ack(PendingVerdict);

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").finish_non_exhaustive()
    }
}

impl IntoFuture for Ack {
    type Output = Result<(), InboxError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.0.durable())
    }
}
