//! The cluster's clock, so that no round is deleted on this machine's word alone.
//!
//! From version 2.10 a node gives the time with a stream's state. An older one gives only the time
//! of the stream's last message, so the link stores an empty one, its stamp, and asks again.

use std::time::Duration;

use mirrornet_common::{Name, Now, Tick, Timestamp, frame::Code};
use mirrornet_transport::{Cause, Outage};

use crate::api::ApiAnswer;

#[derive(Debug, Default)]
pub(super) struct Clock {
    /// A time that the cluster's clock had reached, and when that was heard.
    reading: Option<(Timestamp, Tick)>,
    state: ClockState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ClockState {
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
        matches!(self.state, ClockState::Known | ClockState::Unknown)
    }

    /// A time that has surely come at the cluster.
    pub(crate) fn at_least(&self, now: Tick) -> Timestamp {
        self.reading.map_or(Timestamp(0), |(time, at)| time + now.saturating_sub(at))
    }

    pub(crate) fn time(&self, now: Tick) -> Option<Timestamp> {
        (self.state == ClockState::Known).then(|| self.at_least(now))
    }

    /// The cluster's clock minus this one in milliseconds, or a refusal if that exceeds `max_skew`.
    pub(crate) fn check(
        &self,
        now: Now,
        me: &Name,
        max_skew: Duration,
    ) -> Result<Option<i64>, Outage> {
        let Some(theirs) = self.time(now.tick) else { return Ok(None) };
        let offset_ms = Some(theirs.0.cast_signed().saturating_sub(now.wall.0.cast_signed()));
        let apart = theirs.since(now.wall).max(now.wall.since(theirs));
        if apart <= max_skew {
            return Ok(offset_ms);
        }
        let [apart, max_skew] =
            [Duration::from_secs(apart.as_secs()), max_skew].map(humantime::format_duration);
        let text = format!(
            "has a clock that is {apart} from {me}'s, and limits.max_skew is {max_skew}; \
             set whichever clock is wrong"
        );
        Err(Outage { cause: Cause::Clock { offset_ms }, ..Outage::refused(Code::CLOCK, text) })
    }

    /// Whether the stamp is stored, so that the state of the stream of receipts gives its time.
    pub(crate) fn is_stamped(&self) -> bool {
        matches!(self.state, ClockState::Stamped(_))
    }

    /// Says, once, that a stamp is to be stored.
    pub(crate) fn poll_stamp(&mut self) -> bool {
        let is_due = self.state == ClockState::Unasked;
        if is_due {
            self.state = ClockState::Stamping;
        }
        is_due
    }

    /// Takes the stamp's number, or `None` if it was not stored.
    pub(crate) fn handle_stamp(&mut self, seq: Option<u64>) {
        if self.state == ClockState::Stamping {
            self.state = seq.map_or(ClockState::Unknown, ClockState::Stamped);
        }
    }

    /// Takes what any answer about a stream shows of the time.
    pub(crate) fn handle_answer(&mut self, now: Tick, answer: &ApiAnswer) {
        if let Some(time) = answer.ts.0 {
            self.reading = Some((time, now));
            self.state = ClockState::Known;
        } else if let Some(time) = answer.last_stored_at().filter(|&it| it > self.at_least(now)) {
            self.reading = Some((time, now));
        }
    }

    /// Takes the last number of the stream of receipts, from such an answer. Returns the stamp's
    /// once that has served.
    pub(crate) fn handle_receipts(&mut self, last_seq: u64) -> Option<u64> {
        let ClockState::Stamped(seq) = self.state else { return None };
        (seq <= last_seq).then(|| {
            self.state =
                if self.reading.is_some() { ClockState::Known } else { ClockState::Unknown };
            seq
        })
    }
}
