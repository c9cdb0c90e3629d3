//! Joins what several watchers saw into one account of each relay's outages.
//!
//! Times are counted in steps, a step being the longest time between two checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::time_set::{TimeSet, widened, within, without};
use crate::history::period::{Period, is_out};

/// Links fail and return one by one, so this many steps on each side of a cut-off go with it.
const CUT_OFF_MARGIN: u64 = 18;
/// A cut-off shorter than this many steps can be over before every link has noticed it.
const BRIEF_CUT_OFF: u64 = 6;
/// A relay that fails again within this many steps is still in the same outage.
const SAME_OUTAGE: u64 = 30;

pub(super) struct Timeline {
    /// In milliseconds.
    pub step: u64,
    pub relays: BTreeMap<String, RelayTimeline>,
    /// When any watcher watched.
    pub watched: TimeSet,
    /// When every watcher that watched was cut off, or at the edge of that.
    pub cut_off: TimeSet,
    /// How many periods had their checks too far apart to be used with the rest.
    pub too_coarse: u64,
}

#[derive(Default)]
pub(super) struct RelayTimeline {
    /// When its state is known.
    pub known: TimeSet,
    /// When it was out for two checks or more.
    pub out: TimeSet,
    /// Each outage that was seen to begin, with the flapping that followed it, in order.
    pub outages: Vec<Range<u64>>,
    /// When it may have been out with others, though that was put down to a watcher: the watcher
    /// still reached some relay, and no other watcher knows better.
    in_doubt: TimeSet,
}

/// When one watcher found a relay up, and when out.
#[derive(Default)]
struct Availability {
    up: TimeSet,
    out: TimeSet,
}

/// What all the watchers saw of one relay while they were not cut off.
#[derive(Default)]
struct RelayObservations {
    up: TimeSet,
    out: TimeSet,
    /// When a watcher saw it go from up to out.
    went_out_at: BTreeSet<u64>,
    in_doubt: TimeSet,
}

impl Timeline {
    pub(super) fn of(periods: &[Period]) -> Self {
        let step = commonest_step(periods);
        let mut watchers = BTreeMap::<_, Vec<&Period>>::new();
        for period in periods.iter().filter(|period| period.step <= step) {
            watchers.entry((&period.agent, &period.watcher)).or_default().push(period);
        }
        let mut relays = BTreeMap::<&str, RelayObservations>::new();
        let mut watched = TimeSet::new();
        let mut usable = TimeSet::new();
        for periods in watchers.values() {
            let own: TimeSet = periods.iter().map(|it| it.from..it.to).collect();
            let losses = losses(periods, step);
            let cut_off = widened(&losses, CUT_OFF_MARGIN * step);
            watched.extend(own.clone());
            usable.extend(without(own, &cut_off));
            let availability = availability(periods);
            let partial = losses.into_iter().filter(|loss| is_partial(loss, &availability, step));
            let partial: TimeSet = partial.collect();
            for (relay, availability) in availability {
                relays.entry(relay).or_default().add(availability, &cut_off, &partial, step);
            }
        }
        Self {
            step,
            relays: relays.into_iter().map(|(name, it)| (name.into(), it.timeline(step))).collect(),
            cut_off: without(watched.clone(), &usable),
            watched,
            too_coarse: periods.iter().filter(|period| period.step > step).count() as u64,
        }
    }
}

impl RelayTimeline {
    /// How many outages the two may have shared, beyond those that are counted.
    pub(super) fn doubts_with(&self, other: &Self, step: u64) -> usize {
        let both = lasting_two_checks(&self.in_doubt & &other.in_doubt, step);
        widened(&both, SAME_OUTAGE * step / 2).len()
    }
}

impl RelayObservations {
    /// Adds what one watcher saw. `partial_losses` are its losses in which it reached some relay.
    fn add(&mut self, seen: Availability, cut_off: &TimeSet, partial_losses: &TimeSet, step: u64) {
        for outage in seen.out.iter() {
            // An outage that began well before a loss did not come with it.
            let latest = outage.start + CUT_OFF_MARGIN * step;
            let shared = within(partial_losses, outage.clone());
            self.in_doubt.extend(shared.take_while(|part| part.start <= latest));
        }
        let up = without(seen.up, cut_off);
        let out = without(seen.out, cut_off);
        let starts = out.iter().map(|range| range.start);
        self.went_out_at.extend(starts.filter(|at| up.contains(&at.saturating_sub(1))));
        self.up.extend(up);
        self.out.extend(out);
    }

