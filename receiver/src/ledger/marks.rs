//! What is known of each message number in a lane, as runs of equal marks.

use std::{iter, ops::Range};

use mirrornet_common::Verdict;

/// Past this many runs in one lane's record, those that are done with are folded together.
const FOLD_ABOVE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// It is on its way to the application, or there. This mark is never written to disk, which is
    /// why an unacknowledged message comes again.
    Released,
    /// The lane went on without it. If it comes, it is delivered late.
    Skipped,
    /// It was skipped, and is now on its way. On disk it stays skipped, so that it is late after a
    /// restart too.
    ReleasedLate,
    Settled(Verdict, Durability),
    /// It was settled or expired so long ago, in a lane with so many runs, that how is forgotten.
    Folded,
}

impl Mark {
    /// Whether the message is on its way to the application, or there.
    pub(crate) fn is_released(&self) -> bool {
        matches!(self, Self::Released | Self::ReleasedLate)
    }

    /// Whether the message has had its verdict.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self, Self::Settled(..) | Self::Folded)
    }
}

/// How far a verdict has got. Relays are told only of one that is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    Dirty,
    Writing,
    Durable,
}

/// Whether a message with this mark is still to be delivered.
pub(crate) fn is_due(mark: Option<&Mark>) -> bool {
    matches!(mark, None | Some(Mark::Skipped))
}

/// The marks of one lane's messages. Neighbours with equal marks make one run.
///
/// Each acknowledgement moves the boundary between two runs. In a sorted list that is done in place,
/// where a `RangeMap` removes and inserts both, which cost over a tenth of the `small-rate` benchmark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// In order, with none empty or overlapping.
    runs: Vec<(Range<u64>, Mark)>,
}

impl Marks {
    /// How many runs there are.
    pub(super) fn len(&self) -> usize {
        self.runs.len()
    }

