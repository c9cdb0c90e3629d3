//! The rounds that a compromised relay keeps in order to vote for them again once they are settled.

use std::{collections::VecDeque, mem};

use mirrornet_common::{Address, Frame, Receipt, Tick, Vote};

use crate::{lie::Lie, outbox::Outbox, outgoing::DELAY};

/// The most rounds that are kept. Each is under 1 MB.
const MAX_ROUNDS: usize = 64;

/// The newest rounds, each with whether it is settled.
#[derive(Debug, Default)]
pub(crate) struct Replays(VecDeque<(Vote, bool)>);

impl Replays {
    pub(crate) fn keep(&mut self, vote: Vote) {
        if self.0.len() == MAX_ROUNDS {
            self.0.pop_front();
        }
        self.0.push_back((vote, false));
    }

    /// Sends again the rounds that a receipt settles: at once, and after a while.
    pub(crate) fn handle_receipt(&mut self, now: Tick, receipt: &Receipt, outbox: &mut Outbox) {
        for (vote, is_settled) in &mut self.0 {
            let last = vote.header.numbers().end - 1;
            let is_covered = vote.header.lane == receipt.lane && receipt.numbers.contains(&last);
            // Only the first receipt counts, since each replay earns another.
            if is_covered && !mem::replace(is_settled, true) {
                let frame = Frame::Vote(vote.clone()).encode();
                outbox.push(now, frame.clone(), Some(Lie::Replay));
                outbox.push(now + DELAY, frame, Some(Lie::Replay));
            }
        }
    }

    /// Sends a new subscriber the settled rounds that were for its address.
    pub(crate) fn handle_subscribe(&self, now: Tick, to: &Address, outbox: &mut Outbox) {
        for (vote, _) in self.0.iter().filter(|(vote, settled)| *settled && vote.header.to == *to) {
            outbox.push(now, Frame::Vote(vote.clone()).encode(), Some(Lie::Replay));
        }
    }
}
