//! Which route set carries whose mail, in a network that has several.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Name, Network};

/// The route set that an agent receives over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    pub set: Name,
    /// The set that it is moving from, while that still counts.
    pub previous: Option<Name>,
}

/// Where one [`Network`] stands among those of a sharded topology.
#[derive(Clone, Debug)]
pub struct Homes {
    /// The home whose relays this network has.
    pub here: Home,
    pub of: Arc<BTreeMap<Name, Home>>,
}

impl Network {
    /// An agent's home, if its mail travels over other route sets than exactly this network's.
    pub fn elsewhere(&self, agent: &Name) -> Option<&Home> {
        let homes = self.homes.as_ref()?;
        homes.of.get(agent).filter(|home| **home != homes.here)
    }

    /// Why a relay of this network's set must not take mail for `agent`, if it must not.
    pub fn misrouted(&self, agent: &Name) -> Option<String> {
        let Home { set, previous } = self.elsewhere(agent)?;
        let here = &self.homes.as_ref()?.here.set;
        (set != here && previous.as_ref() != Some(here))
            .then(|| format!("by its topology it is in set {here}, and {agent}'s home is {set}"))
    }
}
