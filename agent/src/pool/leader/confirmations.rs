//! Finds out when the relays have the receipts for members' outcomes, so that those can be forgotten.
//!
//! The outcomes so far are committed, which sends their receipts. A question then follows those to
//! each relay. Once a majority has answered they are durable, and the rest have one more unit of time.

use std::{collections::VecDeque, mem};

use mirrornet_common::{Now, Tick};
use mirrornet_receiver::Receiver;

use super::seats::{Counts, Seats};
use crate::pool::timing::Timing;

#[derive(Debug, Default)]
pub(super) struct Confirmations {
    is_wanted: bool,
    under_way: Option<(Stage, Counts)>,
    /// Those that are durable, each with the time from which it can be forgotten.
    durable: VecDeque<(Tick, Counts)>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Committing { epoch: u64 },
    Asked(Tick),
}

impl Confirmations {
    /// Has one begin for the outcomes so far, as soon as none is under way.
    pub(super) fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Takes each as far as it can go, and tells the members.
    pub(super) fn advance(
        &mut self,
        now: Now,
        timing: Timing,
        seats: &mut Seats,
        receiver: &mut Receiver,
    ) {
        if let Some(counts) = self.poll_durable(now, receiver) {
            seats.confirm(&counts, false);
            self.durable.push_back((now.tick + timing.unit, counts));
        }
        if self.durable.front().is_some_and(|(at, _)| *at <= now.tick)
            && let Some((_, counts)) = self.durable.pop_front()
        {
            seats.confirm(&counts, true);
        }
        if !self.is_under_way() && mem::take(&mut self.is_wanted) {
            let counts = seats.unconfirmed();
            let stage = Stage::Committing { epoch: receiver.epoch() };
            self.under_way = (!counts.is_empty()).then_some((stage, counts));
            self.poll_durable(now, receiver);
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.under_way.is_none() && self.durable.is_empty()
    }

    /// The outcomes that have just become durable.
    fn poll_durable(&mut self, now: Now, receiver: &mut Receiver) -> Option<Counts> {
        let (stage, _) = self.under_way.as_mut()?;
        match *stage {
            Stage::Committing { epoch } if epoch <= receiver.durable_epoch() => {
                receiver.ask_relays(now);
                *stage = Stage::Asked(now.tick);
                None
            }
            Stage::Committing { .. } => None,
            Stage::Asked(at) => {
                let presence = receiver.presence();
                let is_answered = presence.sets.is_met_by(presence.answered_since(at));
                self.under_way.take_if(|_| is_answered).map(|(_, counts)| counts)
            }
        }
    }
}
