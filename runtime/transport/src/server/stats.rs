//! Counts a relay's connections, and counts and logs those that it refuses.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    mem,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Tick, frame::Code};

use crate::{clock::now, connection_info::Via};

/// At most this many refusals are logged in each period.
const LOG_BURST: u64 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// A listener's live counters. Its clones share them.
#[derive(Clone, Debug, Default)]
pub struct ConnectionStats {
    counts: Arc<Mutex<ConnectionCounts>>,
    log_limit: Arc<Mutex<LogLimit>>,
}

/// The counters at one moment.
#[derive(Clone, Debug, Default)]
pub struct ConnectionCounts {
    /// The connections that are open now.
    pub open: HashMap<Via, u64>,
    /// The connections that were refused, by the code that the relay gave.
    pub refused: BTreeMap<u16, u64>,
    /// The handshakes that failed or had no room, and so were given no code.
    pub failed_handshakes: u64,
}

impl ConnectionStats {
    /// Copies the counters.
    pub fn read(&self) -> ConnectionCounts {
        self.counts.lock().clone()
    }

    /// Counts a connection as open until the result is dropped.
    pub(super) fn count_open(&self, via: Via) -> OpenConnection<'_> {
        *self.counts.lock().open.entry(via).or_default() += 1;
        OpenConnection { stats: self, via }
    }

    /// Counts a refusal, and logs it unless there have been too many. One in the handshake has no
    /// `code`. `why` must be safe to print.
    pub(super) fn note_refusal(&self, peer: SocketAddr, code: Option<Code>, why: impl Display) {
        match code {
            Some(code) => *self.counts.lock().refused.entry(code.0).or_default() += 1,
            None => self.counts.lock().failed_handshakes += 1,
        }
        let Some(skipped) = self.log_limit.lock().allow(now().tick) else { return };
        if skipped > 0 {
            tracing::warn!("{skipped} more refusals were not logged");
        }
        tracing::warn!(event = "refused", %peer, "the relay refused {peer}: {why}");
    }
}

pub(super) struct OpenConnection<'a> {
    stats: &'a ConnectionStats,
    via: Via,
}

impl Drop for OpenConnection<'_> {
    fn drop(&mut self) {
        self.stats.counts.lock().open.entry(self.via).and_modify(|open| *open -= 1);
    }
}

#[derive(Debug, Default)]
struct LogLimit {
    period_end: Tick,
    logged: u64,
    skipped: u64,
}

impl LogLimit {
    /// If another line may be logged, returns how many were skipped since the last one.
    fn allow(&mut self, now: Tick) -> Option<u64> {
        if now >= self.period_end {
            self.period_end = now + LOG_PERIOD;
            self.logged = 0;
        }
        if self.logged == LOG_BURST {
            self.skipped += 1;
            return None;
        }
        self.logged += 1;
        Some(mem::take(&mut self.skipped))
    }
}
