//! The route sets in force.
//!
//! Each set has at most t liars, but the two together may have more: a majority is therefore
//! always a majority of one set, and nothing here ever counts their union.

use crate::{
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
    current: Quorum,
    previous: Option<PreviousSet>,
}

impl RouteSets {
    pub(crate) fn new(current: Quorum, previous: Option<PreviousSet>) -> Self {
        Self { current, previous }
    }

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
