//! Why a command failed, and the exit code that says so.

use std::fmt::Display;

use mirrornet_common::secret;
use mirrornet_store::{StoreError, StoreFault};

use crate::{
    CloseError, ConnectError, GrantError, InboxError, InspectError, KeyFileError, SendError,
    TopicError, TopologyError,
};

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Other = 1,
    /// The arguments, the input or the configuration are wrong.
    Usage = 2,
    /// No majority of the relays answered, or the time ran out.
    NoQuorum = 3,
    /// The topology fails its shared-failure check.
    Unsafe = 4,
    /// A policy or a quota refused the work.
    Refused = 5,
}

impl Exit {
    /// Fails with this code and no message unless `is_ok`, after a command has printed its result.
    pub(crate) fn unless(self, is_ok: bool) -> Result {
        if is_ok { Ok(()) } else { Err(Failure::silent(self)) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub exit: Exit,
    /// The text is safe for a terminal. It is empty when there is nothing to add to the exit code.
    pub message: String,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub(crate) fn other(message: impl Display) -> Self {
        Self::new(Exit::Other, message)
    }

    pub(crate) fn silent(exit: Exit) -> Self {
        Self::new(exit, "")
    }

    /// Puts where it happened before the message.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Adds a line to the message, usually to say what to do.
    pub(crate) fn note(self, note: impl Display) -> Self {
        Self { message: format!("{}\n{note}", self.message), ..self }
    }

    pub(crate) fn notes(self, notes: impl IntoIterator<Item = impl Display>) -> Self {
        notes.into_iter().fold(self, Self::note)
    }

    /// Succeeds if there are no `failures`. Otherwise the result has a line for each, and the exit
    /// code of the first.
    pub(crate) fn join(failures: impl Iterator<Item = Self>) -> Result<(), Self> {
        failures.reduce(|all, next| all.note(next.message)).map_or(Ok(()), Err)
    }

    /// Prints the message and returns the exit code.
    pub(crate) fn report(self) -> u8 {
        if !self.message.is_empty() {
            let message = secret::redact(&self.message);
            tracing::error!(event = "exit", code = self.exit as u8, "{message}");
        }
        self.exit as u8
    }
}

impl From<TopologyError> for Failure {
    fn from(error: TopologyError) -> Self {
        if !error.is_unsafe() {
            return Self::usage(error);
        }
        Self::new(Exit::Unsafe, error.to_string().trim_end())
            .note("To run it as it is, pass --allow-unsafe-topology.")
    }
}

impl From<KeyFileError> for Failure {
    fn from(error: KeyFileError) -> Self {
        Self::usage(error)
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Topology(error) => error.into(),
            ConnectError::NoQuorum(_) => Self::new(Exit::NoQuorum, error),
            ConnectError::Refused(_) => Self::new(Exit::Refused, error),
            ConnectError::Metrics(_) => Self::other(error),
            _ => Self::usage(error),
        }
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        use SendError::*;
        let exit = match error {
            NoQuorum(_) | NotAll(_) | NotDelivered(_) | Expired => Exit::NoQuorum,
            Topic(TopicError::Unknown(_)) => Exit::Usage,
            Refused(_) | Rejected(_) | Purged(_) | Topic(_) => Exit::Refused,
            TooLarge { .. }
            | TooLargeForCover { .. }
            | BadAddress(_)
            | UnknownAgent(_)
            | BadTtl { .. } => Exit::Usage,
            _ => Exit::Other,
        };
        Self::new(exit, error)
    }
}

impl From<InboxError> for Failure {
    fn from(error: InboxError) -> Self {
        match error {
            InboxError::Guard(_) | InboxError::UnknownAgent(_) => Self::usage(error),
            _ => Self::other(error),
        }
    }
}

impl From<InspectError> for Failure {
    fn from(error: InspectError) -> Self {
        match error {
            InspectError::NoQuorum(_) => Self::new(Exit::NoQuorum, error),
            InspectError::Refused(_) | InspectError::MayNotPurge(_) => {
                Self::new(Exit::Refused, error)
            }
            InspectError::PurgeUnconfirmed(ref cause) => {
                Self::new(Self::from(InspectError::clone(cause)).exit, &error)
            }
            InspectError::Closed => Self::other(error),
            _ => Self::usage(error),
        }
    }
}

impl From<CloseError> for Failure {
    fn from(error: CloseError) -> Self {
        match error {
            CloseError::Inbox(error) => error.into(),
            CloseError::Unsent(unsent) => Self::new(Self::from(unsent.error.clone()).exit, unsent),
            _ => Self::other(error),
        }
    }
}

impl From<GrantError> for Failure {
    fn from(error: GrantError) -> Self {
        match error {
            GrantError::BadArgument(_) | GrantError::Invalid(_) => Self::usage(error),
            GrantError::State { .. } => Self::other(error),
            _ => Self::new(Exit::Refused, error),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error.fault {
            StoreFault::Incompatible(_) => Self::usage(error),
            _ => Self::other(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_topology::Topology;

    use super::*;

    fn code(error: impl Into<Failure>) -> u8 {
        error.into().exit as u8
    }

    #[test]
    fn a_failed_send_exits_by_whose_fault_it_is() {
        assert_eq!(code(SendError::Closed), 1);
        assert_eq!(code(SendError::UnknownAgent("eve".parse().unwrap())), 2);
        assert_eq!(code(SendError::Expired), 3);
        assert_eq!(code(ConnectError::NoQuorum(Vec::new())), 3);
        assert_eq!(code(SendError::Rejected("no".into())), 5);
        assert_eq!(code(ConnectError::Refused(Vec::new())), 5);
    }

    #[test]
    fn an_unsafe_topology_exits_4_and_a_malformed_one_2() {
        let key = mirrornet_topology::keyfile::generate().public();
        let text = format!(
            "network = 'n'\nrelay = [{{ name = 'r1', address = '127.0.0.1:1', key = '{key}' }}]"
        );
        let error = Topology::parse(&text, "t").unwrap().deploy(false).unwrap_err();
        assert_eq!(code(ConnectError::Topology(error)), 4);
        assert_eq!(code(Topology::parse("relay = 1", "t").unwrap_err()), 2);
    }
}
