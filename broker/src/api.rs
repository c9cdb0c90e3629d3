//! The parts of JetStream's answers that are read.

use mirrornet_common::{
    Printable,
    frame::{Code, Reason},
    wire::clip,
};
use serde::Deserialize;

/// The answer to a publish, a delete, or a request about a stream.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    pub error: Option<Problem>,
    /// Where a message was stored.
    pub seq: u64,
    pub state: Option<State>,
    pub config: Option<Quotas>,
    cluster: Option<Group>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Problem {
    pub err_code: u32,
    description: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub messages: u64,
    pub bytes: u64,
    pub last_seq: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Quotas {
    pub max_msgs: i64,
    pub max_msgs_per_subject: i64,
    pub max_age: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Group {
    leader: String,
}

impl Answer {
    /// What is not an answer reads as one with nothing in it.
    pub fn parse(payload: &[u8]) -> Self {
        serde_json::from_slice(payload).unwrap_or_default()
    }

    /// The state of a stream that can take messages now.
    pub fn working_state(&self) -> Option<State> {
        let has_leader = self.cluster.as_ref().is_none_or(|group| !group.leader.is_empty());
        self.state.filter(|_| self.error.is_none() && has_leader)
    }
}

impl Problem {
    pub const NO_STREAM: u32 = 10059;
    /// The cluster has no leader yet, or too few of its nodes have met.
    pub const NOT_READY: [u32; 2] = [10005, 10008];
    const NO_ROOM: [u32; 2] = [10002, 10023];
    const NOT_STORED: u32 = 10077;

    pub fn text(&self) -> String {
        Printable(clip(&self.description)).to_string()
    }

    /// How a relay would have put it. Each is a refusal that passes, so the sender tries again.
    pub fn refusal(&self) -> Reason {
        let code = match self.err_code {
            Self::NOT_STORED if self.description.contains("per subject") => Code::MAILBOX_FULL,
            Self::NOT_STORED if self.description.starts_with("maximum") => Code::RELAY_FULL,
            code if Self::NO_ROOM.contains(&code) => Code::RELAY_FULL,
            _ => Code::DISK,
        };
        let key = if code == Code::MAILBOX_FULL { " (mailbox_rounds)" } else { "" };
        Reason::new(code, format!("NATS says: {}{key}", self.description))
    }
}
