//! One line of a history, and how a watcher's reports become such lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::report::{RelayState, StatusReport};

pub(super) const VERSION: u32 = 1;

/// The longest period, and so the most that a watcher that is killed leaves unrecorded.
const LONGEST: Duration = Duration::from_secs(5 * 60);
/// A round trip this short does not leave the building.
const NEAR_MS: f64 = 2.0;

/// A time in which no relay came up, went out or began to refuse. It stands by itself, so lines can
/// be lost, repeated or interleaved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// The version of this line's layout.
    pub version: u32,
    /// The name of the network that was watched.
    pub network: String,
    /// The agent that watched it.
    pub agent: String,
    /// Tells one run of a watcher from every other.
    pub watcher: String,
    /// When its first check began, in milliseconds since 1970.
    pub from: u64,
    /// When the next period's did, or was due to.
    pub to: u64,
    /// The longest time between two checks, in milliseconds.
    pub step: u64,
    /// The worst state that a check found each in. It was up, out or refusing throughout.
    pub relays: BTreeMap<String, RelayState>,
    /// The relays that stand beside the watcher, which it can reach when it is cut off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub near: BTreeSet<String>,
}

/// Whether a relay is out. A refusal is often meant for one watcher alone, so it is neither out nor up.
pub(crate) fn is_out(state: &RelayState) -> Option<bool> {
    match state {
        RelayState::Down | RelayState::Silent => Some(true),
        RelayState::Healthy | RelayState::Slow | RelayState::Incomplete | RelayState::Lying => {
            Some(false)
        }
        RelayState::Refusing => None,
    }
}

/// Turns one watcher's reports into periods.
pub struct Recorder {
    watcher: String,
    interval: u64,
    step: u64,
    /// The period so far, and when its last check began.
    open: Option<(Period, u64)>,
    near: BTreeSet<String>,
}

impl Recorder {
    /// Checks begin `interval` apart, unless they take longer, which they do up to `timeout`.
    pub fn new(interval: Duration, timeout: Duration) -> Self {
        let millis = |time: Duration| (time.as_millis() as u64).max(1);
        Self {
            watcher: format!("{:016x}", rand::random::<u64>()),
            interval: millis(interval),
            step: millis(interval.max(timeout)),
            open: None,
            near: BTreeSet::new(),
        }
    }

    /// Notes a check, and returns the period that it ends, if it ends one.
    pub fn note(&mut self, report: &StatusReport) -> Option<Period> {
        let at = report.at.0;
        let states = report.relays.iter().map(|it| (it.name.to_string(), it.observed_state));
        let relays: BTreeMap<_, _> = states.collect();
        let near =
            report.relays.iter().filter(|it| it.round_trip_ms.is_some_and(|ms| ms < NEAR_MS));
        self.near.extend(near.map(|relay| relay.name.to_string()));
        self.near.retain(|relay| relays.contains_key(relay));

        let mut ended = None;
        if let Some((open, last)) = &mut self.open {
            open.near.clone_from(&self.near);
            // After a sleep, or a step of the clock, nothing is known of the time between.
            let is_next = (*last..=*last + 2 * self.step).contains(&at);
            let has_room = is_next && at - open.from < LONGEST.as_millis() as u64;
            if has_room && open.relays.iter().map(availability).eq(relays.iter().map(availability))
            {
                for (worst, state) in open.relays.values_mut().zip(relays.into_values()) {
                    *worst = std::cmp::max_by_key(*worst, state, severity);
                }
                *last = at;
                return None;
            }
            ended = self.finish().map(|it| if is_next { Period { to: at, ..it } } else { it });
        }
        let period = Period {
            version: VERSION,
            network: report.network.clone(),
            agent: report.agent.to_string(),
            watcher: self.watcher.clone(),
            from: at,
            to: at,
            step: self.step,
            relays,
            near: self.near.clone(),
        };
        self.open = Some((period, at));
        ended
    }

    /// Ends the open period.
    pub fn finish(&mut self) -> Option<Period> {
        self.open.take().map(|(open, last)| Period { to: last + self.interval, ..open })
    }
}

/// What must stay the same of a relay for a period to go on.
fn availability<'a>((relay, state): (&'a String, &RelayState)) -> (&'a String, Option<bool>) {
    (relay, is_out(state))
}

/// Ranks the states that can share a period.
fn severity(state: &RelayState) -> u8 {
    match state {
        RelayState::Healthy
        | RelayState::Incomplete
        | RelayState::Silent
        | RelayState::Refusing => 0,
        RelayState::Slow | RelayState::Down => 1,
        RelayState::Lying => 2,
    }
}
