//! A clock that stands still while the process does.
//!
//! A send's timeout is the relays' time to answer. A process that was stopped, frozen or swapped
//! out has given them none, and must not fail its sends the moment that it wakes.

use std::time::Duration;

use mirrornet_common::{Now, Tick};

/// While any timer is set, the clock is read at least this often.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// A longer time between two readings is a pause.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct AwakeClock {
    /// The real tick of the last reading.
    read_at: Tick,
    paused: Duration,
}

impl AwakeClock {
    /// Takes the pauses out of a reading of the real clocks.
    pub(crate) fn read(&mut self, real: Now) -> Now {
        let gap = real.tick.saturating_sub(self.read_at);
        if gap > PAUSE {
            self.paused += gap - HEARTBEAT;
        }
        self.read_at = real.tick;
        Now { tick: real.tick - self.paused, ..real }
    }

    /// The real tick at which to read it again, for a timer that is due `at`.
    pub(crate) fn wake_at(&self, at: Tick) -> Tick {
        at.saturating_add(self.paused).min(self.read_at + HEARTBEAT)
    }
}
