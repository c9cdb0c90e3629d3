//! Which route set carries whose mail, in a network that has several.

use std::{collections::BTreeMap, sync::Arc};

use crate::name::Name;

/// The route set that an agent receives over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    /// The name of its `[[set]]`.
    pub set: Name,
    /// The set that it is moving from, while that still counts.
    pub previous: Option<Name>,
}

/// Where one network stands among those of a topology with several route sets.
#[derive(Clone, Debug)]
pub struct Homes {
    /// The home whose relays this network has.
    pub here: Home,
    /// The home of each agent.
    pub of: Arc<BTreeMap<Name, Home>>,
}
