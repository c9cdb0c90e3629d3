//! What one check of a network found. It serializes as the object that `--json` prints.

use std::fmt;

use mirrornet_common::{Name, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Of this object's layout.
    pub version: u32,
    /// When the check began.
    #[serde(serialize_with = "shown")]
    pub at: Timestamp,
    pub network: String,
    #[serde(serialize_with = "shown")]
    pub agent: Name,
    /// Of the topology that the agent has, if that is signed.
    pub revision: Option<u64>,
    /// Whether every current route set has a working majority.
    pub healthy: bool,
    /// The least of the current sets'.
    pub faults_left: Option<usize>,
    pub sets: Vec<SetReport>,
    pub relays: Vec<RelayReport>,
    /// About the agent, or the network as a whole.
    pub findings: Vec<Finding>,
}

/// One route set, judged by itself.
#[derive(Clone, Debug, Serialize)]
pub struct SetReport {
    pub name: Option<String>,
    /// Whether it is the set that a rotation replaced, which has no say in the network's health.
    pub previous: bool,
    pub k: usize,
    pub majority: usize,
    pub working: usize,
    pub healthy: bool,
    /// How many more of its relays can fail or lie. `None` without a majority.
    pub faults_left: Option<usize>,
    /// Whether it passes the shared-failure check.
    pub safe: bool,
    pub relays: Vec<String>,
    /// The declared groups of which any one would now take its majority.
    pub breaking_groups: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RelayReport {
    #[serde(serialize_with = "shown")]
    pub name: Name,
    pub address: String,
    pub role: Role,
    pub state: State,
    /// The state by this check alone, whatever is on record against the relay.
    #[serde(skip)]
    pub(crate) shown: State,
    pub via: Option<&'static str>,
    pub round_trip_ms: Option<f64>,
    /// The relay's own text: escape it before showing it.
    pub software: Option<String>,
    /// Its clock minus the agent's.
    pub clock_offset_ms: Option<i64>,
    pub revision: Option<u64>,
    pub backlog: Option<Backlog>,
    pub dissent: Option<Dissent>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Voting,
    Standby,
    /// It is only in the set that a rotation replaced.
    Previous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Healthy,
    /// It gave the canary back whole, and late.
    Slow,
    /// It takes new mail, and lacks some that waits at the others.
    Incomplete,
    /// There is no connection.
    Down,
    /// There is a connection, and the canary has not come back.
    Silent,
    /// It turned the agent or its canary away, or says that it cannot take mail.
    Refusing,
    /// It has done what no honest relay does, under its present key.
    Lying,
}

impl State {
    /// Whether the relay's vote can be counted on.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Healthy | Self::Slow)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Slow => "slow",
            Self::Incomplete => "incomplete",
            Self::Down => "down",
            Self::Silent => "silent",
            Self::Refusing => "refusing",
            Self::Lying => "lying",
        })
    }
}

/// What a relay claims to hold for the agent and from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Backlog {
    pub to_rounds: Option<u64>,
    pub to_bytes: Option<u64>,
    pub from_rounds: Option<u64>,
    pub from_bytes: Option<u64>,
    pub full_percent: Option<u8>,
}

/// What the agent's inboxes have on record against a relay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Dissent {
    pub rounds: u64,
    pub senders: Vec<String>,
    #[serde(serialize_with = "shown")]
    pub last: Timestamp,
    /// On how many senders' rounds it has dissented lately.
    #[serde(skip)]
    pub(crate) recent_senders: usize,
}

/// Something that is wrong, and what to do. Both texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    /// A relay's follows its name.
    pub text: String,
    pub advice: String,
}

impl Finding {
    pub(crate) fn new(cause: Cause, text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause, text: text.into(), advice: advice.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoAnswer,
    NotRunning,
    NameLookup,
    RelayKey,
    AgentKey,
    Clock,
    OwnClock,
    Version,
    Network,
    Card,
    TopologyExpired,
    RevisionBehind,
    RevisionAhead,
    UdpBlocked,
    Connections,
    Full,
    MissingMail,
    Disk,
    NotHome,
    Refused,
    ShutDown,
    Lost,
    Protocol,
    Altered,
    Invented,
    FalseReceipt,
    NotForwarded,
    Withheld,
    LiedEarlier,
    Stalled,
    Slow,
    Dissent,
    Unsafe,
    CutOff,
    Other,
}

pub(crate) fn shown<S: Serializer>(value: &impl fmt::Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}
