//! What one check of a network found. It serializes as the object that `--json` prints.

use std::{fmt, time::Duration};

use mirrornet_common::{Name, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

/// The health of a network, as one agent sees it.
#[derive(Clone, Debug, Serialize)]
pub struct StatusReport {
    /// The version of this object's layout.
    pub version: u32,
    /// When the check began.
    #[serde(serialize_with = "as_text")]
    pub at: Timestamp,
    /// The name that the topology gives the network.
    pub network: String,
    /// The agent that checked.
    #[serde(serialize_with = "as_text")]
    pub agent: Name,
    /// The revision of the topology that the agent has, if that is signed.
    pub revision: Option<u64>,
    /// Whether every current route set has a working majority.
    pub healthy: bool,
    /// The fewest faults left in any current set.
    pub faults_left: Option<usize>,
    /// Each current route set, followed by its previous one if that still counts.
    pub sets: Vec<SetReport>,
    /// Every relay that was checked, in the order of the topology.
    pub relays: Vec<RelayReport>,
    /// What is wrong with the agent, or with the network as a whole.
    pub findings: Vec<Finding>,
}

/// One route set, judged by itself.
#[derive(Clone, Debug, Serialize)]
pub struct SetReport {
    /// `None` if the topology has one unnamed set.
    pub name: Option<String>,
    /// Whether it is the set that a rotation replaced, which has no say in the network's health.
    pub previous: bool,
    /// How many relays it has.
    pub k: usize,
    /// How many of them must agree.
    pub majority: usize,
    /// How many of them are healthy or slow.
    pub working: usize,
    /// Whether those are a majority.
    pub healthy: bool,
    /// How many more of its relays can fail or lie. `None` without a majority.
    pub faults_left: Option<usize>,
    /// Whether it passes the shared-failure check.
    pub safe: bool,
    /// The names of its relays.
    pub relays: Vec<String>,
    /// The declared groups of which any one would now take its majority.
    pub breaking_groups: Vec<String>,
}

/// One relay. What it did not tell, or could not be measured, is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct RelayReport {
    /// Its name in the topology.
    #[serde(serialize_with = "as_text")]
    pub name: Name,
    /// Where it was dialled.
    pub address: String,
    /// Whether it votes.
    pub role: RelayRole,
    /// Its state, by this check and by any lie that it has told before.
    pub state: RelayState,
    /// The state by this check alone, whatever is on record against the relay.
    #[serde(skip)]
    pub(crate) observed_state: RelayState,
    /// The kind of connection that reached it.
    pub via: Option<&'static str>,
    /// How long the faster canary took to come back.
    pub round_trip_ms: Option<f64>,
    /// The relay's own text: escape it before showing it.
    pub software: Option<String>,
    /// Its clock minus the agent's.
    pub clock_offset_ms: Option<i64>,
    /// The revision of the topology that it runs on, if that is signed.
    pub revision: Option<u64>,
    /// What it says that it stores.
    pub backlog: Option<BacklogReport>,
    /// `None` if nothing is on record against it.
    pub dissent: Option<DissentReport>,
    /// What is wrong with it, with the reason for its state first.
    pub findings: Vec<Finding>,
}

/// A relay's place in the topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RelayRole {
    /// It is in a current route set.
    Voting,
    /// It is kept ready to replace another.
    Standby,
    /// It is only in the set that a rotation replaced.
    Previous,
}

/// What a check concludes about a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RelayState {
    /// It gave the canary back whole, and in time.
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

impl RelayState {
    /// Whether the relay's vote can be counted on.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Healthy | Self::Slow)
    }
}

