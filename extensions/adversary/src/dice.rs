//! Choices that look random, and come out the same for everyone who starts from the same facts.

use mirrornet_common::Digest;

#[derive(Debug)]
pub(crate) struct Dice(Digest);

impl Dice {
    pub fn new(seed: u64, facts: &[&[u8]]) -> Self {
        Self(Digest::of(&[&seed.to_be_bytes()[..], &facts.concat()].concat()))
    }

    pub fn digest(&mut self) -> Digest {
        self.0 = Digest::of(&self.0.0);
        self.0
    }

    pub fn roll(&mut self) -> u128 {
        let digest = self.digest();
        u128::from_be_bytes(std::array::from_fn(|at| digest.0[at]))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u128) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
