//! An agent: a sender and any number of inboxes, on one link to each relay of its home.

mod agent;
pub mod attempts;
mod builder;
mod closing;
mod courier;
mod deadline;
mod far;
mod features;
#[cfg(feature = "grants")]
mod grants;
mod inbox;
mod lanes;
mod logbook;
mod message;
mod metrics;
mod reach;
mod reload;
mod reply;
mod requests;
mod single_use;
mod swap;
mod switch;
mod verify;

pub use agent::Agent;
pub use attempts::End;
pub use builder::{AgentBuilder, ConnectError};
pub use closing::{CloseError, Ending};
pub use inbox::{
    Ack, Attempt, DeadLetter, DeadLetters, Dispatcher, HandlerError, Inbox, InboxError,
    InboxOptions, ServeOptions,
};
pub use message::{Message, MessageExt};
pub use mirrornet_guard as guard;
pub use mirrornet_sender::{Lane, LaneOptions, SendError, Wait};
pub use reach::RelayStatus;
pub use requests::{RequestError, RequestOptions};
pub use verify::{Verified, VerifyError, VerifyOptions};
