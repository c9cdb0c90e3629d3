//! The time by which a relay expires mail. Relays cannot ask each other, so it takes an agent to
//! confirm a relay's clock, and a relay that starts with a wrong one or jumps keeps what it holds.

use std::time::Duration;

use mirrornet_common::{Now, Tick, Timestamp};

/// The most time that is counted from one check to the next. They come each second while there is mail.
const LONGEST_STEP: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct ConfirmedTime {
    base: Timestamp,
    elapsed: Duration,
    checked_at: Option<Tick>,
}

impl ConfirmedTime {
    /// An agent's clock is within `max_skew` of the relay's.
    pub(crate) fn confirm(&mut self, now: Now) {
        *self = Self { base: now.wall, elapsed: Duration::ZERO, checked_at: Some(now.tick) };
    }

    /// An earlier run took a round that was sent at this time, which has therefore come.
    pub(crate) fn restore(&mut self, sent_at: Timestamp) {
        self.base = self.base.max(sent_at);
    }

    /// The last confirmed time and what has passed since, unless the clock shows less.
    pub(crate) fn advance(&mut self, now: Now) -> Timestamp {
        let last = self.checked_at.replace(now.tick).unwrap_or(now.tick);
        self.elapsed += now.tick.saturating_sub(last).min(LONGEST_STEP);
        now.wall.min(self.base + self.elapsed)
    }
}
