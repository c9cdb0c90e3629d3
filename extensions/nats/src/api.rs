//! The parts of a node's messages, and of JetStream's answers in them, that are read.

use bytes::Bytes;
use mirrornet_common::{
    Name, Printable, Timestamp,
    frame::{Code, Reason},
    wire::clip,
};
use serde::Deserialize;

use crate::layout;

/// The statuses that a node can give in place of an answer, and that mean something to a link.
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const TOO_MANY_REQUESTS: u16 = 429;
/// Nothing takes messages on that subject.
pub(crate) const NO_RESPONDERS: u16 = 503;

pub(crate) fn status_text(status: u16) -> String {
    match status {
        TOO_MANY_REQUESTS => "NATS says: too many requests".into(),
        _ => format!("NATS answered with the status {status}"),
    }
}

/// A message from the cluster, with the headers that the sanitizer lets through.
#[derive(Clone, Debug, Default)]
pub struct NodeMessage {
    /// The status that the node gave in place of an answer.
    pub status: Option<u16>,
    /// The subject that a stored message was published on.
    pub subject: Option<String>,
    /// A stored message's number in its stream.
    pub seq: Option<u64>,
    /// A vote or a receipt, in base 64.
    pub frame: Option<String>,
    /// A round's body, an answer in JSON, or nothing.
    pub payload: Bytes,
}

impl NodeMessage {
    /// The agent that the server let publish this stored message, if it is addressed to `owner`.
    pub(crate) fn publisher(&self, owner: &Name) -> Option<Name> {
        Some(layout::origin(self.subject.as_ref()?, layout::PUT, owner)?.1)
    }
}

/// The answer to a publish, a delete, or a request about a stream.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ApiAnswer {
    pub error: Option<ApiError>,
    /// Where a message was stored.
    pub seq: u64,
    pub state: Option<StreamState>,
    /// The node's clock, which version 2.9 does not give.
    pub ts: Rfc3339,
    pub config: Option<StreamLimits>,
    cluster: Option<RaftGroup>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ApiError {
    /// As a status.
    code: u16,
    pub err_code: u32,
    description: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub last_seq: u64,
    last_ts: Rfc3339,
}

/// A time in RFC 3339, if it is one. A stream that has had no message gives the year 1.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Rfc3339(pub Option<Timestamp>);

impl From<String> for Rfc3339 {
    fn from(text: String) -> Self {
        Self(humantime::parse_rfc3339(&text).ok().map(Timestamp::from))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct StreamLimits {
    pub max_msgs: i64,
    pub max_msgs_per_subject: i64,
    pub max_age: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RaftGroup {
    leader: String,
}

impl ApiAnswer {
    /// What is not an answer reads as one with nothing in it.
    pub(crate) fn parse(payload: &[u8]) -> Self {
        serde_json::from_slice(payload).unwrap_or_default()
    }

    pub(crate) fn last_stored_at(&self) -> Option<Timestamp> {
        self.state?.last_ts.0
    }

    /// The state of a stream that can take messages now.
    pub(crate) fn working_state(&self) -> Option<StreamState> {
        let has_leader = self.cluster.as_ref().is_none_or(|group| !group.leader.is_empty());
        self.state.filter(|_| self.error.is_none() && has_leader)
    }
}

impl ApiError {
    pub(crate) const NO_STREAM: u32 = 10059;
    /// The cluster has no leader yet, or too few of its nodes have met.
    pub(crate) const NOT_READY: [u32; 2] = [10005, 10008];
    const NO_ROOM: [u32; 2] = [10002, 10023];
    const NOT_STORED: u32 = 10077;

    pub(crate) fn text(&self) -> String {
        Printable(clip(&self.description)).to_string()
    }

    pub(crate) fn is_too_many_requests(&self) -> bool {
        self.code == TOO_MANY_REQUESTS
    }

    /// How a relay would have put it. Each is a refusal that passes, so the sender tries again.
    pub(crate) fn refusal(&self) -> Reason {
        let code = match self.err_code {
            _ if self.is_too_many_requests() => Code::RATE,
            Self::NOT_STORED if self.description.contains("per subject") => Code::MAILBOX_FULL,
            Self::NOT_STORED if self.description.starts_with("maximum") => Code::RELAY_FULL,
            code if Self::NO_ROOM.contains(&code) => Code::RELAY_FULL,
            _ => Code::DISK,
        };
        let key = match code {
            Code::MAILBOX_FULL => " (mailbox_rounds), for all of the recipient's inboxes together",
            _ => "",
        };
        Reason::new(code, format!("NATS says: {}{key}", self.description))
    }
}
