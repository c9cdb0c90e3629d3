//! When a lane's next round may be cut: at once, after a random wait, or in its next slot.
//!
//! With cover traffic every round of a lane holds one message and leaves in a slot. A slot with no
//! message gets an empty one, which from here on is treated exactly as a real one is.

use std::time::Duration;

use mirrornet_common::{Content, LaneId, Now, Tick, body};
use rand::RngExt;

use crate::{SendError, Sender, batch::Batch, lane::Lane};

impl Sender {
    /// Lines up a lane that was idle and has been given a message.
    pub(crate) fn line_up(&mut self, now: Tick, id: LaneId) {
        let wait = self.jitter();
        self.lanes.entry(id).and_modify(|lane| lane.slot = now);
        self.rest_until(now, now + wait, id);
    }

    /// Lines up a lane that has just had its turn, if it will want another.
    pub(crate) fn line_up_again(&mut self, now: Tick, id: LaneId) {
        let cover = self.network.cloak.cover;
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.queued = lane.has_uncut() || cover.is_some() && takes_cover(lane);
        match cover {
            _ if !lane.queued => {}
            // A backlog has had its jitter.
            None => self.uncut.push_back(id),
            Some(interval) => {
                // Slots that the links made it miss are not made up for.
                let missed = lane.slot + interval + self.network.cloak.jitter < now;
                lane.slot = if missed { now } else { lane.slot } + interval;
                let at = lane.slot + self.jitter();
                self.rest_until(now, at, id);
            }
        }
    }

    /// Lets the lanes whose wait is over take their turns.
    pub(crate) fn end_rests(&mut self, now: Tick) {
        while let Some(&(at, id)) = self.resting.first().filter(|(at, _)| *at <= now) {
            self.resting.pop_first();
            self.rest_until(now, at, id);
        }
    }

    /// Gives a lane whose slot has come something to send, if it has nothing.
    pub(crate) fn fill_slot(&mut self, now: Now, id: LaneId) {
        let cloak = self.network.cloak;
        let room = self.has_room(id);
        let Some(lane) = self.lanes.get_mut(&id).filter(|_| cloak.cover.is_some()) else { return };
        if room && takes_cover(lane) && !lane.has_uncut() {
            let batch = Batch::cover(now.tick).padded(cloak);
            lane.pinned += batch.cost;
            self.pinned += batch.cost;
            lane.batches.insert(lane.next_number, batch);
            lane.next_number += 1;
        }
    }

    /// Refuses a message that would stand out from cover traffic by its size.
    pub(crate) fn check_fits_slot(&self, content: &Content) -> Result<(), SendError> {
        if self.network.cloak.cover.is_none() {
            return Ok(());
        }
        let mut head = Vec::new();
        body::put_record_head(&mut head, content);
        let limit = u64::from(self.network.cloak.padding)
            .saturating_sub((body::PREFIX_LEN + head.len()) as u64);
        match content.payload.bytes().len() as u64 {
            size if size > limit => Err(SendError::TooLargeForCover { size, limit }),
            _ => Ok(()),
        }
    }

    pub(crate) fn rest_until(&mut self, now: Tick, at: Tick, id: LaneId) {
        if now < at {
            self.resting.insert((at, id));
        } else {
            self.uncut.push_back(id);
            self.woken = self.sets.members();
        }
    }

    fn jitter(&mut self) -> Duration {
        let most = self.network.cloak.jitter;
        let identity = self.identity.as_mut().filter(|_| !most.is_zero());
        identity.map_or(Duration::ZERO, |own| own.rng().random_range(Duration::ZERO..=most))
    }
}

fn takes_cover(lane: &Lane) -> bool {
    !lane.closed && !lane.failed
}
