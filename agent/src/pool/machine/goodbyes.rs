//! The leaders that have left lately, and whom each named to follow it.
//!
//! Signals from two consumers have no order. So a member may be sent to a leader whose goodbye it
//! has already read. It would wait there while the next leader gave its tasks to others.

use std::collections::VecDeque;

use crate::pool::signal::{ConsumerId, Identity};

/// The most goodbyes that are remembered, at 32 bytes for each consumer that one names.
const MAX_GOODBYES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Goodbyes(VecDeque<(ConsumerId, Vec<Identity>)>);

impl Goodbyes {
    pub(super) fn add(&mut self, from: ConsumerId, successors: Vec<Identity>) {
        self.0.push_front((from, successors));
        self.0.truncate(MAX_GOODBYES);
    }

    pub(super) fn has_left(&self, id: ConsumerId) -> bool {
        self.named_by(id).is_some()
    }

    /// Who is to follow a leader that has left. If the first has left too, its own word counts.
    pub(super) fn successors(&self, leader: ConsumerId) -> Vec<Identity> {
        let named = |names: &&[Identity]| self.named_by(names.first()?.id);
        let last = std::iter::successors(self.named_by(leader), named).take(MAX_GOODBYES).last();
        last.into_iter().flatten().filter(|it| !self.has_left(it.id)).copied().collect()
    }

    fn named_by(&self, id: ConsumerId) -> Option<&[Identity]> {
        self.0.iter().find(|(from, _)| *from == id).map(|(_, successors)| &successors[..])
    }
}
