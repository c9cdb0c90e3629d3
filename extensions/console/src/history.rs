//! Depth and age over time, in a bounded number of samples.

use std::collections::VecDeque;

use serde::Serialize;

/// How far back a history goes, in milliseconds.
const SPAN: u64 = 6 * 60 * 60 * 1000;
/// The most samples in a history, at 40 bytes each.
const MAX_SAMPLES: usize = 120;

/// A figure that was not known is `None`, and leaves a break in the line.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Sample {
    pub at: u64,
    pub messages: Option<u64>,
    /// That of the oldest message, in milliseconds.
    pub age: Option<u64>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct History(VecDeque<Sample>);

impl Sample {
    pub(crate) fn unknown(at: u64) -> Self {
        Self { at, messages: None, age: None }
    }
}

impl History {
    /// A full history gives up the sample whose neighbours are closest, so the rest stay spread
    /// over its span. It keeps those at the edges of a break for as long as it can.
    pub(crate) fn push(&mut self, sample: Sample) {
        let samples = &mut self.0;
        // The clock may have been set back.
        samples.retain(|old| sample.at.checked_sub(old.at).is_some_and(|age| age <= SPAN));
        samples.push_back(sample);
        if samples.len() > MAX_SAMPLES {
            let cost = |&at: &usize| {
                let is_edge = |other: usize| {
                    samples[other].messages.is_some() != samples[at].messages.is_some()
                };
                (is_edge(at - 1) || is_edge(at + 1), samples[at + 1].at - samples[at - 1].at)
            };
            let cheapest = (1..MAX_SAMPLES).min_by_key(cost).unwrap_or_default();
            samples.remove(cheapest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_samples_leaves_the_last_hours_evenly_with_their_break() {
        const DAY: u64 = 24 * 60 * 60 * 1000;
        let outage = DAY - SPAN / 2;
        let mut history = History::default();
        for at in (0..=DAY).step_by(10_000) {
            history.push(Sample { at, messages: (at != outage).then_some(1), age: None });
        }
        let times: Vec<u64> = history.0.iter().map(|sample| sample.at).collect();
        let longest_step = 3 * SPAN / MAX_SAMPLES as u64;
        assert!(times.len() <= MAX_SAMPLES && times.last() == Some(&DAY));
        assert!((DAY - SPAN..DAY - SPAN + longest_step).contains(&times[0]));
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] < longest_step));
        assert!(times.contains(&outage));

        history.push(Sample::unknown(5));
        assert_eq!(history.0.len(), 1);
    }
}
