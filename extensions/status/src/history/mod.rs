//! The record that a watcher keeps of each relay's state, as a line for each stretch of time in
//! which none came up, went out or began to refuse.

mod file;
mod parse;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use self::file::{FILE, Lines, append, prepare, read};
use crate::{Report, State};

const VERSION: u32 = 1;
/// The longest stretch, and so the most that a watcher that is killed leaves unrecorded.
const LONGEST: Duration = Duration::from_secs(5 * 60);
/// A round trip this short does not leave the building.
const NEAR_MS: f64 = 2.0;

/// One line of a history. It stands by itself, so lines can be lost, repeated or interleaved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub version: u32,
    pub network: String,
    pub agent: String,
    /// Tells one run of a watcher from every other.
    pub watcher: String,
    /// When its first check began, in milliseconds since 1970.
    pub from: u64,
    /// When the next stretch's did, or was due to.
    pub to: u64,
    /// The longest time between two checks, in milliseconds.
    pub step: u64,
    /// The worst state that a check found each in. It was up, out or refusing throughout.
    pub relays: BTreeMap<String, State>,
    /// The relays that stand beside the watcher, which it can reach when it is cut off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub near: BTreeSet<String>,
}

/// Turns one watcher's reports into stretches.
pub struct Recorder {
    watcher: String,
    interval: u64,
    step: u64,
    /// The stretch so far, and when its last check began.
    open: Option<(Stretch, u64)>,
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

    /// Notes a check, and returns the stretch that it ends, if it ends one.
    pub fn note(&mut self, report: &Report) -> Option<Stretch> {
        let at = report.at.0;
        let relays: BTreeMap<_, _> =
            report.relays.iter().map(|relay| (relay.name.to_string(), relay.shown)).collect();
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
            if has_room && open.relays.iter().map(gist).eq(relays.iter().map(gist)) {
                for (worst, state) in open.relays.values_mut().zip(relays.into_values()) {
                    *worst = std::cmp::max_by_key(*worst, state, gravity);
                }
                *last = at;
                return None;
            }
            ended = self.finish().map(|it| if is_next { Stretch { to: at, ..it } } else { it });
        }
        let stretch = Stretch {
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
        self.open = Some((stretch, at));
        ended
    }

    /// Ends the open stretch.
    pub fn finish(&mut self) -> Option<Stretch> {
        self.open.take().map(|(open, last)| Stretch { to: last + self.interval, ..open })
    }
}

/// A refusal is often meant for this watcher alone, so it counts as neither out nor up.
pub(crate) fn is_out(state: &State) -> Option<bool> {
    match state {
        State::Down | State::Silent => Some(true),
        State::Healthy | State::Slow | State::Incomplete | State::Lying => Some(false),
        State::Refusing => None,
    }
}

/// What must stay the same of a relay for a stretch to go on.
fn gist<'a>((relay, state): (&'a String, &State)) -> (&'a String, Option<bool>) {
    (relay, is_out(state))
}

/// Ranks the states that can share a stretch.
fn gravity(state: &State) -> u8 {
    match state {
        State::Healthy | State::Incomplete | State::Silent | State::Refusing => 0,
        State::Slow | State::Down => 1,
        State::Lying => 2,
    }
}

#[cfg(test)]
mod tests;
