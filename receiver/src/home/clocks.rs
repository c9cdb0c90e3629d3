//! What the relays say the time is. A moment has passed only if a majority of them agrees with
//! the local clock that it has, so one wrong clock expires nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use mirrornet_common::{Now, RelayIndex, RelaySet, RouteSets, Timestamp};

/// How old a reading may get before its relay is asked again, by a receiver that has work.
const REFRESH: Duration = Duration::from_secs(20);
/// How long a reading is carried forward by the monotonic clock.
const LIFETIME: Duration = Duration::from_secs(60);
/// If the two local clocks drift apart by more than this, one has stepped or the machine has slept.
const STEP: Duration = Duration::from_secs(1);
/// A relay that owes this many answers is not asked again.
const MAX_ASKED: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct RelayClocks {
    readings: BTreeMap<RelayIndex, Reading>,
    /// When each relay was asked the questions that it has yet to answer, oldest first.
    asked: BTreeMap<RelayIndex, VecDeque<Now>>,
    /// When a relay last took a connection.
    connected: Option<Now>,
}

/// A relay read `clock`, if it could, at some time between the question and the answer.
#[derive(Debug)]
struct Reading {
    clock: Option<Timestamp>,
    asked: Now,
    answered: Now,
}

impl RelayClocks {
    /// A new connection has lost any question that was on the old one.
    pub(super) fn note_connection(&mut self, now: Now, relay: RelayIndex) {
        self.asked.insert(relay, [now].into());
        self.connected = Some(now);
    }

    /// Which of the relays that are `up` must be asked now.
    pub(super) fn take_due(&mut self, now: Now, up: RelaySet) -> RelaySet {
        let is_recent =
            |relay| self.readings.get(&relay).is_some_and(|it| it.is_within(now, REFRESH));
        let is_asked = |relay| self.asked.get(&relay).is_some_and(|asked| !asked.is_empty());
        let due = up.iter().filter(|&relay| !is_recent(relay) && !is_asked(relay)).collect();
        self.take(now, due)
    }

    /// Which of `relays` can be asked now.
    pub(super) fn take(&mut self, now: Now, relays: RelaySet) -> RelaySet {
        let mut taken = RelaySet::EMPTY;
        for relay in relays.iter() {
            let asked = self.asked.entry(relay).or_default();
            if asked.len() < MAX_ASKED {
                asked.push_back(now);
                taken.insert(relay);
            }
        }
        taken
    }

    /// When the last question that each relay has answered was asked.
    pub(super) fn answered(&self) -> BTreeMap<RelayIndex, Now> {
        self.readings.iter().map(|(&relay, reading)| (relay, reading.asked)).collect()
    }

    /// Takes an answer, and says whether it was asked for.
    pub(crate) fn note_answer(
        &mut self,
        now: Now,
        relay: RelayIndex,
        clock: Option<Timestamp>,
    ) -> bool {
        let Some(asked) = self.asked.get_mut(&relay).and_then(VecDeque::pop_front) else {
            return false;
        };
        self.readings.insert(relay, Reading { clock, asked, answered: now });
        true
    }

    pub(super) fn forget_relays(&mut self, gone: RelaySet) {
        self.readings.retain(|&relay, _| !gone.contains(relay));
        self.asked.retain(|&relay, _| !gone.contains(relay));
    }

    /// The latest time that a majority has reached, or 0.
    pub(super) fn reached(&self, now: Now, sets: RouteSets) -> Timestamp {
        let times = self.readings.values().filter_map(|reading| reading.earliest(now));
        let reached = times.filter(|&time| sets.is_met_by(self.past(now, time)));
        reached.max().unwrap_or_default()
    }

    /// Whether a majority says that `moment` has come, or that it has not.
    ///
    /// A hostile majority must not revive old mail. So its word counts against the local clock only
    /// for `max_skew`, and for what that clock has jumped since the last connection.
    pub(super) fn majority_on(
        &self,
        now: Now,
        sets: RouteSets,
        moment: Timestamp,
        max_skew: Duration,
    ) -> Option<bool> {
        if sets.is_met_by(self.past(now, moment)) {
            return Some(true);
        }
        let connected = self.connected?;
        let steady = connected.wall + now.tick.saturating_sub(connected.tick);
        let short_of = self.relays(|reading| reading.latest(now).is_some_and(|time| time < moment));
        (sets.is_met_by(short_of) && steady.min(now.wall) < moment + max_skew).then_some(false)
    }

    fn past(&self, now: Now, moment: Timestamp) -> RelaySet {
        self.relays(|reading| reading.earliest(now).is_some_and(|time| moment <= time))
    }

    fn relays(&self, is_picked: impl Fn(&Reading) -> bool) -> RelaySet {
        self.readings.iter().filter(|(_, it)| is_picked(it)).map(|(&relay, _)| relay).collect()
    }
}

impl Reading {
    /// The least that the relay's clock shows now.
    fn earliest(&self, now: Now) -> Option<Timestamp> {
        let since = now.tick.saturating_sub(self.answered.tick);
        Some(self.clock? + if self.is_within(now, LIFETIME) { since } else { Duration::ZERO })
    }

    /// The most that it shows, if that can still be told. Each reading drops under a millisecond.
    fn latest(&self, now: Now) -> Option<Timestamp> {
        let since = now.tick.saturating_sub(self.asked.tick) + Duration::from_millis(2);
        self.is_within(now, LIFETIME).then_some(self.clock? + since)
    }

    /// Whether both local clocks agree on its age, which is at most `limit`.
    fn is_within(&self, now: Now, limit: Duration) -> bool {
        let age = now.tick.saturating_sub(self.asked.tick);
        let expected = self.asked.wall + age;
        age <= limit && now.wall.since(expected).max(expected.since(now.wall)) <= STEP
    }
}
