//! The real clocks, for the drivers of the state machines.

use std::{
    sync::LazyLock,
    time::{SystemTime, UNIX_EPOCH},
};

use antidote::Mutex;
use mirrornet_common::{Now, Tick, Timestamp};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Reads both clocks.
pub fn now() -> Now {
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Now { wall: Timestamp(0) + wall, tick: START.elapsed() }
}

/// A timer that any task can bring forward and one task waits on.
#[derive(Debug, Default)]
pub struct Alarm {
    at: Mutex<Option<Tick>>,
    moved: Notify,
}

impl Alarm {
    /// Makes the alarm ring no later than `at`. It never postpones it, so that a deadline which
    /// keeps receding wakes nobody.
    pub fn ring_by(&self, at: Option<Tick>) {
        let mut set = self.at.lock();
        if at.is_some_and(|at| set.is_none_or(|set| at < set)) {
            *set = at;
            self.moved.notify_one();
        }
    }

    /// Waits until the alarm rings, which clears it. Cancelling this loses nothing.
    pub async fn rung(&self) {
        loop {
            let at = *self.at.lock();
            let Some(at) = at.and_then(|at| START.checked_add(at)) else {
                self.moved.notified().await;
                continue;
            };
            tokio::select! {
                () = sleep_until(at) => break,
                () = self.moved.notified() => {}
            }
        }
        *self.at.lock() = None;
    }
}
