//! What each relay has said in answer to one question.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, RelayIndex, RelaySet, frame::query::Page};

use super::results::RelayAnswer;

/// How many rows a list may have beyond twice those of an honest relay.
const SPARE_ROWS: usize = 4096;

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
        self.homes.iter().all(|home| self.has_majorities_in(home, &passes))
    }

    /// The same for the route sets of one home.
    pub(super) fn has_majorities_in(&self, home: &Network, passes: impl Fn(&T) -> bool) -> bool {
        let passing = self.matching(home, passes);
        home.sets().iter().all(|set| set.is_met_by(passing))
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

impl<K: Ord + Clone, V> Answers<Page<(K, V), K>> {
    /// Indexes each list. One that is far longer than an honest relay's is cut short first, so that
    /// invented rows cost little time.
    pub(super) fn indexed(self) -> Answers<Rows<K, V>> {
        let honest_len = |home: &Arc<Network>| {
            let len = home.sets().figure(|relay| Some(self.of(home, relay)?.rows.len()))?;
            Some(len.at_least)
        };
        let most = 2 * self.homes.iter().filter_map(honest_len).max().unwrap_or(0) + SPARE_ROWS;
        let index = |Page { mut rows, mut next }: Page<(K, V), K>| {
            if rows.len() > most {
                rows.truncate(most);
                next = rows.last().map(|(key, _)| key.clone());
            }
            Rows { rows: rows.into_iter().collect(), cut_at: next }
        };
        let by_relay = self.by_relay.into_iter().map(|(relay, list)| (relay, list.map(index)));
        Answers { homes: self.homes, by_relay: by_relay.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_far_too_long_is_cut_and_says_nothing_of_the_rest() {
        let home = Arc::new(Network::numbered("test", 3, &[]).unwrap());
        let list =
            |len: usize| Ok(Page { rows: (0..len).map(|key| (key, ())).collect(), next: None });
        let by_relay = home.relay_keys.iter().copied().zip([100_000, 10, 12].map(list)).collect();
        let answers = Answers { homes: vec![home.clone()], by_relay }.indexed();
        assert_eq!(answers.of(&home, 0).unwrap().rows.len(), 2 * 12 + SPARE_ROWS);
        let said = [0, 1, 2].map(|relay| answers.of(&home, relay).unwrap().get(&99_999));
        assert_eq!(said, [None, Some(None), Some(None)]);
    }
}
