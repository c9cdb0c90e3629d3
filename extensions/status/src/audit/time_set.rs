//! Sets of moments, with the operations on them that `rangemap` lacks.

use std::ops::Range;

use rangemap::RangeSet;

/// Milliseconds since 1970.
pub(super) type TimeSet = RangeSet<u64>;

pub(super) fn length(times: &TimeSet) -> u64 {
    length_within(times, 0..u64::MAX)
}

pub(super) fn length_within(times: &TimeSet, bounds: Range<u64>) -> u64 {
    within(times, bounds).map(|range| range.end - range.start).sum()
}

/// The parts of `times` that lie in `bounds`.
pub(super) fn within(times: &TimeSet, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let Range { start, end } = bounds;
    times.overlapping(start..end).map(move |range| range.start.max(start)..range.end.min(end))
}

pub(super) fn without(mut times: TimeSet, other: &TimeSet) -> TimeSet {
    other.iter().for_each(|range| times.remove(range.clone()));
    times
}

/// `times`, and every moment within `margin` of it.
pub(super) fn widened(times: &TimeSet, margin: u64) -> TimeSet {
    times.iter().map(|range| range.start.saturating_sub(margin)..range.end + margin).collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_operations_agree_with_looking_at_each_moment() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut ranges = || -> Vec<Range<u64>> {
                let mut range = || (rng.random_range(0..40), rng.random_range(0..8));
                (0..5).map(|_| range()).map(|(start, len)| start..start + len).collect()
            };
            let a = ranges();
            let b = ranges();
            let [x, y]: [TimeSet; 2] = [&a, &b].map(|ranges| ranges.iter().cloned().collect());
            let has = |ranges: &[Range<u64>], at| ranges.iter().any(|range| range.contains(&at));
            for at in 0..60 {
                let in_a = has(&a, at);
                let in_b = has(&b, at);
                assert_eq!((&x & &y).contains(&at), in_a && in_b);
                assert_eq!((&x | &y).contains(&at), in_a || in_b);
                assert_eq!(without(x.clone(), &y).contains(&at), in_a && !in_b);
                let is_near = (at.saturating_sub(2)..=at + 2).any(|at| has(&a, at));
                assert_eq!(widened(&x, 2).contains(&at), is_near);
            }
            assert_eq!(length(&x), (0..60).filter(|&at| has(&a, at)).count() as u64);
        }
    }
}
