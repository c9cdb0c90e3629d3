//! What the relays have proved of queues, agents and messages. Each serializes as the JSON that
//! `mirror` prints, in which whatever is unknown is null.

use std::{collections::BTreeMap, fmt, time::SystemTime};

use mirrornet_common::{
    Address, AddressExt, Figure, MessageId, Name, Timestamp, frame::query::Quota,
};
use serde::{Serialize, Serializer};

/// A list, and how the relays answered when they were asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Listing<T> {
    /// Those that a majority of relays vouches for, in order of their addresses.
    pub rows: Vec<T>,
    /// False if rows, inboxes or consumers may be missing, since too few relays have answered or
    /// agree, or there are too many to list.
    pub complete: bool,
    /// Every relay that was asked.
    pub relays: Vec<RelayAnswer>,
}

/// How one relay answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RelayAnswer {
    /// Its name in the topology.
    #[serde(serialize_with = "text")]
    pub relay: Name,
    /// Why it gave no answer, in words that follow its name and are safe to print.
    pub problem: Option<String>,
    /// How it contradicted the majority twice in a row, in such words. It may be lying, or have
    /// missed mail or receipts while it was out of reach.
    pub differs: Option<String>,
}

/// The messages from one agent that wait for one address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue {
    /// The address that they wait for.
    pub to: Address,
    /// The agent that sent them.
    pub from: Name,
    /// How many there are.
    pub messages: Figure,
    /// What their rounds count for in `mailbox_bytes`.
    pub bytes: Figure,
    /// When the oldest was sent, if that is known.
    pub oldest: Option<SystemTime>,
    /// The limit for which a majority of relays refuses more, if there is one.
    pub full: Option<Quota>,
    /// The relays that contradict these numbers.
    pub differs: Vec<Name>,
}

impl Queue {
    /// Whether these are an agent's own dead letters.
    pub fn is_dead_letters(&self) -> bool {
        self.to.is_dead_letters() && self.to.agent == self.from
    }
}

/// Whether an agent is running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Presence {
    /// Its name in the topology.
    pub agent: Name,
    /// Whether it is connected to a majority of its relays, if that is known.
    pub online: Option<bool>,
    /// Each inbox that is being read, with how many consumers it has. `None` is the agent's own
    /// address, which in JSON is the empty name.
    pub inboxes: BTreeMap<Option<Name>, u64>,
    /// False if this agent may have more inboxes or consumers than that.
    pub complete: bool,
    /// The relays that contradict this.
    pub differs: Vec<Name>,
}

/// What has become of a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// The message's id.
    #[serde(serialize_with = "text")]
    pub id: MessageId,
    /// What a majority of relays says.
    #[serde(serialize_with = "text")]
    pub state: MessageState,
    /// Where it was sent. With an unknown state, this means that its receiver has settled it, and
    /// that cover traffic hides how.
    #[serde(serialize_with = "optional_text")]
    pub to: Option<Address>,
    /// When it was sent, if it is waiting.
    #[serde(serialize_with = "optional_time")]
    pub sent_at: Option<SystemTime>,
    /// When it expires, if it is waiting.
    #[serde(serialize_with = "optional_time")]
    pub expires_at: Option<SystemTime>,
    /// Who purged it, if that is how it was rejected.
    #[serde(serialize_with = "optional_text")]
    pub purged_by: Option<Name>,
    /// Every relay that was asked.
    pub relays: Vec<RelayAnswer>,
}

/// Where a message stands. It displays as one word in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageState {
    /// The relays hold it, and its receiver has not acknowledged it.
    Waiting,
    /// Its receiver acknowledged it. That includes holding it, and making it a dead letter.
    Delivered,
    /// Its receiver rejected it, or it was purged.
    Rejected,
    /// Its time ran out first.
    Expired,
    /// No majority says the same of it. They may never have had it, or have forgotten it.
    Unknown,
}

impl fmt::Display for MessageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Delivered => "delivered",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Unknown => "unknown",
        })
    }
}

impl Serialize for Queue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            to: String,
            from: &'a str,
            messages: Option<u64>,
            messages_range: [u64; 2],
            bytes: Option<u64>,
            bytes_range: [u64; 2],
            #[serde(serialize_with = "optional_time")]
            oldest: Option<SystemTime>,
            #[serde(serialize_with = "optional_text")]
            full: Option<Quota>,
            dead_letters: bool,
            differs: Vec<&'a str>,
        }
        let json = Json {
            to: self.to.to_string(),
            from: self.from.as_str(),
            messages: self.messages.value(),
            messages_range: [self.messages.at_least, self.messages.at_most],
            bytes: self.bytes.value(),
            bytes_range: [self.bytes.at_least, self.bytes.at_most],
            oldest: self.oldest,
            full: self.full,
            dead_letters: self.is_dead_letters(),
            differs: self.differs.iter().map(Name::as_str).collect(),
        };
        json.serialize(serializer)
    }
}

impl Serialize for Presence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            agent: &'a str,
            online: Option<bool>,
            inboxes: Vec<&'a str>,
            consumers: BTreeMap<&'a str, u64>,
            complete: bool,
            differs: Vec<&'a str>,
        }
        let names = self.inboxes.keys().map(|inbox| inbox.as_ref().map_or("", Name::as_str));
        let json = Json {
            agent: self.agent.as_str(),
            online: self.online,
            inboxes: names.clone().collect(),
            consumers: names.zip(self.inboxes.values().copied()).collect(),
            complete: self.complete,
            differs: self.differs.iter().map(Name::as_str).collect(),
        };
        json.serialize(serializer)
    }
}

/// One of these answers as JSON, in which the bindings hand it to their own languages.
pub fn to_json(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("every key in an answer is a string")
}

/// A relay's time as the system's, which may not reach as far.
pub(super) fn system_time(time: Timestamp) -> SystemTime {
    time.min(Timestamp::LATEST).into()
}

pub(super) fn text<S: Serializer>(
    value: &impl fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn optional_text<S: Serializer>(
    value: &Option<impl fmt::Display>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}

fn optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    optional_text(&time.map(humantime::format_rfc3339_millis), serializer)
}
