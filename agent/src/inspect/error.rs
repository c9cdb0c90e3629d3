//! Why the relays could not be asked.

use mirrornet_common::{MessageIdError, Name, NameError};

use super::results::RelayAnswer;

/// Why a question about queues, presence or a message has no answer, or why a purge failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InspectError {
    /// Too few relays answered in time.
    #[error("no majority of the relays has answered:{}", problems(.0))]
    NoQuorum(Vec<RelayAnswer>),
    /// A majority of relays refused the question or the connection.
    #[error("a majority of relays refused:{}", problems(.0))]
    Refused(Vec<RelayAnswer>),
    /// A purge was handed to the relays, and too few confirmed it. It cannot be withdrawn, so it may
    /// still take effect.
    #[error("{0}\nThe purge may still take effect, in whole or in part. It is safe to repeat it.")]
    PurgeUnconfirmed(Box<InspectError>),
    /// The topology does not let this agent purge.
    #[error("{0} may not purge: its [[agent]] in the topology needs `may_purge = true`")]
    MayNotPurge(Name),
    /// An agent's name or an address is not valid.
    #[error(transparent)]
    BadAddress(#[from] NameError),
    /// The id is not a message's.
    #[error(transparent)]
    BadId(#[from] MessageIdError),
    /// The topology does not list the agent.
    #[error("the topology has no agent named {0}")]
    UnknownAgent(Name),
    /// The agent has been closed.
    #[error("the agent is closed")]
    Closed,
}

fn problems(relays: &[RelayAnswer]) -> String {
    let line = |it: &RelayAnswer| Some(format!("\n  {} {}", it.relay, it.problem.as_ref()?));
    relays.iter().filter_map(line).collect()
}
