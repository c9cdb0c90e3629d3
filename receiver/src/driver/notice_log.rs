//! Logs an inbox's notices at a bounded rate, and keeps them for the application.

use std::time::Duration;

use mirrornet_common::{Address, Tick};

use crate::notice::{Notice, Notices};

/// At most this many notices are logged in each `PERIOD`. The application can still take the rest.
const MAX_LOGGED: u64 = 50;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct NoticeLog {
    kept: Notices,
    period_start: Tick,
    /// Forgeries are counted apart, so that no flood of lesser notices can hide one.
    forgeries: u64,
    others: u64,
}

impl NoticeLog {
    pub(super) fn push(&mut self, now: Tick, inbox: &Address, notice: Notice) {
        if self.period_start + PERIOD <= now {
            self.period_start = now;
            self.forgeries = 0;
            self.others = 0;
        }
        let count = match notice {
            Notice::Forged { .. } => &mut self.forgeries,
            _ => &mut self.others,
        };
        *count += 1;
        if *count <= MAX_LOGGED {
            notice.log(inbox);
        } else if *count == MAX_LOGGED + 1 {
            tracing::warn!("{inbox}: more notices follow, too fast to log");
        }
        self.kept.push(notice);
    }

    pub(super) fn take(&mut self) -> Vec<Notice> {
        self.kept.take()
    }
}
