//! The one rule for a number that relays report, such as the depth of a queue.
//!
//! Any t+1 relays of one set include an honest one. So if t+1 answers are at or above a value and
//! t+1 are at or below it, it lies within what the honest relays report, whatever the others say.

use crate::{
    quorum::{Quorum, RelayIndex},
    sets::RouteSets,
};

/// What the relays' answers prove of a number. With every answer in, both bounds are their median.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figure<T = u64> {
    /// An honest relay reports this much or more.
    pub at_least: T,
    /// An honest relay reports this much or less.
    pub at_most: T,
}

impl<T: Ord + Copy> Figure<T> {
    /// The number, unless too few relays agree for it to be known.
    pub fn value(self) -> Option<T> {
        (self.at_least == self.at_most).then_some(self.at_least)
    }
}

impl Quorum {
    /// What the members' answers prove. `None` unless a majority has answered.
    pub fn figure<T: Ord + Copy>(
        self,
        answer: impl Fn(RelayIndex) -> Option<T>,
    ) -> Option<Figure<T>> {
        let mut answers: Vec<T> = self.members().iter().filter_map(answer).collect();
        answers.sort_unstable();
        let at_most = *answers.get(self.t())?;
        Some(Figure { at_least: answers[answers.len() - self.majority()], at_most })
    }
}

impl RouteSets {
    /// The greater of each set's figure, since older mail may be with the previous set alone. `None`
    /// unless a majority of the current set has answered.
    pub fn figure<T: Ord + Copy>(
        self,
        answer: impl Fn(RelayIndex) -> Option<T>,
    ) -> Option<Figure<T>> {
        let current = self.current.figure(&answer)?;
        let previous = self.previous().and_then(|set| set.figure(&answer)).unwrap_or(current);
        Some(Figure {
            at_least: current.at_least.max(previous.at_least),
            at_most: current.at_most.max(previous.at_most),
        })
    }

    /// The answer that a majority of one set gives. Of two such answers it is the greater.
    pub fn agreed<T: Ord>(self, answer: impl Fn(RelayIndex) -> Option<T>) -> Option<T> {
        let answers = self.members().iter().filter_map(&answer);
        let is_agreed = |value: &T| {
            let agrees = |&relay: &RelayIndex| answer(relay).as_ref() == Some(value);
            self.is_met_by(self.members().iter().filter(agrees).collect())
        };
        answers.filter(is_agreed).max()
    }
}
