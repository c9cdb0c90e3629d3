//! What a caller can ask of a lane.

use std::time::Duration;

use mirrornet_common::{Name, header::dead_letter_extension, wire::Extension};

/// How far a message must get before its send succeeds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Every relay holds it, or a majority does and the rest have had `grace` to answer.
    #[default]
    Stored,
    /// Every relay holds it or has passed on its receipt.
    All,
    /// A majority of relays has passed on the receiver's acknowledgement.
    Delivered,
}

/// How a lane's messages are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneOptions {
    pub(crate) wait: Wait,
    pub(crate) timeout: Duration,
    pub(crate) ttl: Option<Duration>,
    pub(crate) volatile: bool,
    pub(crate) strict: bool,
    followed: bool,
    pub(crate) supervised: bool,
    pub(crate) unordered: bool,
    pub(crate) unhurried: bool,
    dead_letter_of: Option<Name>,
}

impl Default for LaneOptions {
    fn default() -> Self {
        let timeout = Duration::from_secs(30);
        Self {
            wait: Wait::Stored,
            timeout,
            ttl: None,
            volatile: false,
            strict: false,
            followed: true,
            supervised: false,
            unordered: false,
            unhurried: false,
            dead_letter_of: None,
        }
    }
}

impl LaneOptions {
    /// How far a message must get. The default is [`Wait::Stored`].
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// How long a send may go without progress before it fails. The default is 30 seconds. The
    /// time starts again whenever a majority stores another of the lane's rounds, up to the
    /// message's own last one, and it stands still while the process is paused. [`Duration::MAX`]
    /// is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a message may wait for its receiver. The default is the topology's `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Whether relays keep the messages in memory only, and lose them if they restart.
    pub fn volatile(self, volatile: bool) -> Self {
        Self { volatile, ..self }
    }

    /// Whether the lane fails for good, at both ends, rather than skip a lost message.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Makes the lane's owner answer for its messages, so that closing the agent neither waits for
    /// them nor reports their failure.
    pub fn supervised(self) -> Self {
        Self { supervised: true, ..self }
    }

    /// Whether a later lane to the same address follows this one's messages.
    pub(crate) fn is_followed(&self) -> bool {
        self.followed && !self.volatile
    }

    /// What tells the relays that the lane's rounds are dead letters.
    pub(crate) fn dead_letter_extension(&self) -> Option<Extension> {
        self.dead_letter_of.as_ref().map(dead_letter_extension)
    }
}

/// The options that an agent gives its own lanes, for requests, replies and dead letters.
pub trait LaneOptionsExt {
    /// The lane carries dead letters that `first_sender` sent first, to the agent's own inbox for
    /// them. Relays count them apart from its other mail.
    fn dead_letter_of(self, first_sender: Name) -> Self;

    /// No later lane follows this one, so it leaves nothing in the state directory.
    fn unfollowed(self) -> Self;

    /// The lane's rounds do not follow one another, so that one which is lost holds up no other.
    /// They still follow the plain messages that were sent to the address before them.
    fn unordered(self) -> Self;

    /// No application waits for the outcomes of the lane's messages, so they can come late and many
    /// at a time.
    fn unhurried(self) -> Self;
}

impl LaneOptionsExt for LaneOptions {
    fn dead_letter_of(self, first_sender: Name) -> Self {
        Self { dead_letter_of: Some(first_sender), ..self }
    }

    fn unfollowed(self) -> Self {
        Self { followed: false, ..self }
    }

    fn unordered(self) -> Self {
        Self { unordered: true, ..self.unfollowed() }
    }

    fn unhurried(self) -> Self {
        Self { unhurried: true, ..self }
    }
}
