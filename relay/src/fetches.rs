//! The bodies that one connection has asked for, in the order that they are given.

use std::collections::VecDeque;

use crate::Seq;

/// A body up to this long does not wait behind longer ones, here or for credit.
pub(crate) const SMALL_BODY: usize = 32 << 10;

/// Small bodies and large ones each keep their order. While both wait, each gets half the bytes.
#[derive(Debug, Default)]
pub(crate) struct Fetches {
    small: VecDeque<(Seq, u32)>,
    large: VecDeque<(Seq, u32)>,
    /// How many bytes of small bodies may go before the next large one.
    small_share: u32,
}

impl Fetches {
    pub fn len(&self) -> usize {
        self.small.len() + self.large.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, seq: Seq, len: u32) {
        let line = if len as usize <= SMALL_BODY { &mut self.small } else { &mut self.large };
        line.push_back((seq, len));
    }

    pub fn pop(&mut self) -> Option<Seq> {
        if let Some(&(seq, len)) = self.small.front()
            && (len <= self.small_share || self.large.is_empty())
        {
            self.small_share = self.small_share.saturating_sub(len.max(1));
            self.small.pop_front();
            return Some(seq);
        }
        let (seq, len) = self.large.pop_front()?;
        self.small_share = len;
        Some(seq)
    }

    pub fn retain(&mut self, keep: impl Fn(Seq) -> bool) {
        self.small.retain(|&(seq, _)| keep(seq));
        self.large.retain(|&(seq, _)| keep(seq));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_bodies_pass_large_ones_and_neither_starves() {
        let mut fetches = Fetches::default();
        (0..3).for_each(|seq| fetches.push(seq, 40_000));
        (10..15).for_each(|seq| fetches.push(seq, 20_000));
        let order: Vec<_> = std::iter::from_fn(|| fetches.pop()).collect();
        assert_eq!(order, [0, 10, 11, 1, 12, 13, 2, 14]);
    }
}
