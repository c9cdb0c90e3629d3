//! The route sets in force, and which of them carries whose mail.
//!
//! Each set has at most t liars, but the two together may have more: a majority is therefore
//! always a majority of one set, and nothing here ever counts their union.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    name::Name,
    quorum::{Quorum, RelaySet},
    time::Timestamp,
};

/// The route set that a rotation replaced. It counts until its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreviousSet {
    /// The relays that voted before the rotation.
    pub quorum: Quorum,
    /// When their votes stop counting.
    pub until: Timestamp,
}

/// The current route set, and the previous one while that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteSets {
    pub(crate) current: Quorum,
    pub(crate) previous: Option<PreviousSet>,
}

impl RouteSets {
    /// These sets without a previous one whose deadline has come. Whoever keeps the result is
    /// safe from a clock that steps back.
    #[must_use]
    pub fn at(self, now: Timestamp) -> Self {
        Self { previous: self.previous.filter(|previous| now < previous.until), ..self }
    }

    /// The previous set, unless [`at`](Self::at) has dropped it.
    pub fn previous(self) -> Option<Quorum> {
        self.previous.map(|previous| previous.quorum)
    }

    /// Each set, the current one first.
    pub fn iter(self) -> impl Iterator<Item = Quorum> {
        [self.current].into_iter().chain(self.previous())
    }

    /// Every relay that is in either set.
    pub fn members(self) -> RelaySet {
        self.iter().fold(RelaySet::EMPTY, |all, set| all | set.members())
    }

    /// Whether `relays` hold a majority of one set by itself, and so include an honest relay.
    pub fn is_met_by(self, relays: RelaySet) -> bool {
        self.iter().any(|set| set.is_met_by(relays))
    }
}

impl From<Quorum> for RouteSets {
    fn from(current: Quorum) -> Self {
        Self { current, previous: None }
    }
}

/// The route set that an agent receives over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    /// The name of its `[[set]]`.
    pub set: Name,
    /// The set that it is moving from, while that still counts.
    pub previous: Option<Name>,
}

/// Where one network stands among those of a topology with several route sets.
#[derive(Clone, Debug)]
pub struct Homes {
    /// The home whose relays this network has.
    pub here: Home,
    /// The home of each agent.
    pub of: Arc<BTreeMap<Name, Home>>,
}
