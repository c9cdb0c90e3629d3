//! The class that each error has in Python and in TypeScript.

use std::fmt::Display;

use mirrornet_common::{NameError, PayloadError, topic::TopicError};
use mirrornet_guard::QuarantineError;
#[cfg(feature = "grants")]
use mirrornet_guard::grants::GrantError;
use mirrornet_sender::SendError;

use crate::{
    closing::CloseError, connect_error::ConnectError, inbox::InboxError, inspect::InspectError,
    requests::RequestError,
};

/// An error that the bindings raise.
pub trait Classified: Display {
    /// The name of its class.
    fn class(&self) -> &'static str;

    /// The name and the value, for the classes that have a `reason` or an `id`.
    fn attribute(&self) -> Option<(&'static str, String)> {
        None
    }
}

impl Classified for ConnectError {
    fn class(&self) -> &'static str {
        match self {
            Self::Topology(topology) if topology.is_unsafe() => "UnsafeTopology",
            Self::NoQuorum(_) => "NoQuorum",
            Self::Refused(_) => "Refused",
            Self::Closed => "Closed",
            _ => "ConfigError",
        }
    }
}

impl Classified for SendError {
    fn class(&self) -> &'static str {
        match self {
            Self::Rejected(_) | Self::Purged(_) => "Rejected",
            Self::NoQuorum(_) => "NoQuorum",
            Self::NotAll(_) => "NotAll",
            Self::NotDelivered(_) => "NotDelivered",
            Self::Refused(_) => "Refused",
            Self::Expired => "Expired",
            Self::TooLarge { .. } | Self::TooLargeForCover { .. } => "TooLarge",
            Self::BadAddress(_) | Self::NotARequest => "BadAddress",
            Self::UnknownAgent(_) => "UnknownAgent",
            Self::Topic(TopicError::Unknown(_)) => "UnknownTopic",
            Self::Topic(_) => "Refused",
            Self::MixedChunks => "BadPayload",
            Self::BadTtl { .. } => "ConfigError",
            Self::Closed => "Closed",
            _ => "MirrorError",
        }
    }

    fn attribute(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Rejected(reason) => Some(("reason", reason.to_string())),
            Self::Purged(by) => Some(("reason", format!("purged by {by}"))),
            _ => None,
        }
    }
}

impl Classified for RequestError {
    fn class(&self) -> &'static str {
        match self {
            Self::Failed(_) => "RequestFailed",
            Self::Held(_) => "ReplyHeld",
            Self::Blocked(_) => "ReplyBlocked",
            Self::TimedOut { .. } => "NoReply",
            Self::Broken(_) => "ReplyBroken",
            Self::AlreadyEnded => "AlreadyEnded",
            Self::NoQuorum(_) => "NoQuorum",
            Self::Send(error) => error.class(),
            Self::Inbox(error) => error.class(),
            Self::TooMany => "MirrorError",
        }
    }

    fn attribute(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Failed(reason) | Self::Blocked(reason) => Some(("reason", reason.clone())),
            Self::Held(id) => Some(("id", id.to_string())),
            Self::Send(error) => error.attribute(),
            _ => None,
        }
    }
}

impl Classified for InboxError {
    fn class(&self) -> &'static str {
        match self {
            Self::InUse { .. } => "InboxInUse",
            Self::State(_) => "StateError",
            Self::Guard(_) | Self::UnknownAgent(_) => "ConfigError",
            Self::Closed => "Closed",
            _ => "MirrorError",
        }
    }
}

impl Classified for InspectError {
    fn class(&self) -> &'static str {
        match self {
            Self::NoQuorum(_) => "NoQuorum",
            Self::Refused(_) | Self::MayNotPurge(_) => "Refused",
            Self::PurgeUnconfirmed(cause) => cause.class(),
            Self::BadAddress(_) | Self::BadId(_) => "BadAddress",
            Self::UnknownAgent(_) => "UnknownAgent",
            Self::Closed => "Closed",
        }
    }
}

impl Classified for CloseError {
    fn class(&self) -> &'static str {
        match self {
            Self::Inbox(error) => error.class(),
            Self::Unsent(unsent) => unsent.error.class(),
        }
    }

    fn attribute(&self) -> Option<(&'static str, String)> {
        let Self::Unsent(unsent) = self else { return None };
        unsent.error.attribute()
    }
}

impl Classified for QuarantineError {
    fn class(&self) -> &'static str {
        if matches!(self, Self::NotHeld(_)) { "NotHeld" } else { "StateError" }
    }
}

impl Classified for NameError {
    fn class(&self) -> &'static str {
        "BadAddress"
    }
}

impl Classified for PayloadError {
    fn class(&self) -> &'static str {
        "BadPayload"
    }
}

#[cfg(feature = "grants")]
impl Classified for GrantError {
    fn class(&self) -> &'static str {
        match self {
            Self::BadArgument(_) => "ConfigError",
            Self::State { .. } => "StateError",
            _ => "Denied",
        }
    }
}
