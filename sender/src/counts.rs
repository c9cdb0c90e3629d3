//! How many sends have ended in each way.

use crate::outcome::{Outcome, SendError};

/// The ways, as metrics name them.
const ENDINGS: [&str; 9] = [
    "stored",
    "delivered",
    "no_quorum",
    "not_all",
    "not_delivered",
    "refused",
    "rejected",
    "expired",
    "failed",
];

/// The number of messages for each way that a send can end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts([u64; ENDINGS.len()]);

impl Counts {
    /// Each way that a send can end, with its number of messages.
    pub fn by_ending(self) -> impl Iterator<Item = (&'static str, u64)> {
        ENDINGS.into_iter().zip(self.0)
    }

    pub(crate) fn note(&mut self, outcome: &Outcome) {
        let ending = match &outcome.result {
            Ok(report) => usize::from(report.delivered()),
            Err(SendError::NoQuorum(_)) => 2,
            Err(SendError::NotAll(_)) => 3,
            Err(SendError::NotDelivered(_)) => 4,
            Err(SendError::Refused(_)) => 5,
            Err(SendError::Rejected(_) | SendError::Purged(_)) => 6,
            Err(SendError::Expired) => 7,
            Err(_) => 8,
        };
        self.0[ending] += outcome.numbers.end - outcome.numbers.start;
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_common::LaneId;

    use super::*;
    use crate::Report;

    #[test]
    fn each_result_is_counted_under_its_own_name() {
        let report = |delivered| Report { routes: [].into(), delivered, note: None };
        for (name, result) in [
            ("stored", Ok(report(false))),
            ("delivered", Ok(report(true))),
            ("no_quorum", Err(SendError::NoQuorum(report(false)))),
            ("not_all", Err(SendError::NotAll(report(false)))),
            ("not_delivered", Err(SendError::NotDelivered(report(false)))),
            ("refused", Err(SendError::Refused(report(false)))),
            ("rejected", Err(SendError::Rejected("no".into()))),
            ("expired", Err(SendError::Expired)),
            ("failed", Err(SendError::LaneFailed)),
        ] {
            let mut counts = Counts::default();
            counts.note(&Outcome { lane: LaneId(1), numbers: 4..7, result, anchor: None });
            let moved: Vec<_> = counts.by_ending().filter(|(_, count)| *count > 0).collect();
            assert_eq!(moved, [(name, 3)]);
        }
    }
}
