//! Runs a Rust handler for each message of an inbox.

use std::{error::Error, panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use mirrornet_common::Payload;
use mirrornet_receiver::InboxError;
use tokio_util::sync::CancellationToken;

use super::dispatcher::{Attempt, Dispatcher};
use crate::{attempts::End, message::Message};

/// Runs handlers until the inbox is closed, or until `stop` is cancelled and they have all ended.
pub(super) async fn serve<R: Into<Payload>>(
    dispatcher: Dispatcher,
    stop: CancellationToken,
    awaits_cancelled: bool,
    handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
) -> Result<(), InboxError> {
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(()) = running.next() => {}
            attempt = dispatcher.next_of_many() => match attempt {
                Ok(attempt) => running.push(run(attempt, &handler, &stop, awaits_cancelled)),
                Err(InboxError::Closed) => {
                    tokio::select! {
                        biased;
                        () = dispatcher.drained() => {}
                        _ = running.count() => {}
                    }
                    return Ok(());
                }
                Err(error) => return Err(error),
            },
        }
    }
    drop(dispatcher);
    running.count().await;
    Ok(())
}

async fn run<R: Into<Payload>>(
    attempt: Attempt,
    handler: &impl AsyncFn(Message) -> Result<R, HandlerError>,
    stop: &CancellationToken,
    awaits_cancelled: bool,
) {
    let handled = AssertUnwindSafe(async { handler(attempt.message().clone()).await });
    let handled = tokio::select! {
        biased;
        handled = handled.catch_unwind() => handled,
        () = attempt.message().cancelled(), if !awaits_cancelled => return,
    };
    match handled.unwrap_or_else(|_| Err(HandlerError::failed("the handler panicked"))) {
        Ok(reply) => attempt.finish(reply.into()),
        Err(HandlerError(HandlerOutcome::Ended(End::Stopped))) => stop.cancel(),
        Err(HandlerError(HandlerOutcome::Ended(end))) => attempt.end(end),
        Err(HandlerError(HandlerOutcome::Rejected(reason))) => attempt.reject(&reason),
        Err(HandlerError(HandlerOutcome::Refused(reason))) => attempt.refuse(reason),
    }
}

/// Why a handler did not finish its work. `?` makes any error into a [failure](Self::failed).
#[derive(Clone, Debug)]
pub struct HandlerError(HandlerOutcome);

#[derive(Clone, Debug)]
enum HandlerOutcome {
    Ended(End),
    Rejected(String),
    Refused(String),
}

impl HandlerError {
    /// The attempt failed. A request's caller gets `reason`, and a plain message is tried again.
    pub fn failed(reason: impl ToString) -> Self {
        Self(HandlerOutcome::Ended(End::Failed { reason: reason.to_string(), after: None }))
    }

    /// The same, with a pause of the handler's choosing before the next attempt.
    pub fn retry_after(pause: Duration, reason: impl ToString) -> Self {
        Self(HandlerOutcome::Ended(End::Failed { reason: reason.to_string(), after: Some(pause) }))
    }

    /// The message is [rejected](crate::Inbox::reject) on purpose, and does not come again.
    pub fn rejected(reason: impl ToString) -> Self {
        Self(HandlerOutcome::Rejected(reason.to_string()))
    }

    /// The sender is not entitled to have the message handled. It is rejected, unless it is a dead
    /// letter that is being retried: nobody would hear of that, so it becomes a dead letter again.
    pub fn refused(reason: impl ToString) -> Self {
        Self(HandlerOutcome::Refused(reason.to_string()))
    }

    /// No attempt could succeed, so a plain message becomes a dead letter at once, as it does with
    /// [`Inbox::give_up`](crate::Inbox::give_up).
    pub fn given_up(reason: impl ToString) -> Self {
        Self(HandlerOutcome::Ended(End::GivenUp(reason.to_string())))
    }

    /// The program cannot go on, through no fault of the message, so the attempt does not count.
    /// Serving ends once the other running handlers have.
    pub fn stopped() -> Self {
        Self(HandlerOutcome::Ended(End::Stopped))
    }
}

impl<E: Error> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self::failed(error)
    }
}
