//! An agent's inboxes. A message passes through these on its way to the application:
//!
//! 1. `guarded` takes it from the consumer's pool, asks the guard, and carries out the decision.
//! 2. `source` does that at once, or in a screening task if contracts or checks apply.
//! 3. `consumer` counts the attempts at it, and stores it among the `dead_letters` if all fail.
//! 4. The application has it from the `handle`, from a `dispatcher`, or in a `handler`.

mod consumer;
mod dead_letters;
mod dispatcher;
mod drain;
mod guarded;
mod handle;
mod handler;
mod inboxes;
mod journal;
mod options;
mod queues;
mod source;

pub use mirrornet_receiver::InboxError;

pub use self::{
    dead_letters::{DeadLetter, DeadLetters},
    dispatcher::{Attempt, Dispatcher},
    handle::{Ack, Inbox, InboxExt},
    handler::HandlerError,
    options::{InboxOptions, ServeOptions},
};
pub(crate) use self::{guarded::GuardedInbox, inboxes::Inboxes};
