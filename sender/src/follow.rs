//! Keeps a new lane behind the messages that an earlier lane to its address still has under way.
//!
//! A message can be named as a predecessor only once it has been cut into rounds, which gives it
//! its expiry. So the new lane cuts nothing until then. It waits for no relay's answer.

use mirrornet_common::{LaneId, Tick};

use crate::Sender;

impl Sender {
    /// Makes a lane that has no messages yet follow all that `earlier` has been given so far.
    pub fn follow(&mut self, now: Tick, id: LaneId, earlier: LaneId) {
        let Some(mark) = self.lanes.get(&earlier).map(|lane| lane.next_number) else { return };
        // A strict lane answers for its own messages only.
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.options.strict) else {
            return;
        };
        lane.behind = Some((earlier, mark));
        self.lanes.entry(earlier).and_modify(|lane| _ = lane.followers.insert((mark, id)));
        self.release_followers(now, earlier);
    }

    /// Lines up each lane that no longer has to wait for this one, and those that waited for it.
    pub(crate) fn release_followers(&mut self, now: Tick, id: LaneId) {
        let mut next = Some(id);
        let mut released = Vec::new();
        while let Some(id) = next {
            while let Some(lane) = self.lanes.get_mut(&id)
                && let Some(follower) = lane.pop_follower()
            {
                let tail = lane.tail;
                let Some(lane) = self.lanes.get_mut(&follower) else { continue };
                lane.behind = None;
                lane.tail = tail;
                lane.progress_at = lane.progress_at.max(self.progress_at);
                lane.queued = lane.has_uncut();
                if lane.queued {
                    self.line_up(now, follower);
                }
                released.push(follower);
            }
            self.forget_if_done(id);
            next = released.pop();
        }
    }

    /// Forgets a closed lane that has no messages left, and that no other waits for.
    pub(crate) fn forget_if_done(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.get(&id).filter(|lane| lane.is_done()) else { return };
        if let Some((earlier, mark)) = lane.behind {
            self.lanes.entry(earlier).and_modify(|lane| _ = lane.followers.remove(&(mark, id)));
        }
        self.lanes.remove(&id);
    }
}
