//! Messages between agents, accepted only when a majority of independent relays agree.
//!
//! Start at [`Agent`]. With the relays of `topology.toml` running:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#[cfg(feature = "cli")]
pub mod cli;

pub use mirrornet_agent::guard::{
    Candidate, Check, Grant, GrantError, GrantOptions, Held, Quarantine, QuarantineError, Verdict,
    frame,
};
pub use mirrornet_agent::{
    Agent, AgentBuilder, Attempt, CloseError, ConnectError, DeadLetter, DeadLetters, Dispatcher,
    End, HandlerError, Inbox, RelayStatus, RequestError, RequestOptions, ServeOptions, Verified,
    VerifyError, VerifyOptions,
};
pub use mirrornet_common::{
    Address, Card, Digest, Format, LaneId, LaneKey, MessageId, Name, NameError, Payload,
    PayloadError,
    guard::{Context, Finding, Kind, KindError, Source, Tier, TierError},
    json::JsonError,
};
pub use mirrornet_receiver::{Ack, Dissent, InboxError, InboxOptions, Message, Notice};
pub use mirrornet_sender::{
    Answer, Lane, LaneOptions, Pending, Report, RouteReport, SendError, Sent, Unsent, Wait,
};
pub use mirrornet_topology::{KeyFileError, TopologyError};
