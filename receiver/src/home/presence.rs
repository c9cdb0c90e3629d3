//! What the relays have said of an address's other consumers, and when each last answered.

use std::collections::BTreeMap;

use mirrornet_common::{Now, RelayIndex, RelaySet, RouteSets, Tick};

/// How one subscription stands at the relays. Any t of them may be lying.
#[derive(Clone, Debug)]
pub struct Presence {
    /// The route sets in force.
    pub sets: RouteSets,
    /// The relays that are connected.
    pub connected: RelaySet,
    /// Since when a majority has been.
    pub majority_since: Option<Tick>,
    /// The relays that say that the address has no other subscriber.
    pub alone: RelaySet,
    /// Since when each of them has said so without a break.
    pub alone_since: BTreeMap<RelayIndex, Tick>,
    /// The relays that say that it has.
    pub shared: RelaySet,
    /// The relays that say that they cannot tell.
    pub unknown: RelaySet,
    /// The relays that said that it had none when this one came.
    pub first: RelaySet,
    /// When the last question that each relay has answered was asked.
    pub answered: BTreeMap<RelayIndex, Now>,
}

impl Presence {
    /// The relays that have answered the subscription.
    pub fn subscribed(&self) -> RelaySet {
        self.alone | self.shared | self.unknown
    }

    /// The relays that have answered a question that was asked at `tick` or later.
    pub fn answered_since(&self, tick: Tick) -> RelaySet {
        self.answered.iter().filter(|(_, at)| tick <= at.tick).map(|(&relay, _)| relay).collect()
    }

    /// The relays that have seen no other subscriber from `tick` on.
    pub fn alone_from(&self, tick: Tick) -> RelaySet {
        self.alone_since.iter().filter(|(_, at)| **at <= tick).map(|(&relay, _)| relay).collect()
    }

    /// The latest moment since which a majority, all of it among `relays`, has answered.
    pub fn majority_answered(&self, relays: RelaySet) -> Option<Now> {
        let is_met = |at: &&Now| self.sets.is_met_by(self.answered_since(at.tick) & relays);
        self.answered.values().filter(is_met).max_by_key(|at| at.tick).copied()
    }
}
