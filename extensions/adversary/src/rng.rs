//! A random number generator that gives the same numbers to everyone who starts from the same
//! facts.

use mirrornet_common::Digest;

/// A chain of hashes.
#[derive(Debug)]
pub(crate) struct HashRng(Digest);

impl HashRng {
    pub(crate) fn new(seed: u64, facts: &[&[u8]]) -> Self {
        Self(Digest::of(&[&seed.to_be_bytes()[..], &facts.concat()].concat()))
    }

    pub(crate) fn digest(&mut self) -> Digest {
        self.0 = Digest::of(&self.0.0);
        self.0
    }

    pub(crate) fn next_u128(&mut self) -> u128 {
        let digest = self.digest();
        u128::from_be_bytes(std::array::from_fn(|at| digest.0[at]))
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        (self.next_u128() % bound as u128) as usize
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