    /// A relay that any watcher reaches is up, so an event counts once however many saw it.
    fn timeline(self, step: u64) -> RelayTimeline {
        let known = &self.up | &self.out;
        // One failed check is as likely a restart, or a lost packet at the watcher.
        let out = lasting_two_checks(without(self.out, &self.up), step);
        let mut outages: Vec<_> = out.iter().cloned().collect();
        outages.dedup_by(|next, kept| {
            let is_same = next.start < kept.end + SAME_OUTAGE * step;
            if is_same {
                kept.end = next.end;
            }
            is_same
        });
        outages.retain(|outage| self.went_out_at.contains(&outage.start));
        RelayTimeline { in_doubt: without(self.in_doubt, &known), known, out, outages }
    }
}

/// Longer than one check's share of time, and shorter than two's, however they jitter.
pub(super) fn two_checks(step: u64) -> u64 {
    step + step.div_ceil(2)
}

fn lasting_two_checks(times: TimeSet, step: u64) -> TimeSet {
    times.into_iter().filter(|range| range.end - range.start >= two_checks(step)).collect()
}

/// What one watcher saw of each relay.
fn availability<'a>(periods: &[&'a Period]) -> BTreeMap<&'a str, Availability> {
    let mut relays = BTreeMap::<&str, (Vec<_>, Vec<_>)>::new();
    for &period in periods {
        for (relay, state) in &period.relays {
            let Some(is_out) = is_out(state) else { continue };
            let (up, out) = relays.entry(relay).or_default();
            let times: &mut Vec<Range<u64>> = if is_out { out } else { up };
            // Most periods continue the last, and joining them here is much cheaper than in a set.
            match times.last_mut().filter(|last| last.end == period.from) {
                Some(last) => last.end = period.to,
                None => times.push(period.from..period.to),
            }
        }
    }
    let sets =
        |(up, out)| Availability { up: TimeSet::from_iter(up), out: TimeSet::from_iter(out) };
    relays.into_iter().map(|(relay, times)| (relay, sets(times))).collect()
}

/// When one watcher could not tell the relays' outages from its own: it heard from none of them, or
/// lost most of them for a moment. Those that stand beside it say nothing either way.
fn losses(periods: &[&Period], step: u64) -> TimeSet {
    let mut lost_all = TimeSet::new();
    let mut lost_most = TimeSet::new();
    for period in periods {
        let far = period.relays.iter().filter(|(relay, _)| !period.near.contains(*relay));
        let far: Vec<_> = far.map(|(_, state)| state).collect();
        let counted = if far.len() > 1 { far } else { period.relays.values().collect() };
        let lost = counted.iter().filter(|state| is_out(state) == Some(true)).count();
        lost_all.extend((lost == counted.len()).then_some(period.from..period.to));
        lost_most.extend((2 * lost > counted.len()).then_some(period.from..period.to));
    }
    let brief = lost_most.into_iter().filter(|loss| loss.end - loss.start < BRIEF_CUT_OFF * step);
    brief.chain(lost_all).collect()
}

/// Whether the watcher reached some relay all through the beginning of a loss.
fn is_partial(loss: &Range<u64>, relays: &BTreeMap<&str, Availability>, step: u64) -> bool {
    let end = loss.end.min(loss.start + BRIEF_CUT_OFF * step);
    relays.values().any(|relay| relay.up.get(&loss.start).is_some_and(|up| end <= up.end))
}

/// The step at which most of the watching was done.
fn commonest_step(periods: &[Period]) -> u64 {
    let mut time = BTreeMap::<u64, u128>::new();
    for period in periods {
        *time.entry(period.step).or_default() += u128::from(period.to - period.from);
    }
    time.into_iter().max_by_key(|&(_, time)| time).map_or(1, |(step, _)| step)
}
