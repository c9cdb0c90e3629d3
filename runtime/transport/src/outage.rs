//! Why a link is down.

use std::fmt;

use mirrornet_common::frame::Code;

/// The latest failure of a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// The kind of failure, for programs.
    pub cause: Cause,
    /// Set when the relay itself turned this agent away.
    pub refusal: Option<Code>,
    /// What happened, to follow the relay's name. It is safe to print.
    pub text: String,
}

impl Outage {
    /// A failure that is not a refusal by the relay.
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, refusal: None, text: text.into() }
    }

    /// The relay turned this agent away with `code`.
    pub fn refused(code: Code, text: impl Into<String>) -> Self {
        let cause = match code {
            Code::VERSION => Cause::Version,
            Code::NETWORK => Cause::Network,
            Code::UNLISTED_KEY => Cause::Unlisted,
            Code::CLOCK => Cause::Clock { offset_ms: None },
            Code::CONNECTIONS => Cause::Full,
            Code::CARD => Cause::Card,
            Code::TOPOLOGY => Cause::Expired,
            Code::PROTOCOL => Cause::Protocol,
            _ => Cause::Other,
        };
        Self { cause, refusal: Some(code), text: text.into() }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The kind of an [`Outage`]. Where the relay refused, this is the reason that the relay gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The relay's name could not be looked up.
    Lookup,
    /// Nothing answered.
    Unreachable,
    /// The machine answered that nothing listens on the port.
    PortClosed,
    /// The relay presented a key that is not the one in the topology.
    WrongKey,
    /// The relay does not list this agent's key.
    Unlisted,
    /// The clocks are too far apart.
    Clock {
        /// The relay's clock minus this one, if the relay said.
        offset_ms: Option<i64>,
    },
    /// The two speak different versions of the protocol.
    Version,
    /// The relay serves another network.
    Network,
    /// The relay's topology has expired, or this agent's has.
    Expired,
    /// This agent's card has expired, or does not allow what it presents.
    Card,
    /// The relay has as many connections as its limits allow.
    Full,
    /// One side could not understand the other. Unless the relay refused, the relay was at fault.
    Protocol,
    /// The relay said that it is stopping.
    Shutdown,
    /// A connection ended with no reason given.
    Lost,
    /// No failure: the link is moving between QUIC and TCP, and is up again at once.
    Moved,
    /// No failure: the agent has no more use for the link, or replaces it.
    Removed,
    /// Only the text says what happened.
    Other,
}

impl Cause {
    /// One word, for JSON and the labels of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Unreachable => "unreachable",
            Self::PortClosed => "port_closed",
            Self::WrongKey => "wrong_key",
            Self::Unlisted => "unlisted",
            Self::Clock { .. } => "clock",
            Self::Version => "version",
            Self::Network => "network",
            Self::Expired => "expired",
            Self::Card => "card",
            Self::Full => "full",
            Self::Protocol => "protocol",
            Self::Shutdown => "shutdown",
            Self::Lost => "lost",
            Self::Moved => "moved",
            Self::Removed => "removed",
            Self::Other => "other",
        }
    }
}