impl fmt::Display for RelayState {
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
pub struct BacklogReport {
    /// Rounds that wait for the agent.
    pub to_rounds: Option<u64>,
    /// The size of those.
    pub to_bytes: Option<u64>,
    /// Rounds from the agent that wait for others.
    pub from_rounds: Option<u64>,
    /// The size of those.
    pub from_bytes: Option<u64>,
    /// The messages that wait for the agent, if the relay counts them.
    pub to_messages: Option<u64>,
    /// Those from the agent that wait for others.
    pub from_messages: Option<u64>,
    /// How much of its room all agents together have used.
    pub full_percent: Option<u8>,
}

/// What the agent's inboxes have on record against a relay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DissentReport {
    /// On how many rounds it has dissented.
    pub rounds: u64,
    /// Whose rounds they were.
    pub senders: Vec<String>,
    /// When it last did.
    #[serde(serialize_with = "as_text")]
    pub last: Timestamp,
    /// On how many senders' rounds it has dissented lately.
    #[serde(skip)]
    pub(crate) recent_senders: usize,
}

/// Something that is wrong, and what to do. Both texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The kind of trouble, for a program to select by.
    pub cause: Cause,
    /// What is wrong. For a relay, it continues a sentence that begins with the relay's name.
    pub text: String,
    /// What to do about it, in whole sentences.
    pub advice: String,
}

impl Finding {
    pub(crate) fn new(cause: Cause, text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause, text: text.into(), advice: advice.into() }
    }
}

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Nothing answers at the relay's address.
    NoAnswer,
    /// Its machine answers, and nothing listens on its port.
    NotRunning,
    /// Its host name cannot be looked up.
    NameLookup,
    /// It has another key than the topology lists.
    RelayKey,
    /// Its topology does not list this agent's key.
    AgentKey,
    /// Its clock differs from the others'.
    Clock,
    /// This machine's clock differs from most relays'.
    OwnClock,
    /// It runs another release.
    Version,
    /// It serves another network.
    Network,
    /// What this agent presents does not match its card.
    Card,
    /// The revision in force has run out.
    TopologyExpired,
    /// It has an earlier revision than this agent.
    RevisionBehind,
    /// It has a later revision than this agent.
    RevisionAhead,
    /// It is reached over TCP only.
    UdpBlocked,
    /// It takes no more connections.
    Connections,
    /// It has no room for more mail, or soon will have none.
    Full,
    /// It lacks mail that waits at the other relays.
    MissingMail,
    /// It cannot write to its disk.
    Disk,
    /// It says that it is not in this agent's home.
    NotHome,
    /// It turned the agent or its canary away for another reason.
    Refused,
    /// It was stopped on purpose.
    ShutDown,
    /// Its connection ended without a word.
    Lost,
    /// It broke the protocol.
    Protocol,
    /// It changed a canary.
    Altered,
    /// It reported a round or a consumer that does not exist.
    Invented,
    /// It passed on a receipt that this agent had not given.
    FalseReceipt,
    /// It stored a canary and went on answering, but did not vote for it.
    NotForwarded,
    /// It voted for a canary and went on answering, but did not give its body.
    Withheld,
    /// An earlier check caught it lying under its present key.
    LiedEarlier,
    /// It is connected, and no canary came back.
    Stalled,
    /// The canaries came back late.
    Slow,
    /// Dissent is on record, or that record cannot be used.
    Dissent,
    /// The topology fails its shared-failure check.
    Unsafe,
    /// No relay answers, so this machine may be at fault.
    CutOff,
    /// The link is down for any other reason.
    Other,
}

fn as_text<S: Serializer>(value: &impl fmt::Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

/// A duration for a person: `0.4 ms`, `212 ms`, `5.0 s`, `12 min` or `3 h`.
pub fn format_duration(time: Duration) -> String {
    match time.as_secs_f64() {
        secs if secs < 0.01 => format!("{:.1} ms", secs * 1e3),
        secs if secs < 1.0 => format!("{:.0} ms", secs * 1e3),
        secs if secs < 120.0 => format!("{secs:.1} s"),
        secs if secs < 7200.0 => format!("{:.0} min", secs / 60.0),
        secs if secs < 172_800.0 => format!("{:.0} h", secs / 3600.0),
        secs => format!("{:.0} days", secs / 86_400.0),
    }
}
