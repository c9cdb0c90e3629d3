//! An agent: a sender and any number of inboxes, on one link to each relay of its home.

mod agent;
mod builder;
mod closing;
mod courier;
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
mod request;
mod swap;
mod switch;
mod verify;

pub use agent::Agent;
pub use builder::{AgentBuilder, ConnectError};
pub use closing::{CloseError, Ending};
pub use inbox::Inbox;
pub use mirrornet_guard as guard;
pub use reach::RelayStatus;
pub use request::{RequestError, RequestOptions};
pub use verify::{Verified, VerifyError, VerifyOptions};
