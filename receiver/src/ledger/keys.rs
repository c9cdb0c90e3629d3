//! The idempotency keys that are used up. They are looked up on disk, so they take no memory once
//! they are written.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{Name, Timestamp};

use super::{
    lanes::Archive,
    record::{KeyHash, Record, UsedKey},
};

/// The most keys on disk for one sender, at about 100 bytes each. Past it, that sender's rounds
/// wait with the relays until some keys expire.
const MAX_ON_DISK: u64 = 20_000_000;
/// The most keys for one sender of an inbox that has no disk, at about 150 bytes each. Past it,
/// the oldest is forgotten.
const MAX_IN_MEMORY: u64 = 100_000;
/// The most keys that are passed on to the next consumer, at about 60 bytes each.
const MAX_RECENT: usize = 16_384;
/// How long expired keys gather before they are deleted, so that they go by the page.
const SWEEP_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct UsedKeys {
    senders: BTreeMap<Name, SenderKeys>,
    archive: Option<Arc<dyn Archive>>,
    /// Every key, if there is no archive.
    in_memory: KeysInMemory,
    /// The latest to be used up or read from disk, oldest first.
    recent: VecDeque<UsedKey>,
    /// The rows for the next commit, in order.
    changes: Vec<(Vec<u8>, Option<Bytes>)>,
    /// What that commit, and the one under way, make of each key. `None` deletes it.
    dirty: BTreeMap<KeyHash, Option<Timestamp>>,
    writing: BTreeMap<KeyHash, Option<Timestamp>>,
}

#[derive(Debug)]
struct SenderKeys {
    count: u64,
    /// When the next of them expires, as far as is known.
    next_expiry: Timestamp,
}

#[derive(Debug, Default)]
struct KeysInMemory {
    expiries: BTreeMap<KeyHash, Timestamp>,
    in_order: BTreeSet<UsedKey>,
}

impl UsedKeys {
    pub(super) fn set_archive(&mut self, archive: Arc<dyn Archive>) {
        self.archive = Some(archive);
    }

    /// Takes note of a key that is on disk, or on its way there.
    pub(crate) fn restore(&mut self, key: UsedKey) {
        let first = SenderKeys { count: 0, next_expiry: key.expires_at };
        let own = self.senders.entry(key.sender.clone()).or_insert(first);
        own.count += 1;
        own.next_expiry = own.next_expiry.min(key.expires_at);
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(key.clone());
        if self.archive.is_none() {
            self.in_memory.expiries.insert(key.hash, key.expires_at);
            self.in_memory.in_order.insert(key);
        }
    }

    pub(crate) fn recent(&self) -> Vec<UsedKey> {
        self.recent.iter().cloned().collect()
    }

