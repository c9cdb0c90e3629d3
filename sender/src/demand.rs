//! The other homes that the sender wants links to: each from its first mail until it falls idle.

use std::{collections::BTreeMap, mem};

use mirrornet_common::Home;

#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// For each home, whether it has had mail since the last sweep.
    homes: BTreeMap<Home, bool>,
    has_grown: bool,
}

impl Demand {
    pub(crate) fn note_mail(&mut self, home: &Home) {
        if let Some(had_mail) = self.homes.get_mut(home) {
            *had_mail = true;
            return;
        }
        self.homes.insert(home.clone(), true);
        self.has_grown = true;
    }

    /// Drops the homes that have had no mail since the last sweep.
    pub(crate) fn sweep(&mut self) {
        self.homes.retain(|_, had_mail| mem::take(had_mail));
    }

    pub(crate) fn contains(&self, home: &Home) -> bool {
        self.homes.contains_key(home)
    }

    /// Whether a home has been added since this was last asked.
    pub(crate) fn take_growth(&mut self) -> bool {
        mem::take(&mut self.has_grown)
    }
}
