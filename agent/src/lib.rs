//! An agent: a sender and any number of inboxes, on one pool of links.

mod agent;
pub mod attempts;
mod builder;
pub mod calls;
mod closing;
mod connect_error;
mod deadline;
pub mod environment;
mod error_class;
mod inbox;
mod inspect;
mod lanes;
mod links;
mod message;
mod metrics;
mod origin;
pub mod pool;
mod published;
mod replies;
mod requests;
mod topology;
mod verify;

pub use agent::{Agent, AgentExt, Ending};
pub use attempts::End;
pub use builder::{AgentBuilder, AgentBuilderExt, AgentIdentity};
pub use closing::CloseError;
pub use connect_error::ConnectError;
pub use error_class::Classified;
pub use inbox::{
    Ack, Attempt, DeadLetter, DeadLetters, Dispatcher, HandlerError, Inbox, InboxError, InboxExt,
    InboxOptions, ServeOptions,
};
pub use inspect::{
    InspectError, Listing, MessageState, Presence, PurgePreview, Purged, Queue, RelayAnswer, Trace,
    to_json,
};
pub use links::RelayStatus;
pub use message::{Message, MessageExt};
pub use mirrornet_guard as guard;
pub use mirrornet_sender::{Lane, LaneOptions, SendError, Wait};
pub use published::Published;
pub use requests::{ReplyStream, RequestError, RequestOptions};
pub use verify::{Verified, VerifyError, VerifyOptions};
