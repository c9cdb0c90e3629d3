//! An agent: a sender and any number of inboxes, on one link to each relay.

mod agent;
mod builder;
mod delegation;
mod guarded;
mod inbox;
mod reload;
mod replies;
mod request;
mod swap;
mod switch;
mod verify;

pub use agent::{Agent, RelayStatus};
pub use builder::{AgentBuilder, ConnectError};
pub use inbox::Inbox;
pub use mirrornet_guard as guard;
pub use request::{RequestError, RequestOptions};
pub use verify::{Verified, VerifyError, VerifyOptions};
