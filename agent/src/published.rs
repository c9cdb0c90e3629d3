//! What became of the copies of a message that was published to a topic.

use std::collections::BTreeMap;

use mirrornet_common::Name;
use mirrornet_sender::{SendError, Sent};

/// The outcome of each subscriber's copy. At least one was sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The subscribers whose copies got as far as was asked.
    pub sent: BTreeMap<Name, Sent>,
    /// The others, each with its reason.
    pub failed: BTreeMap<Name, SendError>,
}

impl Published {
    /// Fails as the first copy did, if they all did.
    pub(crate) fn of(
        outcomes: impl Iterator<Item = (Name, Result<Sent, SendError>)>,
    ) -> Result<Self, SendError> {
        let mut sent = BTreeMap::new();
        let mut failed = BTreeMap::new();
        for (subscriber, outcome) in outcomes {
            match outcome {
                Ok(copy) => drop(sent.insert(subscriber, copy)),
                Err(error) => drop(failed.insert(subscriber, error)),
            }
        }
        match failed.values().next() {
            Some(first) if sent.is_empty() => Err(first.clone()),
            _ => Ok(Self { sent, failed }),
        }
    }
}
