//! From what several watchers saw to one account of each relay's outages.
//!
//! Times are counted in steps, a step being the longest time between two checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::times::Times;
use crate::history::{Stretch, is_out};

/// Links fail and return one by one, so this many steps on each side of a cut-off go with it.
const RAGGED_EDGE: u64 = 18;
/// A cut-off shorter than this many steps can be over before every link has noticed it.
const HICCUP: u64 = 6;
/// A relay that fails again within this many steps is still in the same outage.
const QUIET: u64 = 30;

pub(super) struct Timeline {
    /// In milliseconds.
    pub step: u64,
    pub relays: BTreeMap<String, Track>,
    /// When any watcher watched.
    pub watched: Times,
    /// When every watcher that watched was cut off, or at the edge of that.
    pub cut_off: Times,
    /// The stretches whose checks were too far apart to be used with the rest.
    pub too_coarse: u64,
}

#[derive(Default)]
pub(super) struct Track {
    /// When its state is known.
    pub known: Times,
    /// When it was out for two checks or more.
    pub out: Times,
    /// Each outage that was seen to begin, with the flapping that followed it, in order.
    pub outages: Vec<Range<u64>>,
    /// When it may have been out with others, though that was put down to a watcher: the watcher
    /// still reached some relay, and no other watcher knows better.
    pub in_doubt: Times,
}

impl Track {
    /// How many outages the two may have shared, beyond those that are counted.
    pub(crate) fn doubts_with(&self, other: &Self, step: u64) -> usize {
        let both = self.in_doubt.and(&other.in_doubt);
        let both: Times = both.iter().filter(|it| it.end - it.start >= two_checks(step)).collect();
        both.widened(QUIET * step / 2).iter().count()
    }
}

/// What the watchers saw of one relay, cut-offs aside.
#[derive(Default)]
struct Sightings {
    up: Vec<Range<u64>>,
    out: Vec<Range<u64>>,
    /// When a watcher saw it go from one to the other.
    falls: BTreeSet<u64>,
    in_doubt: Vec<Range<u64>>,
}

impl Timeline {
    pub(crate) fn of(stretches: &[Stretch]) -> Self {
        let step = commonest_step(stretches);
        let mut watchers = BTreeMap::<_, Vec<&Stretch>>::new();
        for stretch in stretches.iter().filter(|stretch| stretch.step <= step) {
            watchers.entry((&stretch.agent, &stretch.watcher)).or_default().push(stretch);
        }
        let mut sightings = BTreeMap::<&str, Sightings>::new();
        let mut watched = Vec::new();
        let mut useful = Vec::new();
        for stretches in watchers.values() {
            let all: Times = stretches.iter().map(|it| it.from..it.to).collect();
            let losses = losses(stretches, step);
            let cut_off = losses.widened(RAGGED_EDGE * step);
            watched.extend(all.iter());
            useful.extend(all.without(&cut_off).iter());
            let mut relays = BTreeMap::<&str, [Vec<Range<u64>>; 2]>::new();
            for stretch in stretches {
                for (relay, state) in &stretch.relays {
                    let Some(is_out) = is_out(state) else { continue };
                    let times = &mut relays.entry(relay).or_default()[usize::from(is_out)];
                    match times.last_mut().filter(|last| last.end == stretch.from) {
                        Some(last) => last.end = stretch.to,
                        None => times.push(stretch.from..stretch.to),
                    }
                }
            }
            let relays: Vec<_> = relays
                .into_iter()
                .map(|(relay, times)| (relay, times.map(Times::from_iter)))
                .collect();
            let is_partial = |loss: &Range<u64>| {
                let onset = loss.start..loss.end.min(loss.start + HICCUP * step);
                relays
                    .iter()
                    .any(|(_, [up, _])| up.within(onset.clone()).next() == Some(onset.clone()))
            };
            let partial: Times = losses.iter().filter(is_partial).collect();
            for (relay, [up, out]) in relays {
                let seen = sightings.entry(relay).or_default();
                seen.in_doubt.extend(fell_with(&partial, &out, step));
                let [up, out] = [up, out].map(|times| times.without(&cut_off));
                let starts = out.iter().map(|range| range.start);
                seen.falls.extend(starts.filter(|&at| up.contains(at.saturating_sub(1))));
                seen.up.extend(up.iter());
                seen.out.extend(out.iter());
            }
        }
        let watched: Times = watched.into_iter().collect();
        Self {
            step,
            relays: sightings.into_iter().map(|(name, it)| (name.into(), it.track(step))).collect(),
            cut_off: watched.without(&useful.into_iter().collect()),
            watched,
            too_coarse: stretches.iter().filter(|stretch| stretch.step > step).count() as u64,
        }
    }
}

impl Sightings {
    /// A relay that any watcher reaches is up, so an event counts once however many saw it.
    fn track(self, step: u64) -> Track {
        let up: Times = self.up.into_iter().collect();
        let out = self.out.into_iter().collect::<Times>().without(&up);
        let known = up.or(&out);
        // One failed check is as likely a restart, or a lost packet at the watcher.
        let out: Times = out.iter().filter(|it| it.end - it.start >= two_checks(step)).collect();
        let mut outages: Vec<_> = out.iter().collect();
        outages.dedup_by(|next, kept| {
            let is_same = next.start < kept.end + QUIET * step;
            if is_same {
                kept.end = next.end;
            }
            is_same
        });
        outages.retain(|outage| self.falls.contains(&outage.start));
        let in_doubt = Times::from_iter(self.in_doubt).without(&known);
        Track { known, out, outages, in_doubt }
    }
}

/// Longer than one check's share of time, and shorter than two's, however they jitter.
pub(super) fn two_checks(step: u64) -> u64 {
    step + step.div_ceil(2)
}

/// When one watcher could not tell the relays' outages from its own: it heard from none of them, or
/// lost most of them for a moment. Those that stand beside it say nothing either way.
fn losses(stretches: &[&Stretch], step: u64) -> Times {
    let mut all = Vec::new();
    let mut most = Vec::new();
    for stretch in stretches {
        let far = stretch.relays.iter().filter(|(relay, _)| !stretch.near.contains(*relay));
        let far: Vec<_> = far.map(|(_, state)| state).collect();
        let telling = if far.len() > 1 { far } else { stretch.relays.values().collect() };
        let lost = telling.iter().filter(|state| is_out(state) == Some(true)).count();
        all.extend((lost == telling.len()).then_some(stretch.from..stretch.to));
        most.extend((2 * lost > telling.len()).then_some(stretch.from..stretch.to));
    }
    let most = Times::from_iter(most);
    let hiccups = most.iter().filter(|spell| spell.end - spell.start < HICCUP * step);
    hiccups.chain(all).collect()
}

/// The parts of a watcher's `losses` for which a relay was `out`, unless it had been since well before.
fn fell_with(losses: &Times, out: &Times, step: u64) -> Vec<Range<u64>> {
    let parts = |outage: Range<u64>| {
        let latest = outage.start + RAGGED_EDGE * step;
        losses.within(outage).take_while(move |part| part.start <= latest)
    };
    out.iter().flat_map(parts).collect()
}

/// The step at which most of the watching was done.
fn commonest_step(stretches: &[Stretch]) -> u64 {
    let mut time = BTreeMap::<u64, u128>::new();
    for stretch in stretches {
        *time.entry(stretch.step).or_default() += u128::from(stretch.to - stretch.from);
    }
    time.into_iter().max_by_key(|&(_, time)| time).map_or(1, |(step, _)| step)
}
