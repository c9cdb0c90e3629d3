//! What each relay has said in answer to one question.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, RelayIndex, RelaySet, frame::query::Page};

use super::results::RelayAnswer;

pub(super) struct Answers<T> {
    /// The homes that were asked. Each speaks only of the mail for its own agents.
    pub homes: Vec<Arc<Network>>,
    /// Each relay's answer, or why there is none in words that follow its name.
    pub by_relay: BTreeMap<PublicKey, Result<T, String>>,
}

/// One relay's list, which may have been cut short.
pub(super) struct Rows<K, V> {
    pub rows: BTreeMap<K, V>,
    /// The key after which it says nothing.
    pub cut_at: Option<K>,
}

impl<T> Answers<T> {
    pub(super) fn of(&self, home: &Network, relay: RelayIndex) -> Option<&T> {
        self.by_relay.get(&home.relay_keys[relay])?.as_ref().ok()
    }

    pub(super) fn home_of(&self, agent: &Name) -> Option<&Network> {
        self.homes.iter().map(|home| &**home).find(|home| home.elsewhere(agent).is_none())
    }

    /// The relays of a home whose answers pass a test.
    pub(super) fn matching(&self, home: &Network, passes: impl Fn(&T) -> bool) -> RelaySet {
        let members = home.sets().members().iter();
        members.filter(|&relay| self.of(home, relay).is_some_and(&passes)).collect()
    }

    /// Whether the answers of a majority of every route set pass a test.
    pub(super) fn has_majorities(&self, passes: impl Fn(&T) -> bool) -> bool {
        self.homes.iter().all(|home| {
            let passing = self.matching(home, &passes);
            home.sets().iter().all(|set| set.is_met_by(passing))
        })
    }

    /// Every relay that was asked, by name.
    pub(super) fn relays(&self) -> Vec<RelayAnswer> {
        let mut problems = BTreeMap::new();
        for home in &self.homes {
            for (name, key) in home.sets().members().iter().map(|relay| home.relay(relay)) {
                let problem = self.by_relay.get(&key).and_then(|it| it.as_ref().err());
                problems.insert(name.clone(), problem.cloned());
            }
        }
        problems
            .into_iter()
            .map(|(relay, problem)| RelayAnswer { relay, problem, differs: None })
            .collect()
    }
}

impl<K: Ord, V: Copy> Rows<K, V> {
    /// `None` if the list does not reach that far, and `Some(None)` if it has no such row.
    pub(super) fn get(&self, key: &K) -> Option<Option<V>> {
        self.cut_at.as_ref().is_none_or(|last| key <= last).then(|| self.rows.get(key).copied())
    }
}

impl<K: Ord, V> From<Page<(K, V), K>> for Rows<K, V> {
    fn from(list: Page<(K, V), K>) -> Self {
        Self { rows: list.rows.into_iter().collect(), cut_at: list.next }
    }
}
