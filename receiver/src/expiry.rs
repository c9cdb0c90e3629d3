//! Whether a message has expired. One that has by the local clock is neither delivered nor given
//! up until a majority of relays has said which is right.

use std::time::Duration;

use mirrornet_common::{
    Header, Now, RelayIndex, RouteSets, Timestamp, Verdict, frame::backlog::Backlog,
};

use crate::{Message, Receiver, order::LANE_FAILED, record::Forgotten};

impl Receiver {
    /// Whether `moment` has come. `None` means that the relays have yet to say, and are asked.
    pub fn has_passed(&mut self, now: Now, moment: Timestamp) -> Option<bool> {
        if now.wall < moment {
            return Some(false);
        }
        self.ask_the_time(now);
        self.majority_on(now, moment)
    }

    /// Settles a message that has expired, or whose strict lane has failed, since it was taken.
    pub fn has_lapsed(&mut self, now: Now, message: &Message) -> bool {
        let header = &message.origin.header;
        let number = message.number;
        let verdict = if self.is_expired(now, header) {
            Verdict::Expired
        } else if self.ledger.failed_at(&header.lane).is_some_and(|at| at <= number) {
            Verdict::rejected(LANE_FAILED)
        } else {
            return false;
        };
        self.turn_down(now, header, number..number + 1, &verdict);
        true
    }

    /// A time that has come by the local clock and by a majority of relays, or 0.
    pub fn confirmed_time(&self, now: Now) -> Timestamp {
        self.clocks.confirmed(now, self.sets)
    }

    pub(crate) fn has_come(&self, now: Now, moment: Timestamp) -> bool {
        moment <= now.wall && self.majority_on(now, moment) == Some(true)
    }

    pub(crate) fn is_expired(&self, now: Now, header: &Header) -> bool {
        self.expiry_of(now, header) == Some(true)
    }

    /// Whether a round has expired, if that is known.
    pub(crate) fn expiry_of(&self, now: Now, header: &Header) -> Option<bool> {
        let limits = &self.network.limits;
        let too_old = self.max_age.map(|age| header.sent_at + age + Duration::from_millis(1));
        let deadline = too_old.map_or(header.expires_at, |at| at.min(header.expires_at));
        let is_suspect = match self.ledger.forgotten(&header.lane.sender) {
            Forgotten::Confirmed(latest) if latest.covers(header) => return Some(true),
            Forgotten::Unconfirmed(expiry) if header.expires_at <= expiry => {
                // Nothing lives so long, so it is the clock that has gone back.
                if header.expires_at > now.wall + limits.max_ttl + 2 * limits.max_skew {
                    return Some(true);
                }
                true
            }
            _ => false,
        };
        if now.wall < deadline && !is_suspect {
            return Some(false);
        }
        self.majority_on(now, deadline)
    }

    /// Asks the relays whose readings are old, or from before a step of the clock.
    pub(crate) fn ask_the_time(&mut self, now: Now) {
        let due = self.clocks.take_due(now, self.feeds.up);
        due.iter().for_each(|relay| self.feeds.ask_the_time(relay));
    }

    pub(crate) fn handle_clock(&mut self, now: Now, relay: RelayIndex, answer: &Backlog) {
        if self.clocks.note_answer(now, relay, answer.clock) {
            self.follow_deadline(now);
            self.review_doubts(now);
        }
    }

    /// Lets `poll_message` look again at what it held back for want of the time.
    pub(crate) fn review_doubts(&mut self, now: Now) {
        self.opened_in_doubt = false;
        let (queues, mut cx) = self.queues(now);
        queues.review_doubts(&mut cx);
    }

    /// Stops counting a previous route set at its deadline by the local clock. It counts again only
    /// if that clock is set back, and the current set agrees that the deadline is still to come.
    pub(crate) fn follow_deadline(&mut self, now: Now) {
        self.sets = self.sets.at(now.wall);
        let Some(previous) = self.network.previous else { return };
        if self.sets.previous().is_some() || previous.until <= now.wall {
            return;
        }
        self.ask_the_time(now);
        let current = RouteSets::from(self.network.quorum);
        let max_skew = self.network.limits.max_skew;
        if self.clocks.majority_on(now, current, previous.until, max_skew) == Some(false) {
            self.sets = self.network.sets();
            let returned = self.sets.members() - current.members();
            (returned & self.feeds.up).iter().for_each(|relay| self.subscribe(relay));
        }
    }

    fn majority_on(&self, now: Now, moment: Timestamp) -> Option<bool> {
        self.clocks.majority_on(now, self.sets, moment, self.network.limits.max_skew)
    }
}
