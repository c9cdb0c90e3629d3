//! Translates relays' indices from one network to another, by their keys.
//!
//! A lane gets another network when its recipient's route set is rotated, and when its recipient
//! moves to another home. Either way, some relays stay, some leave and some join.

use mirrornet_common::{Network, RelayIndex, RelaySet};

#[derive(Debug)]
pub(crate) struct Renumbering {
    /// The old and the new index of each relay that stays.
    staying: Vec<(RelayIndex, RelayIndex)>,
    joined: RelaySet,
    replaces_current_set: bool,
}

impl Renumbering {
    pub(crate) fn new(from: &Network, to: &Network) -> Self {
        let staying: Vec<_> = from
            .sets()
            .members()
            .iter()
            .filter_map(|old| Some((old, to.index_of(from.relay_keys[old])?)))
            .collect();
        let is_current = |&&(old, new): &&(RelayIndex, RelayIndex)| {
            from.quorum.members().contains(old) && to.quorum.members().contains(new)
        };
        let still_current = staying.iter().filter(is_current).count();
        Self {
            joined: to.sets().members() - staying.iter().map(|&(_, new)| new).collect(),
            replaces_current_set: still_current < from.quorum.k().max(to.quorum.k()),
            staying,
        }
    }

    /// The old and the new index of each relay that stays.
    pub(crate) fn staying(&self) -> impl Iterator<Item = (RelayIndex, RelayIndex)> {
        self.staying.iter().copied()
    }

    /// Those of `relays` that stay, by their new indices.
    pub(crate) fn apply(&self, relays: RelaySet) -> RelaySet {
        self.staying().filter(|&(old, _)| relays.contains(old)).map(|(_, new)| new).collect()
    }

    /// The relays that have joined, by their new indices.
    pub(crate) fn joined(&self) -> RelaySet {
        self.joined
    }

    /// Whether the current route set has other members than before.
    pub(crate) fn replaces_current_set(&self) -> bool {
        self.replaces_current_set
    }
}
