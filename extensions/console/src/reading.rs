//! The latest that is known of one subject, and the pace at which it is read again.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use antidote::Mutex;
use mirrornet_common::Timestamp;
use serde::Serialize;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// How long the relays get to answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// After a reading there is a pause of this many times as long, so a large one is seldom made.
const PAUSE_FACTOR: u32 = 9;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// A value, or a clause for a person that says why there is none.
pub(crate) type Outcome<T = ()> = Result<T, String>;

#[derive(Clone, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(crate) enum Reading<T> {
    Pending,
    Unknown { problem: String },
    Known { at: u64, value: T },
}

impl<T> Reading<T> {
    pub(crate) fn map<'a, U>(&'a self, change: impl FnOnce(&'a T) -> U) -> Reading<U> {
        match self {
            Self::Pending => Reading::Pending,
            Self::Unknown { problem } => Reading::Unknown { problem: problem.clone() },
            Self::Known { at, value } => Reading::Known { at: *at, value: change(value) },
        }
    }

    pub(crate) fn value(&self) -> Option<&T> {
        match self {
            Self::Known { value, .. } => Some(value),
            Self::Pending | Self::Unknown { .. } => None,
        }
    }
}

/// Something that can be read.
pub(crate) trait Subject {
    type Value;

    /// Whether it is read even while no page is open.
    const IS_RECORDED: bool = false;

    fn read(&self) -> impl Future<Output = Outcome<Self::Value>> + Send;
}

/// A subject with its latest reading.
pub(crate) struct Watched<S: Subject> {
    pub subject: S,
    latest: Mutex<Arc<Reading<S::Value>>>,
    /// Held for each reading and each action, so that no reading is replaced by an earlier one.
    turn: tokio::sync::Mutex<()>,
    wanted: Notify,
}

impl<S: Subject> Watched<S> {
    pub(crate) fn new(subject: S) -> Self {
        let latest = Mutex::new(Arc::new(Reading::Pending));
        Self { subject, latest, turn: Default::default(), wanted: Notify::new() }
    }

    pub(crate) fn latest(&self) -> Arc<Reading<S::Value>> {
        self.wanted.notify_one();
        self.latest.lock().clone()
    }

    pub(crate) async fn keep_reading(&self, interval: Duration) {
        loop {
            let turn = self.turn.lock().await;
            let began = Instant::now();
            let is_known = self.read().await;
            drop(turn);
            let cost = if is_known { began.elapsed() } else { Duration::ZERO };
            sleep((cost * PAUSE_FACTOR).min(MAX_PAUSE).max(interval)).await;
            if !S::IS_RECORDED {
                self.wanted.notified().await;
            }
        }
    }

    /// Changes the subject and then reads it, so that the page which asked sees the change.
    pub(crate) async fn change(&self, action: impl Future<Output = Outcome>) -> Outcome {
        let _turn = self.turn.lock().await;
        let outcome = action.await;
        self.read().await;
        outcome
    }

    async fn read(&self) -> bool {
        let outcome = self.subject.read().await;
        let is_known = outcome.is_ok();
        *self.latest.lock() = Arc::new(match outcome {
            Ok(value) => Reading::Known { at: now(), value },
            Err(problem) => Reading::Unknown { problem },
        });
        is_known
    }
}

/// Gives up on the relays if they take too long.
pub(crate) async fn from_relays<T, E: ToString>(
    answer: impl Future<Output = Result<T, E>>,
) -> Outcome<T> {
    let answer = timeout(TIMEOUT, answer).await;
    answer.map_err(|_| "no majority of the relays has answered")?.map_err(|error| error.to_string())
}

pub(crate) fn now() -> u64 {
    millis(SystemTime::now())
}

/// A time as the page takes it.
pub(crate) fn millis(time: SystemTime) -> u64 {
    Timestamp::from(time).0
}
