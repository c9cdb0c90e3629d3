//! Whether two relays' outages begin together more often than chance allows.
//!
//! Checks are not independent trials, since one outage fails hundreds in a row. So what is counted
//! is outages, by their beginnings. If A knows nothing of B, then an outage of A could as well have
//! begun at any other moment of the same block of time at which both were watched, and its chance
//! of beginning near one of B's is the share of those moments that are near one. The number that do
//! is a sum of such trials. Working within blocks allows for relays that differ in rate, for rates
//! that change with the hour or the week, and for gaps in the watching.

use std::ops::Range;

use super::{
    time_set::{TimeSet, length_within, widened},
    timeline::{RelayTimeline, two_checks},
};

/// How near two beginnings must be, in half steps, and the length of a block, in steps. The first
/// finds what fails in the same instant, and the second what fails within minutes.
pub(super) const SCALES: [(u64, u64); 2] = [(3, 360), (36, 4320)];
/// Fewer shared outages prove nothing, however unlikely they are.
pub(super) const MIN_TOGETHER: usize = 3;
/// How many times the expected number "far more than chance" is.
const MIN_EXCESS: f64 = 4.0;
/// Up to this many coincidences the chance is worked out exactly.
const EXACT: usize = 64;

/// Two relays' outages, over the time in which both were watched.
pub(super) struct Coincidences {
    pub outages: [usize; 2],
    /// When the shared outages began.
    pub together: Vec<u64>,
    pub expected: f64,
    /// The chance of as many or more, if the two are independent.
    pub chance: f64,
    /// The same, had all the outages of the steadier one been shared.
    pub least_chance: f64,
    /// How near the beginnings had to be, in milliseconds.
    pub window: u64,
}

impl Coincidences {
    /// The comparison at whichever scale says most.
    pub(super) fn of(a: &RelayTimeline, b: &RelayTimeline, step: u64) -> Self {
        let watched = &a.known & &b.known;
        let both_out = &a.out & &b.out;
        let scales = SCALES.map(|(half_steps, steps)| {
            let scale = Scale { window: half_steps * step / 2, block: steps * step, step };
            // Each has a turn at standing still, and the more cautious answer is taken.
            let [one, other] = [(a, b), (b, a)].map(|(x, y)| scale.test(x, y, &watched, &both_out));
            let least_chance = one.least_chance.max(other.least_chance);
            let outages = one.outages;
            Self { outages, least_chance, ..if one.chance >= other.chance { one } else { other } }
        });
        let [fine, coarse] = scales;
        let least_chance = fine.least_chance.min(coarse.least_chance);
        let is_coarse =
            (coarse.is_large_excess(), -coarse.chance) > (fine.is_large_excess(), -fine.chance);
        Self { least_chance, ..if is_coarse { coarse } else { fine } }
    }

    /// Whether the excess would matter, if it is real.
    pub(super) fn is_large_excess(&self) -> bool {
        self.together.len() >= MIN_TOGETHER
            && self.together.len() as f64 >= MIN_EXCESS * self.expected
    }
}

struct Scale {
    window: u64,
    block: u64,
    step: u64,
}

impl Scale {
    fn test(
        &self,
        moved: &RelayTimeline,
        fixed: &RelayTimeline,
        watched: &TimeSet,
        both_out: &TimeSet,
    ) -> Coincidences {
        let [moved, fixed] = [moved, fixed].map(|relay| -> Vec<&Range<u64>> {
            relay.outages.iter().filter(|outage| watched.contains(&outage.start)).collect()
        });
        let near: TimeSet = fixed.iter().map(|outage| outage.start..outage.start + 1).collect();
        let near = &widened(&near, self.window) & watched;
        let share = |outage: &Range<u64>, least: u64| {
            let start = outage.start - outage.start % self.block;
            let block = start..start + self.block;
            let near = length_within(&near, block.clone()).max(least);
            (near as f64 / length_within(watched, block) as f64).min(1.0)
        };
        let trials: Vec<f64> = moved.iter().map(|outage| share(outage, 0)).collect();
        // Relays that are restarted in turn begin near each other, and are never out together.
        let is_shared = |outage: &&&Range<u64>| {
            near.contains(&outage.start)
                && length_within(both_out, Range::clone(outage)) >= two_checks(self.step)
        };
        let together: Vec<u64> = moved.iter().filter(is_shared).map(|it| it.start).collect();

        let mut best: Vec<f64> = moved.iter().map(|it| share(it, 2 * self.window)).collect();
        best.sort_by(f64::total_cmp);
        Coincidences {
            outages: [moved.len(), fixed.len()],
            // An empty `sum` is -0.0, which JSON would show.
            expected: trials.iter().fold(0.0, |sum, trial| sum + trial),
            chance: at_least(together.len(), &trials),
            least_chance: best.iter().take(fixed.len()).product(),
            together,
            window: self.window,
        }
    }
}

/// The chance that `hits` or more of these trials succeed. Past [`EXACT`] it is Chernoff's bound.
fn at_least(hits: usize, trials: &[f64]) -> f64 {
    if hits > EXACT {
        let hits = hits as f64;
        let mean = trials.iter().sum::<f64>();
        let bound = (hits - mean + hits * (mean / hits).ln()).exp();
        return if hits > mean { bound } else { 1.0 };
    }
    // The chance of at least each number of hits, among the trials so far.
    let mut chances = vec![0.0; hits + 1];
    chances[0] = 1.0;
    for trial in trials {
        for count in (1..=hits).rev() {
            chances[count] = chances[count] * (1.0 - trial) + chances[count - 1] * trial;
        }
    }
    chances[hits]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_of_so_many_hits_is_exact_for_few_and_a_bound_for_many() {
        let is_close = |a: f64, b: f64| (a - b).abs() < 1e-12;
        assert!(is_close(at_least(0, &[]), 1.0) && is_close(at_least(1, &[]), 0.0));
        assert!(is_close(at_least(2, &[0.5; 3]), 0.5));
        assert!(is_close(at_least(1, &[0.1, 0.2]), 1.0 - 0.9 * 0.8));
        assert!(is_close(at_least(8, &[0.5; 10]), 56.0 / 1024.0));
        // Exactly, 65 or more of 100 even trials have a chance of 0.00176.
        assert!((0.00176..0.2).contains(&at_least(65, &[0.5; 100])));
        assert!(is_close(at_least(65, &[0.9; 100]), 1.0));
    }
}
