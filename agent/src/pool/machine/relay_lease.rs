//! The lease that a majority's answers give a leader or a candidate, and when to ask for the next.

use std::time::Duration;

use mirrornet_common::{Now, Tick};
use mirrornet_receiver::Presence;

use crate::pool::timing::{Lease, Timing};

#[derive(Debug)]
pub(super) struct RelayLease {
    lease: Option<Lease>,
    /// When it ran out, which a slow link is enough for. Only relays that have shown no other
    /// consumer since then can renew it.
    lapsed_at: Option<Tick>,
    /// No question that was asked before this gives one.
    from: Tick,
    asked_at: Tick,
    ask_at: Tick,
}

impl RelayLease {
    pub(super) fn new(from: Tick, ask_at: Tick) -> Self {
        Self { lease: None, lapsed_at: None, from, asked_at: Tick::ZERO, ask_at }
    }

    /// Says whether that ends a lapse.
    pub(super) fn renew(&mut self, now: Now, presence: &Presence, timing: Timing) -> bool {
        let relays = self.lapsed_at.map_or(presence.sets.members(), |at| presence.alone_from(at));
        let asked = presence.majority_answered(relays).filter(|asked| self.from <= asked.tick);
        let lease = asked.map(|asked| Lease::from(asked, timing));
        self.lease = lease.filter(|lease| lease.holds(now)).or(self.lease);
        self.lapsed_at.take_if(|_| self.lease.is_some()).is_some()
    }

    pub(super) fn holds(&self, now: Now) -> bool {
        self.lease.is_some_and(|lease| lease.holds(now))
    }

    /// When it ran out, if it has. The relays are then asked at once.
    pub(super) fn check(&mut self, now: Now) -> Option<Tick> {
        if let Some(lease) = self.lease.take_if(|lease| !lease.holds(now)) {
            self.lapsed_at = Some(lease.end().min(now.tick));
            self.from = now.tick;
            self.ask_at = now.tick;
        }
        self.lapsed_at
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.lapsed_at.is_some()
    }

    /// Makes a question due, unless one has been asked `since` then.
    pub(super) fn ask_unless_asked(&mut self, now: Tick, since: Tick) {
        if self.asked_at < since {
            self.ask_at = now;
        }
    }

    /// Whether the relays must be asked now. If so, they are next asked after `interval`.
    pub(super) fn poll_question(&mut self, now: Tick, interval: Duration) -> bool {
        let is_due = self.ask_at <= now;
        if is_due {
            self.asked_at = now;
            self.ask_at = now + interval;
        }
        is_due
    }

    pub(super) fn poll_timeout(&self) -> Tick {
        self.lease.map_or(self.ask_at, |lease| lease.end().min(self.ask_at))
    }
}
