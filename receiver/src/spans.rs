//! What is known of each message number in a lane, as runs of equal marks.

use std::ops::Range;

use mirrornet_common::Verdict;

/// Past this many runs in one lane's record, those that are done with are folded together.
const FOLD_ABOVE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// On its way to the application, or there. This mark is never written to disk, which is why
    /// an unacknowledged message comes again.
    Released,
    /// The lane went on without it. If it comes, it is delivered late.
    Skipped,
    /// Skipped, and now on its way. On disk it stays skipped, so that it is late after a restart too.
    Straggling,
    Settled(Verdict, Sync),
    /// Done with so long ago, in so uneven a lane, that how has been forgotten.
    Folded,
}

/// How far a verdict has got. Relays are told only of one that is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sync {
    Dirty,
    Writing,
    Durable,
}

/// Runs in order. They do not overlap, and neighbours that touch differ.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans(Vec<(Range<u64>, Mark)>);

impl Spans {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Range<u64>, Mark)> {
        self.0.iter()
    }

    /// Whether every number up to `last` has a mark.
    pub fn covers_up_to(&self, last: u64) -> bool {
        self.pieces(0..last + 1).all(|(_, mark)| mark.is_some())
    }

    /// Cuts `range` into pieces with one mark, or none.
    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<&Mark>)> {
        let mut rest = &self.0[self.0.partition_point(|(span, _)| span.end <= range.start)..];
        let mut at = range.start;
        std::iter::from_fn(move || {
            let (end, mark) = match rest.split_first() {
                _ if at >= range.end => return None,
                Some(((span, mark), later)) if span.start <= at => {
                    rest = later;
                    (span.end, Some(mark))
                }
                Some(((span, _), _)) => (span.start, None),
                None => (range.end, None),
            };
            let piece = at..end.min(range.end);
            at = piece.end;
            Some((piece, mark))
        })
    }

    /// Gives `mark` to the numbers in `range` whose present mark `replaces` picks, and returns them.
    pub fn mark(
        &mut self,
        range: Range<u64>,
        mark: &Mark,
        replaces: impl Fn(Option<&Mark>) -> bool,
    ) -> Vec<Range<u64>> {
        let picked = self.pieces(range).filter(|(_, old)| replaces(*old)).map(|(piece, _)| piece);
        let picked: Vec<_> = picked.collect();
        picked.iter().for_each(|piece| self.set(piece.clone(), mark.clone()));
        picked
    }

    /// Moves every verdict at `from` on to `to`, and returns them.
    pub fn advance(&mut self, from: Sync, to: Sync) -> Vec<(Range<u64>, Verdict)> {
        let mut moved = Vec::new();
        for (span, mark) in &mut self.0 {
            if let Mark::Settled(verdict, sync) = mark
                && *sync == from
            {
                *sync = to;
                moved.push((span.clone(), verdict.clone()));
            }
        }
        self.merge();
        moved
    }

    pub fn is_long(&self) -> bool {
        self.0.len() > FOLD_ABOVE
    }

    /// The number after the last that has a mark.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |(span, _)| span.end)
    }

    /// Whether any of its messages is on its way to the application, or there.
    pub fn has_released(&self) -> bool {
        self.0.iter().any(|(_, mark)| matches!(mark, Mark::Released | Mark::Straggling))
    }

    /// Folds the verdicts in the older half, and the skipped messages below `expired_end`.
    pub fn fold(&mut self, expired_end: u64) {
        let older = self.0.len() / 2;
        for (at, (span, mark)) in self.0.iter_mut().enumerate() {
            match mark {
                Mark::Settled(_, Sync::Durable) if at < older => *mark = Mark::Folded,
                Mark::Skipped if span.end <= expired_end => *mark = Mark::Folded,
                _ => {}
            }
        }
        self.merge();
    }

    /// Marks `range`, which lies within one run or within none.
    fn set(&mut self, range: Range<u64>, mark: Mark) {
        let mut at = self.0.partition_point(|(span, _)| span.end <= range.start);
        if let Some((span, old)) = self.0.get_mut(at).filter(|(span, _)| span.start < range.end) {
            if span.start < range.start {
                let before = (span.start..range.start, old.clone());
                self.0.insert(at, before);
                at += 1;
            }
            self.0[at].0.start = range.end;
            if self.0[at].0.is_empty() {
                self.0.remove(at);
            }
        }
        let joins = |span: Option<&(Range<u64>, Mark)>, edge: fn(&Range<u64>) -> u64, to: u64| {
            span.is_some_and(|(span, other)| edge(span) == to && *other == mark)
        };
        let before = joins(at.checked_sub(1).map(|i| &self.0[i]), |span| span.end, range.start);
        match (before, joins(self.0.get(at), |span| span.start, range.end)) {
            (true, true) => self.0[at - 1].0.end = self.0.remove(at).0.end,
            (true, false) => self.0[at - 1].0.end = range.end,
            (false, true) => self.0[at].0.start = range.start,
            (false, false) => {
                self.0.reserve_exact(usize::from(self.0.is_empty()));
                self.0.insert(at, (range, mark));
            }
        }
    }

    fn merge(&mut self) {
        self.0.dedup_by(|(span, mark), (earlier, earlier_mark)| {
            let joins = earlier.end == span.start && earlier_mark == mark;
            if joins {
                earlier.end = span.end;
            }
            joins
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn runs_agree_with_one_mark_for_each_number() {
        let marks = [Mark::Released, Mark::Skipped, Mark::Settled(Verdict::Accepted, Sync::Dirty)];
        for seed in 0..300 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut spans = Spans::default();
            let mut plain = vec![None; 40];
            for _ in 0..30 {
                let start = rng.random_range(0..30);
                let range = start..start + rng.random_range(0..10);
                let mark = &marks[rng.random_range(0..3)];
                let kept = &marks[rng.random_range(0..3)];
                spans.mark(range.clone(), mark, |old| old != Some(kept));
                for old in &mut plain[range.start as usize..range.end as usize] {
                    *old = old.filter(|old| *old == kept).or(Some(mark));
                }
                let spread = spans.pieces(0..40).flat_map(|(piece, mark)| piece.map(move |_| mark));
                assert_eq!(spread.collect::<Vec<_>>(), plain, "seed {seed}");
                let runs = plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();
                assert_eq!(spans.len(), runs, "seed {seed}");
            }
        }
    }
}