    pub(super) fn is_long(&self) -> bool {
        self.len() > FOLD_ABOVE
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (&Range<u64>, &Mark)> {
        self.runs.iter().map(|(run, mark)| (run, mark))
    }

    /// The number after the last that has a mark.
    pub(super) fn end(&self) -> u64 {
        self.iter().next_back().map_or(0, |(run, _)| run.end)
    }

    pub(super) fn has_released(&self) -> bool {
        self.iter().any(|(_, mark)| mark.is_released())
    }

    pub(crate) fn get(&self, number: u64) -> Option<&Mark> {
        self.pieces(number..number + 1).next()?.1
    }

    /// Whether every number up to `last` has a mark.
    pub(crate) fn covers_up_to(&self, last: u64) -> bool {
        self.pieces(0..last + 1).all(|(_, mark)| mark.is_some())
    }

    /// The messages in `range` that are still to be delivered.
    pub(crate) fn due(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.pieces(range).filter(|(_, mark)| is_due(*mark)).map(|(piece, _)| piece).collect()
    }

    /// Cuts `range` into pieces with one mark, or none.
    pub(crate) fn pieces(
        &self,
        range: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, Option<&Mark>)> {
        let first = self.runs.partition_point(|(run, _)| run.end <= range.start);
        let mut runs = self.runs[first..].iter().peekable();
        let mut at = range.start;
        iter::from_fn(move || {
            if at >= range.end {
                return None;
            }
            let (end, mark) = match runs.next_if(|(run, _)| run.start <= at) {
                Some((run, mark)) => (run.end, Some(mark)),
                None => (runs.peek().map_or(range.end, |(run, _)| run.start), None),
            };
            let piece = at..end.min(range.end);
            at = piece.end;
            Some((piece, mark))
        })
    }

    pub(super) fn set(&mut self, range: Range<u64>, mark: Mark) {
        // The runs that overlap or touch `range` become at most three.
        let first = self.runs.partition_point(|(run, _)| run.end < range.start);
        let end = self.runs.partition_point(|(run, _)| run.start <= range.end);
        let touched = &self.runs[first..end];
        let mut joined = range.clone();
        let mut before = None;
        let mut after = None;
        match touched.first().filter(|(run, _)| run.start < range.start) {
            Some((run, old)) if *old == mark => joined.start = run.start,
            Some((run, old)) => before = Some((run.start..range.start, old.clone())),
            None => {}
        }
        match touched.last().filter(|(run, _)| range.end < run.end) {
            Some((run, old)) if *old == mark => joined.end = run.end,
            Some((run, old)) => after = Some((range.end..run.end, old.clone())),
            None => {}
        }
        self.runs.splice(first..end, before.into_iter().chain([(joined, mark)]).chain(after));
    }

    /// Gives `mark` to the numbers in `range` whose present mark `picks` accepts, and returns them.
    pub(super) fn replace(
        &mut self,
        range: Range<u64>,
        mark: &Mark,
        picks: impl Fn(Option<&Mark>) -> bool,
    ) -> Vec<Range<u64>> {
        let picked = self.pieces(range).filter(|(_, old)| picks(*old)).map(|(piece, _)| piece);
        let picked: Vec<_> = picked.collect();
        picked.iter().for_each(|piece| self.set(piece.clone(), mark.clone()));
        picked
    }

    /// Takes `mark` off the numbers in `range` that have it.
    pub(super) fn remove(&mut self, range: Range<u64>, mark: &Mark) {
        let first = self.runs.partition_point(|(run, _)| run.end <= range.start);
        let end = self.runs.partition_point(|(run, _)| run.start < range.end).max(first);
        let kept = self.runs[first..end].iter().flat_map(|(run, old)| {
            let pieces = match old == mark {
                true => [run.start..range.start, range.end..run.end],
                false => [run.clone(), 0..0],
            };
            pieces.into_iter().filter(|piece| !piece.is_empty()).map(|piece| (piece, old.clone()))
        });
        let kept: Vec<_> = kept.collect();
        self.runs.splice(first..end, kept);
    }

    /// Moves every verdict at `from` on to `to`, and returns them.
    pub(super) fn advance(
        &mut self,
        from: Durability,
        to: Durability,
    ) -> Vec<(Range<u64>, Verdict)> {
        let moved = self.iter().filter_map(|(run, mark)| match mark {
            Mark::Settled(verdict, at) if *at == from => Some((run.clone(), verdict.clone())),
            _ => None,
        });
        let moved: Vec<_> = moved.collect();
        for (run, verdict) in &moved {
            self.set(run.clone(), Mark::Settled(verdict.clone(), to));
        }
        moved
    }

    /// Folds the verdicts in the older half, and the skipped messages below `expired_end`.
    pub(super) fn fold(&mut self, expired_end: u64) {
        let older = self.len() / 2;
        let folded = self.iter().enumerate().filter(|(at, (run, mark))| match mark {
            Mark::Settled(_, Durability::Durable) => *at < older,
            Mark::Skipped => run.end <= expired_end,
            _ => false,
        });
        let folded: Vec<_> = folded.map(|(_, (run, _))| run.clone()).collect();
        folded.into_iter().for_each(|run| self.set(run, Mark::Folded));
    }

    /// Gives back the memory of runs that have been joined, for a lane that is idle.
    pub(super) fn shrink(&mut self) {
        self.runs.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn runs_agree_with_one_mark_for_each_number() {
        let marks =
            [Mark::Released, Mark::Skipped, Mark::Settled(Verdict::Accepted, Durability::Dirty)];
        for seed in 0..300 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut lane = Marks::default();
            let mut plain = vec![None; 40];
            for _ in 0..30 {
                let start = rng.random_range(0..30);
                let range = start..start + rng.random_range(0..10);
                let mark = &marks[rng.random_range(0..3)];
                let kept = &marks[rng.random_range(0..3)];
                lane.replace(range.clone(), mark, |old| old != Some(kept));
                lane.shrink();
                for old in &mut plain[range.start as usize..range.end as usize] {
                    *old = old.filter(|old| *old == kept).or(Some(mark));
                }
                let spread = lane.pieces(0..40).flat_map(|(piece, mark)| piece.map(move |_| mark));
                assert_eq!(spread.collect::<Vec<_>>(), plain, "seed {seed}");
                let runs = plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();
                assert_eq!(lane.len(), runs, "seed {seed}");
            }
        }
    }
}
