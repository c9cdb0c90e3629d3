//! A map that forgets its oldest keys.

use std::collections::{BTreeMap, VecDeque};

/// How many keys are remembered. With a round's header for a value, they come to about 25 MB.
const KEYS: usize = 32_768;

#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    values: BTreeMap<K, V>,
    oldest_first: VecDeque<K>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), oldest_first: VecDeque::new() }
    }
}

impl<K: Ord + Clone, V: Default> Recent<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    /// The value for `key`, which starts as the default.
    pub(crate) fn entry(&mut self, key: &K) -> &mut V {
        if !self.values.contains_key(key) {
            if self.oldest_first.len() == KEYS {
                self.oldest_first.pop_front().map(|oldest| self.values.remove(&oldest));
            }
            self.oldest_first.push_back(key.clone());
        }
        self.values.entry(key.clone()).or_default()
    }
}