    /// Uses up the keys that another ledger has, unless this one keeps them for as long.
    pub(crate) fn inherit(&mut self, keys: Vec<UsedKey>) {
        for key in keys {
            match self.expiry(key.hash) {
                Some(expires_at) if key.expires_at <= expires_at => continue,
                Some(expires_at) => self.remove(&UsedKey { expires_at, ..key.clone() }),
                None => {}
            }
            self.insert(key);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.senders.is_empty()
    }

    pub(super) fn has_room(&self, sender: &Name) -> bool {
        self.count(sender) < MAX_ON_DISK
    }

    /// When a key expires, if it is used up. That time may have come already.
    pub(crate) fn expiry(&self, hash: KeyHash) -> Option<Timestamp> {
        match &self.archive {
            Some(archive) => self.unwritten(hash).unwrap_or_else(|| archive.key(hash)),
            None => self.in_memory.expiries.get(&hash).copied(),
        }
    }

    /// Uses up a key that has no [`expiry`](Self::expiry).
    pub(crate) fn insert(&mut self, key: UsedKey) {
        if self.archive.is_none() && self.count(&key.sender) >= MAX_IN_MEMORY {
            let oldest = self.in_memory.of(&key.sender).next().cloned();
            oldest.into_iter().for_each(|oldest| self.remove(&oldest));
        }
        self.changes.extend(rows(&key).map(|(key, value)| (key, Some(value))));
        self.dirty.insert(key.hash, Some(key.expires_at));
        self.restore(key);
    }

    /// Forgets a key that is used up.
    pub(crate) fn remove(&mut self, key: &UsedKey) {
        self.changes.extend(rows(key).map(|(key, _)| (key, None)));
        self.dirty.insert(key.hash, None);
        self.in_memory.expiries.remove(&key.hash);
        self.in_memory.in_order.remove(key);
        match self.senders.get_mut(&key.sender) {
            Some(own) if own.count > 1 => own.count -= 1,
            _ => drop(self.senders.remove(&key.sender)),
        }
    }

    /// Deletes a page of each sender's keys that have expired by a `confirmed` time.
    pub(crate) fn sweep(&mut self, confirmed: Timestamp) {
        let due = self.senders.iter().filter(|(_, own)| own.next_expiry + SWEEP_DELAY <= confirmed);
        for sender in due.map(|(sender, _)| sender.clone()).collect::<Vec<_>>() {
            for key in self.soonest(&sender) {
                if let Some(own) = self.senders.get_mut(&sender) {
                    own.next_expiry = key.expires_at;
                }
                if confirmed < key.expires_at || self.unwritten(key.hash).is_some() {
                    break;
                }
                self.remove(&key);
            }
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(super) fn start_writing(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)> {
        self.writing = mem::take(&mut self.dirty);
        mem::take(&mut self.changes)
    }

    pub(super) fn finish_writing(&mut self) {
        self.writing.clear();
    }

    fn count(&self, sender: &Name) -> u64 {
        self.senders.get(sender).map_or(0, |own| own.count)
    }

    fn unwritten(&self, hash: KeyHash) -> Option<Option<Timestamp>> {
        self.dirty.get(&hash).or_else(|| self.writing.get(&hash)).copied()
    }

    /// The first few of a sender's keys to expire.
    fn soonest(&self, sender: &Name) -> Vec<UsedKey> {
        match &self.archive {
            Some(archive) => archive.keys(sender),
            None => self.in_memory.of(sender).cloned().collect(),
        }
    }
}

impl KeysInMemory {
    fn of(&self, sender: &Name) -> impl Iterator<Item = &UsedKey> {
        let first = UsedKey { sender: sender.clone(), expires_at: Timestamp(0), hash: KeyHash(0) };
        self.in_order.range(first..).take_while(move |key| key.sender == *sender)
    }
}

/// A key has one row by which it is looked up, and one by which it is swept.
fn rows(key: &UsedKey) -> [(Vec<u8>, Bytes); 2] {
    [Record::Key(key.hash, key.expires_at).encode(), Record::KeyExpiry(key.clone()).encode()]
}

#[cfg(test)]
mod tests {
    use mirrornet_common::{LaneId, LaneKey};

    use super::*;
    use crate::ledger::Ledger;

    fn key(sender: &str, number: u64) -> UsedKey {
        let sender = sender.parse().unwrap();
        UsedKey { sender, expires_at: Timestamp(number), hash: KeyHash(number.into()) }
    }

    fn set_count(keys: &mut UsedKeys, count: u64) {
        keys.senders.values_mut().for_each(|own| own.count = count);
    }

    #[test]
    fn a_sender_with_too_many_keys_has_no_room_for_rounds_until_one_expires() {
        let first_of =
            |sender: &str| LaneKey { id: LaneId(1), sender: sender.parse().unwrap() }.message(0);
        let mut ledger = Ledger::default();
        ledger.keys.restore(key("alice", 1));
        set_count(&mut ledger.keys, MAX_ON_DISK);
        assert!(!ledger.make_room(&first_of("alice")));
        assert!(ledger.make_room(&first_of("carol")));
        ledger.keys.sweep(Timestamp(1) + SWEEP_DELAY);
        assert!(ledger.make_room(&first_of("alice")));
    }

    #[test]
    fn with_no_disk_a_sender_with_too_many_keys_loses_its_own_oldest() {
        let mut keys = UsedKeys::default();
        keys.insert(key("carol", 2));
        keys.insert(key("carol", 3));
        set_count(&mut keys, MAX_IN_MEMORY);
        keys.insert(key("alice", 1));
        keys.insert(key("carol", 4));
        keys.start_writing();
        keys.finish_writing();
        let kept = (1..=4).filter(|&number| keys.expiry(KeyHash(number)).is_some());
        assert_eq!(kept.collect::<Vec<_>>(), [1, 3, 4]);
    }
}
