//! Finds out when the relays have the receipts for members' outcomes, so that those can be forgotten.
//!
//! The outcomes so far are committed, which sends their receipts. A question then follows those to
//! each relay. Once a majority has answered they are durable, and the rest have one more unit of time.

use std::collections::VecDeque;

use mirrornet_common::{Now, Tick};
use mirrornet_receiver::Receiver;

use super::{signal::ConsumerId, timing::Timing};

/// How many outcomes of a member's session a confirmation covers.
pub(super) type Counts = Vec<(ConsumerId, u64, u64)>;

#[derive(Debug, Default)]
pub(super) struct Confirmations {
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
    pub(super) fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub(super) fn begin(&mut self, counts: Counts, receiver: &Receiver) {
        let stage = Stage::Committing { epoch: receiver.epoch() };
        self.under_way = (!counts.is_empty()).then_some((stage, counts));
    }

    /// The outcomes that have just become durable.
    pub(super) fn poll_durable(
        &mut self,
        now: Now,
        timing: Timing,
        receiver: &mut Receiver,
    ) -> Option<Counts> {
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
                let (_, counts) = self.under_way.take_if(|_| is_answered)?;
                self.durable.push_back((now.tick + timing.unit, counts.clone()));
                Some(counts)
            }
        }
    }

    /// The next outcomes that can be forgotten.
    pub(super) fn poll_forgettable(&mut self, now: Tick) -> Option<Counts> {
        self.durable.front().filter(|(at, _)| *at <= now)?;
        self.durable.pop_front().map(|(_, counts)| counts)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.under_way.is_none() && self.durable.is_empty()
    }
}
