//! Runs a Rust handler for each message of an inbox.

use std::{error::Error, panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use mirrornet_common::{Name, Payload};
use mirrornet_receiver::{InboxError, InboxOptions, Message};
use tokio_util::sync::CancellationToken;

use super::{Attempt, Inbox, ServeOptions};
use crate::{Agent, attempts::End};

impl Agent {
    /// Runs `handler` for each message that comes to `agent/inbox`, until the agent is closed or
    /// the future is dropped. [`Inbox::serve`] has the rules, and takes options.
    pub async fn serve<R: Into<Payload>>(
        &self,
        inbox: &str,
        handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
    ) -> Result<(), InboxError> {
        let inbox = self.inbox_with(InboxOptions::default().name(inbox.parse::<Name>()?)).await?;
        inbox.serve(ServeOptions::default(), handler).await
    }
}

impl Inbox {
    /// Runs `handler` for each message, until the inbox is closed or the future is dropped.
    ///
    /// What it returns is the reply to a request. A message is acknowledged once its handler has
    /// succeeded, and its reply is stored. If the handler fails or panics, a request's caller gets
    /// the error, and a plain message is [tried again](Self::retry).
    ///
    /// The handlers take turns in the task that awaits this, so one that blocks holds up the rest.
    pub async fn serve<R: Into<Payload>>(
        &self,
        options: ServeOptions,
        handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
    ) -> Result<(), InboxError> {
        let stop = options.stop.child_token();
        let dispatcher = self.dispatcher(options)?;
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(()) = running.next() => {}
                attempt = dispatcher.next() => match attempt {
                    Ok(attempt) => running.push(run(attempt, &handler, &stop)),
                    Err(InboxError::Closed) => return Ok(()),
                    Err(error) => return Err(error),
                },
            }
        }
        running.count().await;
        Ok(())
    }
}

async fn run<R: Into<Payload>>(
    attempt: Attempt,
    handler: &impl AsyncFn(Message) -> Result<R, HandlerError>,
    stop: &CancellationToken,
) {
    let handled = AssertUnwindSafe(async { handler(attempt.message().clone()).await });
    let handled = handled.catch_unwind().await;
    match handled.unwrap_or_else(|_| Err(HandlerError::failed("the handler panicked"))) {
        Ok(reply) => attempt.finish(reply.into()),
        Err(HandlerError(Kind::Ended(End::Stopped))) => stop.cancel(),
        Err(HandlerError(Kind::Ended(end))) => attempt.end(end),
        Err(HandlerError(Kind::Rejected(reason))) => attempt.reject(&reason),
    }
}

/// Why a handler did not finish its work. `?` makes any error into a [failure](Self::failed).
#[derive(Clone, Debug)]
pub struct HandlerError(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Ended(End),
    Rejected(String),
}

impl HandlerError {
    /// The attempt failed. A request's caller gets `reason`, and a plain message is tried again.
    pub fn failed(reason: impl ToString) -> Self {
        Self(Kind::Ended(End::Failed { reason: reason.to_string(), after: None }))
    }

    /// The same, with a pause of the handler's choosing before the next attempt.
    pub fn retry_after(pause: Duration, reason: impl ToString) -> Self {
        Self(Kind::Ended(End::Failed { reason: reason.to_string(), after: Some(pause) }))
    }

    /// The message is [rejected](Inbox::reject) on purpose, and does not come again.
    pub fn rejected(reason: impl ToString) -> Self {
        Self(Kind::Rejected(reason.to_string()))
    }

    /// No attempt could succeed, so a plain message becomes a dead letter at once.
    pub fn hopeless(reason: impl ToString) -> Self {
        Self(Kind::Ended(End::Hopeless(reason.to_string())))
    }

    /// The program cannot go on, through no fault of the message, so the attempt does not count.
    /// Serving ends once the other running handlers have.
    pub fn stopped() -> Self {
        Self(Kind::Ended(End::Stopped))
    }
}

impl<E: Error> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self::failed(error)
    }
}
