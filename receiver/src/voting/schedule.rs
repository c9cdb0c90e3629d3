//! The undecided rounds in the order in which they fall due, so that a sweep visits no others.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use mirrornet_common::{RoundId, Tick, Timestamp};

/// It shares each id with the round's own entry, since a flood makes very many.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    by_age: BTreeSet<(Tick, Arc<RoundId>)>,
    by_expiry: BTreeSet<(Timestamp, Arc<RoundId>)>,
}

/// A round's places in the schedule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Due {
    /// When the first came of its votes that are not overdue yet.
    pub came_at: Option<Tick>,
    /// When the first of the others expires.
    pub expires_at: Option<Timestamp>,
}

impl Schedule {
    pub(super) fn insert(&mut self, id: &Arc<RoundId>, due: Due) {
        if let Some(at) = due.came_at {
            self.by_age.insert((at, id.clone()));
        }
        if let Some(at) = due.expires_at {
            self.by_expiry.insert((at, id.clone()));
        }
    }

    pub(super) fn remove(&mut self, id: &Arc<RoundId>, due: Due) {
        if let Some(at) = due.came_at {
            self.by_age.remove(&(at, id.clone()));
        }
        if let Some(at) = due.expires_at {
            self.by_expiry.remove(&(at, id.clone()));
        }
    }

    /// Follows a change to a round's votes.
    pub(super) fn replace(&mut self, id: &Arc<RoundId>, before: Due, after: Due) {
        if before != after {
            self.remove(id, before);
            self.insert(id, after);
        }
    }

    /// A round with a vote that has newly waited for `wait`, or has expired by the `confirmed` time.
    pub(super) fn next(
        &self,
        now: Tick,
        wait: Duration,
        confirmed: Timestamp,
    ) -> Option<Arc<RoundId>> {
        let old = self.by_age.first().filter(|(came_at, _)| *came_at + wait <= now);
        let expired = self.by_expiry.first().filter(|(expires_at, _)| *expires_at <= confirmed);
        old.map(|(_, id)| id).or(expired.map(|(_, id)| id)).cloned()
    }
}
