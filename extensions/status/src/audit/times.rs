//! Sets of moments.

use std::ops::Range;

/// Milliseconds since 1970, as ranges that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Times(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Times {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl Times {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub(crate) fn length(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    pub(crate) fn contains(&self, moment: u64) -> bool {
        self.within(moment..moment + 1).next().is_some()
    }

    /// The parts of this that lie in `bounds`.
    pub(crate) fn within(&self, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = bounds;
        let later = &self.0[self.0.partition_point(|range| range.end <= start)..];
        let touched = later.iter().take_while(move |range| range.start < end);
        touched.map(move |range| range.start.max(start)..range.end.min(end))
    }

    pub(crate) fn length_within(&self, bounds: Range<u64>) -> u64 {
        self.within(bounds).map(|range| range.end - range.start).sum()
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        self.iter().flat_map(|range| other.within(range)).collect()
    }

    pub(crate) fn or(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let starts = [0].into_iter().chain(other.iter().map(|range| range.end));
        let ends = other.iter().map(|range| range.start).chain([u64::MAX]);
        self.and(&starts.zip(ends).map(|(start, end)| start..end).collect())
    }

    /// This, and every moment within `margin` of it.
    pub(crate) fn widened(&self, margin: u64) -> Self {
        self.iter().map(|range| range.start.saturating_sub(margin)..range.end + margin).collect()
    }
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
            let [x, y]: [Times; 2] = [&a, &b].map(|ranges| ranges.iter().cloned().collect());
            let has = |ranges: &[Range<u64>], at| ranges.iter().any(|range| range.contains(&at));
            for at in 0..60 {
                let in_a = has(&a, at);
                let in_b = has(&b, at);
                assert_eq!(x.and(&y).contains(at), in_a && in_b);
                assert_eq!(x.or(&y).contains(at), in_a || in_b);
                assert_eq!(x.without(&y).contains(at), in_a && !in_b);
                let is_near = (at.saturating_sub(2)..=at + 2).any(|at| has(&a, at));
                assert_eq!(x.widened(2).contains(at), is_near);
            }
            assert_eq!(x.length(), (0..60).filter(|&at| has(&a, at)).count() as u64);
        }
    }
}
