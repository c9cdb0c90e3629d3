//! Messages between agents, accepted only when a majority of independent relays agree.
//!
//! Start at [`Agent`]. With the relays of `topology.toml` running:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#[cfg(feature = "cli")]
pub mod cli;

#[cfg(feature = "grants")]
pub use mirrornet_agent::guard::grants::{Grant, GrantError, GrantOptions};
pub use mirrornet_agent::guard::{
    Candidate, Check, Finding, Held, Quarantine, QuarantineError, Verdict, frame,
};
pub use mirrornet_agent::{
    Ack, Agent, AgentBuilder, Attempt, CloseError, ConnectError, DeadLetter, DeadLetters,
    Dispatcher, End, HandlerError, Inbox, InboxError, InboxOptions, InspectError, Listing, Message,
    MessageState, Presence, Published, PurgePreview, Purged, Queue, RelayAnswer, RelayStatus,
    ReplyStream, RequestError, RequestOptions, ServeOptions, Trace, Verified, VerifyError,
    VerifyOptions,
};
pub use mirrornet_common::{
    Address, Card, Digest, Figure, Format, HeaderError, Headers, IdempotencyKey,
    IdempotencyKeyError, LaneId, LaneKey, MessageId, MessageIdError, Name, NameError, Payload,
    PayloadError,
    frame::query::Quota,
    json::JsonError,
    labels::{Context, Kind, KindError, Source, Tier, TierError},
    topic::TopicError,
};
// Linking the crate is what registers its dialer.
#[cfg(feature = "nats")]
use mirrornet_nats as _;
pub use mirrornet_receiver::{Dissent, Notice};
pub use mirrornet_sender::{
    Answer, Lane, LaneOptions, Pending, Report, RouteReport, SendError, Sent, Unsent, Wait,
};
pub use mirrornet_topology::{KeyFileError, TopologyError};
