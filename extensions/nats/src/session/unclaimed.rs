//! Messages that no receipt on this connection will remove, such as replies that nobody took.

use std::{collections::BTreeSet, time::Duration};

use mirrornet_common::Timestamp;

use crate::layout::{Place, StreamKind};

/// The most that are kept track of, at about 50 bytes each.
const MAX_TRACKED: usize = 65_536;
/// How long after they are due the rest are looked for, so that one scan finds many.
const SEARCH_DELAY: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Default)]
pub(super) struct UnclaimedRounds {
    by_expiry: BTreeSet<(Timestamp, Place)>,
    search_at: Option<Timestamp>,
    /// When the first of the signals to other consumers expires.
    signals_due: Option<Timestamp>,
}

impl UnclaimedRounds {
    pub(crate) fn insert(&mut self, place: Place, expires_at: Timestamp) {
        self.by_expiry.insert((expires_at, place));
        if self.by_expiry.len() > MAX_TRACKED
            && let Some((latest, _)) = self.by_expiry.pop_last()
        {
            self.note_untracked(latest);
        }
    }

    pub(crate) fn remove(&mut self, place: Place, expires_at: Timestamp) {
        self.by_expiry.remove(&(expires_at, place));
    }

    /// A message that should go at `due` is in a stream, and only a scan will find it again.
    pub(crate) fn note_untracked(&mut self, due: Timestamp) {
        self.search_at = self.search_at.into_iter().chain([due + SEARCH_DELAY]).min();
    }

    /// Every consumer of a pool sees the signals to the others, who delete nearly all of them. So
    /// they are not kept track of, and a scan finds those that a dead consumer has left.
    pub(crate) fn note_signal(&mut self, expires_at: Timestamp) {
        self.signals_due = self.signals_due.into_iter().chain([expires_at]).min();
    }

    /// Says, once, that it is time for that scan.
    pub(crate) fn poll_signal_search(&mut self, moment: Timestamp) -> bool {
        self.signals_due.take_if(|at| *at < moment).is_some()
    }

    /// Takes those that expired before `moment`.
    pub(crate) fn take_expired(&mut self, moment: Timestamp) -> Vec<Place> {
        let rest = self.by_expiry.split_off(&(moment, (StreamKind::Mail, 0)));
        std::mem::replace(&mut self.by_expiry, rest).into_iter().map(|(_, place)| place).collect()
    }

    /// Says, once, that it is time to scan for the untracked ones.
    pub(crate) fn poll_search(&mut self, moment: Timestamp) -> bool {
        self.search_at.take_if(|at| *at < moment).is_some()
    }
}
