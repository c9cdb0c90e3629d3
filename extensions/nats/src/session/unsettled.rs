//! Which of a round's messages have no receipt yet.

use std::ops::Range;

#[derive(Debug)]
pub(super) struct Unsettled {
    numbers: Range<u64>,
    left: u32,
    /// One bit for each message that has a receipt, so at most 512 bytes. Empty until the first does.
    settled: Vec<u64>,
}

impl Unsettled {
    pub(crate) fn all(numbers: Range<u64>) -> Self {
        Self { left: (numbers.end - numbers.start) as u32, numbers, settled: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// The number after the round's last.
    pub(crate) fn end(&self) -> u64 {
        self.numbers.end
    }

    pub(crate) fn settle(&mut self, numbers: &Range<u64>) {
        let Range { start: first, end: last } = self.numbers;
        let [start, end] = [numbers.start, numbers.end].map(|it| it.clamp(first, last) - first);
        if start >= end || self.is_empty() {
            return;
        }
        self.settled.resize((last - first).div_ceil(64) as usize, 0);
        for at in start / 64..end.div_ceil(64) {
            let low = start.saturating_sub(64 * at);
            let high = (end - 64 * at).min(64);
            let mask = u64::MAX >> (64 - (high - low)) << low;
            let word = &mut self.settled[at as usize];
            self.left -= (mask & !*word).count_ones();
            *word |= mask;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn count_is_that_of_a_set_of_numbers_whatever_the_receipts() {
        for seed in 0..50 {
            let mut dice = StdRng::seed_from_u64(seed);
            let own = 100..100 + dice.random_range(1..300);
            let mut unsettled = Unsettled::all(own.clone());
            let mut set = BTreeSet::from_iter(own);
            while !set.is_empty() {
                let start = dice.random_range(0..450);
                let numbers = start..start + dice.random_range(0..140);
                unsettled.settle(&numbers);
                set.retain(|number| !numbers.contains(number));
                assert_eq!(unsettled.left as usize, set.len(), "seed {seed}");
            }
        }
    }
}
