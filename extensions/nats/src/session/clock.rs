//! The cluster's clock, so that no round is deleted on this machine's word alone.
//!
//! From version 2.10 a node gives the time with a stream's state. An older one gives only the time
//! of the stream's last message, so the link stores an empty one, its stamp, and asks again.

use mirrornet_common::{Tick, Timestamp};

use crate::api::Answer;

#[derive(Debug, Default)]
pub(super) struct Clock {
    /// A time that the cluster's clock had reached, and when that was heard.
    reading: Option<(Timestamp, Tick)>,
    progress: Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Unasked,
    Stamping,
    /// The stamp has this number among the agent's receipts.
    Stamped(u64),
    /// The reading is the time, and not merely one that has passed.
    Known,
    /// The stamp was not stored, as on a route that is full.
    Unknown,
}

impl Clock {
    /// Whether there is no more to find out.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.progress, Progress::Known | Progress::Unknown)
    }

    /// A time that has surely come at the cluster.
    pub(crate) fn at_least(&self, now: Tick) -> Timestamp {
        self.reading.map_or(Timestamp(0), |(time, at)| time + now.saturating_sub(at))
    }

    pub(crate) fn time(&self, now: Tick) -> Option<Timestamp> {
        (self.progress == Progress::Known).then(|| self.at_least(now))
    }

    /// Whether the stream of receipts has to be asked after, for the time of the stamp.
    pub(crate) fn is_stamped(&self) -> bool {
        matches!(self.progress, Progress::Stamped(_))
    }

    /// Says, once, that a stamp is to be stored.
    pub(crate) fn poll_stamp(&mut self) -> bool {
        let is_due = self.progress == Progress::Unasked;
        if is_due {
            self.progress = Progress::Stamping;
        }
        is_due
    }

    /// Takes the stamp's number, or `None` if it was not stored.
    pub(crate) fn handle_stamp(&mut self, seq: Option<u64>) {
        if self.progress == Progress::Stamping {
            self.progress = seq.map_or(Progress::Unknown, Progress::Stamped);
        }
    }

    /// Takes what any answer about a stream shows of the time.
    pub(crate) fn handle_answer(&mut self, now: Tick, answer: &Answer) {
        if let Some(time) = answer.time() {
            self.reading = Some((time, now));
            self.progress = Progress::Known;
        } else if let Some(time) = answer.last_stored_at().filter(|&it| it > self.at_least(now)) {
            self.reading = Some((time, now));
        }
    }

    /// Takes the last number of the stream of receipts, from such an answer. Returns the stamp's
    /// once that has served.
    pub(crate) fn handle_receipts(&mut self, last_seq: u64) -> Option<u64> {
        let Progress::Stamped(seq) = self.progress else { return None };
        (seq <= last_seq).then(|| {
            self.progress =
                if self.reading.is_some() { Progress::Known } else { Progress::Unknown };
            seq
        })
    }
}
