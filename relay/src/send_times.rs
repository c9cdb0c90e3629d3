//! When the rounds on a relay's disk were sent, so that its set can be compared for missing mail.

use std::collections::{BTreeMap, btree_map::Entry};

use mirrornet_common::{Timestamp, frame::backlog::Histogram};

/// The rounds in each period that has any, for each of the histogram's scales. A round costs about
/// 30 bytes for each scale on which it is alone in its period.
#[derive(Debug, Default)]
pub(crate) struct SendTimes([BTreeMap<u64, u32>; Histogram::SCALES.len()]);

impl SendTimes {
    pub(crate) fn add(&mut self, sent_at: Timestamp) {
        for (periods, scale) in self.0.iter_mut().zip(Histogram::SCALES) {
            *periods.entry(sent_at.0 >> scale).or_default() += 1;
        }
    }

    pub(crate) fn remove(&mut self, sent_at: Timestamp) {
        for (periods, scale) in self.0.iter_mut().zip(Histogram::SCALES) {
            let Entry::Occupied(mut count) = periods.entry(sent_at.0 >> scale) else { continue };
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(crate) fn histogram(&self, end: Timestamp) -> Histogram {
        let mut counts = Box::new([0; Histogram::LEN]);
        let rows = counts.chunks_mut(Histogram::PERIODS);
        for ((periods, scale), row) in self.0.iter().zip(Histogram::SCALES).zip(rows) {
            let current = end.0 >> scale;
            let first = current.saturating_sub(Histogram::PERIODS as u64);
            for (period, &count) in periods.range(first..current) {
                row[(current - 1 - period) as usize] = count;
            }
        }
        Histogram { end, counts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_of_any_age_is_counted_until_it_is_removed() {
        let end = Timestamp(1_800_000_000_000);
        let year = 366 * 86_400_000;
        let ages = std::iter::successors(Some(64), |age| Some(age + age / 8));
        for age in ages.take_while(|&age| age < year).chain([year]) {
            let mut times = SendTimes::default();
            times.add(Timestamp(end.0 - age));
            assert!(times.histogram(end).counts.contains(&1), "{age} ms");
            times.remove(Timestamp(end.0 - age));
            assert!(times.0.iter().all(BTreeMap::is_empty));
        }
    }
}
