//! The world's time, and each host's view of it.

use std::{ops::RangeInclusive, time::Duration};

use mirrornet_common::{Now, Timestamp};

/// The true time when a world begins.
pub const START: Timestamp = Timestamp(1_800_000_000_000);
/// The smallest step of a wall clock.
pub const MILLISECOND: Duration = Duration::from_millis(1);
/// The unit in which most stories let time pass.
pub const SECOND: Duration = Duration::from_secs(1);
/// The default of the limit `grace`.
pub const GRACE: Duration = SECOND;
/// The default of the limit `gap_wait`.
pub const GAP_WAIT: Duration = Duration::from_secs(10);

/// One host's wall clock, which may be wrong.
#[derive(Debug, Default)]
pub struct Clock {
    offset_ms: i64,
    /// The least and the greatest offset that it has had.
    extremes: Option<(i64, i64)>,
    peak: Timestamp,
}

impl Clock {
    /// How far it is ahead of the true time.
    pub fn offset_ms(&self) -> i64 {
        self.offset_ms
    }

    /// Steps it to so far ahead of the true time.
    pub fn set(&mut self, offset_ms: i64) {
        let (least, greatest) = self.extremes.unwrap_or((offset_ms, offset_ms));
        self.extremes = Some((least.min(offset_ms), greatest.max(offset_ms)));
        self.offset_ms = offset_ms;
    }

    /// What it shows when the true time is `now`.
    pub fn read(&mut self, now: Now) -> Now {
        let wall = shifted(now, self.offset_ms);
        self.peak = self.peak.max(wall);
        Now { wall, ..now }
    }

    /// The latest time that it has ever shown. What expires by then may rightly be gone.
    pub fn peak(&self) -> Timestamp {
        self.peak
    }

    /// What anyone who has ever read it, and carried that reading forward, may take it to show.
    pub fn estimates(&self, now: Now) -> RangeInclusive<Timestamp> {
        let (least, greatest) = self.extremes.unwrap_or_default();
        shifted(now, least)..=shifted(now, greatest)
    }
}

fn shifted(now: Now, offset_ms: i64) -> Timestamp {
    Timestamp(now.wall.0.saturating_add_signed(offset_ms))
}
