//! Notices that the relays have long kept a consumer from leading, so that it can say why.

use mirrornet_common::Tick;

use crate::pool::timing::Timing;

/// Why a consumer that knows of no leader does not receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// No majority of the relays answers it.
    NoMajority,
    /// A majority answers, and has not passed its claim on.
    ClaimUnheard,
}

#[derive(Debug, Default)]
pub(super) struct StallTimer {
    stall: Option<Stall>,
    report_at: Option<Tick>,
}

impl StallTimer {
    /// Takes how things stand. Returns a stall once, when it has lasted as long as a takeover does.
    pub(super) fn follow(
        &mut self,
        now: Tick,
        timing: Timing,
        stall: Option<Stall>,
    ) -> Option<Stall> {
        if self.stall != stall {
            self.stall = stall;
            self.report_at = stall.map(|_| now + timing.takeover());
        }
        self.report_at.take_if(|at| *at <= now).and(stall)
    }

    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        self.report_at
    }
}
