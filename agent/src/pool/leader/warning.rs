//! Has a leader tell its members of the first tasks that it runs itself, before it starts them.
//!
//! Members otherwise hear of those with its next answers. A task that killed each new leader at once
//! would then never be counted, and a new leader's first tasks are those that the last one held.

use mirrornet_common::Tick;

use crate::pool::timing::Timing;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Warning {
    #[default]
    Unneeded,
    Due,
    /// It is on its way to the relays, and no work starts until this time.
    Leaving(Tick),
    Given,
}

impl Warning {
    /// A leader that has other members has given itself a task.
    pub(super) fn handle_own_task(&mut self) {
        if *self == Self::Unneeded {
            *self = Self::Due;
        }
    }

    /// Whether the members must be told now.
    pub(super) fn poll_due(&mut self, now: Tick, timing: Timing) -> bool {
        let is_due = *self == Self::Due;
        if is_due {
            *self = Self::Leaving(now + timing.unit / 20);
        }
        is_due
    }

    /// Whether work can start again, which it could not before this call.
    pub(super) fn poll_given(&mut self, now: Tick) -> bool {
        let is_given = self.holds_work_until().is_some_and(|end| end <= now);
        if is_given {
            *self = Self::Given;
        }
        is_given
    }

    pub(super) fn holds_work_until(self) -> Option<Tick> {
        if let Self::Leaving(end) = self { Some(end) } else { None }
    }
}
