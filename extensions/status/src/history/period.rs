//! One line of a history.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::report::RelayState;

pub(super) const VERSION: u32 = 1;

/// A time in which no relay came up, went out or began to refuse. It stands by itself, so lines can
/// be lost, repeated or interleaved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// The version of this line's layout.
    pub version: u32,
    /// The name of the network that was watched.
    pub network: String,
    /// The agent that watched it.
    pub agent: String,
    /// Tells one run of a watcher from every other.
    pub watcher: String,
    /// When its first check began, in milliseconds since 1970.
    pub from: u64,
    /// When the next period's did, or was due to.
    pub to: u64,
    /// The longest time between two checks, in milliseconds.
    pub step: u64,
    /// The worst state that a check found each in. It was up, out or refusing throughout.
    pub relays: BTreeMap<String, RelayState>,
    /// The relays that stand beside the watcher, which it can reach when it is cut off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub near: BTreeSet<String>,
}

/// Whether a relay is out. A refusal is often meant for one watcher alone, so it is neither out nor up.
pub(crate) fn is_out(state: &RelayState) -> Option<bool> {
    match state {
        RelayState::Down | RelayState::Silent => Some(true),
        RelayState::Healthy | RelayState::Slow | RelayState::Incomplete | RelayState::Lying => {
            Some(false)
        }
        RelayState::Refusing => None,
    }
}
