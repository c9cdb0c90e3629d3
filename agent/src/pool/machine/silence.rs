//! How long it is since a leader was heard, and so when the lease of a silent one must have ended.
//!
//! A consumer that is paused or cut off hears nothing either, and sends nothing that a leader would
//! answer. So a silence counts only once the relays have answered a question that was asked in it.

use std::time::Duration;

use mirrornet_common::Tick;
use mirrornet_receiver::Presence;

use crate::pool::timing::Timing;

#[derive(Debug, Default)]
pub(super) struct Silence {
    since: Tick,
    /// When a leader would have answered, so that it is time to ask the relays.
    overdue_at: Tick,
    has_asked: bool,
    /// When a majority had answered that. They had its earlier signals by then.
    confirmed_at: Option<Tick>,
}

impl Silence {
    /// One that begins now. A leader that is running breaks it `within` so long.
    pub(super) fn new(now: Tick, within: Duration) -> Self {
        Self { since: now, overdue_at: now + within, has_asked: false, confirmed_at: None }
    }

    pub(super) fn handle_presence(&mut self, now: Tick, presence: &Presence) {
        if presence.sets.is_met_by(presence.answered_since(self.overdue_at)) {
            self.confirmed_at.get_or_insert(now);
        }
    }

    /// Whether the relays must be asked now.
    pub(super) fn poll_question(&mut self, now: Tick) -> bool {
        let is_due = self.poll_timeout().is_some_and(|at| at <= now);
        self.has_asked |= is_due;
        is_due
    }

    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        (!self.has_asked && self.confirmed_at.is_none()).then_some(self.overdue_at)
    }

    /// From when a leader that is still silent can start no work, if that is known yet.
    pub(super) fn takeover_at(&self, presence: &Presence, timing: Timing) -> Option<Tick> {
        let since = self.since.max(presence.majority_since?);
        Some((since + timing.takeover()).max(self.confirmed_at? + timing.lease()))
    }
}
