//! An agent: a sender and any number of inboxes, on one link to each relay of its home.

mod agent;
#[doc(hidden)]
pub mod attempts;
mod builder;
mod closing;
mod courier;
#[doc(hidden)]
pub mod dead;
mod deadline;
mod delegation;
mod far;
mod guarded;
mod inbox;
mod lanes;
mod logbook;
mod metrics;
mod reach;
mod reload;
mod replies;
mod reply;
mod request;
mod swap;
mod switch;
mod verify;

pub use agent::Agent;
pub use attempts::End;
pub use builder::{AgentBuilder, ConnectError};
pub use closing::{CloseError, Ending};
pub use dead::{DeadLetter, DeadLetters};
pub use inbox::{Attempt, Dispatcher, HandlerError, Inbox, ServeOptions};
pub use mirrornet_guard as guard;
pub use reach::RelayStatus;
pub use request::{RequestError, RequestOptions};
pub use verify::{Verified, VerifyError, VerifyOptions};
