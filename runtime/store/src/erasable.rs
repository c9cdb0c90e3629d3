//! Values that can be erased. SQLite leaves copies of a deleted row in its pages and its log, so
//! each such value is encrypted under a key of its own, and it is the key that is overwritten.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::mem;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rangemap::RangeSet;
use rusqlite::Connection;
use zeroize::Zeroizing;

use crate::directory::sync_log;
use crate::error::StoreFault;
use crate::layout::{Batch, Table, Version};
use crate::row;
use crate::slots::{KEYS, KeySlots, Slot};

/// The keys of the erasable records in one store of mailboxes.
#[derive(Debug)]
pub(crate) struct RecordKeys {
    slots: KeySlots,
    /// Each erasable record's slot, at about 25 bytes.
    by_record: BTreeMap<[u8; 8], Slot>,
    /// Slots taken since the last commit that succeeded. A crash can bring a failed commit back
    /// until a later one has replaced it in the log, so its keys must last that long.
    uncommitted: RangeSet<Slot>,
}

impl RecordKeys {
    /// Checks that every erasable record opens, and only then erases all other keys. That
    /// finishes whatever a crash has interrupted.
    pub(crate) fn open(dir: &Path, db: &Connection) -> Result<Self, StoreFault> {
        let slots = KeySlots::open(dir)?;
        let mut keys = Self { slots, by_record: BTreeMap::new(), uncommitted: RangeSet::new() };
        let mut used = RangeSet::new();
        row::scan(db, Table::Records, |key, version, value| {
            if version == Version::Erasable {
                keys.decrypt(key, value)?;
                let (slot, _) = split(value)?;
                let key = key.try_into().map_err(|_| StoreFault::damaged("a key is not valid"))?;
                keys.by_record.insert(key, slot);
                used.insert(slot..slot + 1);
            }
            Ok(())
        })?;
        let all = keys.slots.all();
        if !all.is_empty() {
            // A killed process may have logged a delete that a power cut could still undo.
            sync_log(dir)?;
            used.gaps(&all).for_each(|unused| keys.slots.release(unused));
            // A disk that takes no writes must still give up its mail. Later calls try again.
            keys.sync().ok();
        }
        Ok(keys)
    }

    /// The batch as it is to be stored. Each erasable value becomes a slot and a ciphertext.
    pub(crate) fn encrypt<'a>(&mut self, batch: &'a Batch) -> Result<Cow<'a, Batch>, StoreFault> {
        if !batch.has_erasable() {
            return Ok(Cow::Borrowed(batch));
        }
        let mut batch = batch.clone();
        for change in batch.changes.iter_mut().filter(|it| it.version == Version::Erasable) {
            let Some(value) = &mut change.value else { continue };
            let slot = self.slots.take()?;
            self.uncommitted.insert(slot..slot + 1);
            let mut stored = Vec::with_capacity(size_of::<Slot>() + value.len() + 16);
            stored.extend(slot.to_be_bytes());
            stored.extend_from_slice(value);
            let text = &mut stored[size_of::<Slot>()..];
            let tag = self
                .cipher(slot)?
                .seal_in_place_separate_tag(nonce(), Aad::from(&change.key), text)
                .map_err(|_| StoreFault::Io("a record could not be encrypted".into()))?;
            stored.extend_from_slice(tag.as_ref());
            *value = stored.into();
        }
        Ok(Cow::Owned(batch))
    }

    /// What [`encrypt`](Self::encrypt) returned is synced, so the keys that it has made needless
    /// are overwritten.
    pub(crate) fn note_commit(&mut self, batch: &Batch) {
        for change in batch.changes.iter().filter(|change| change.table == Table::Records) {
            let Ok(key) = <[u8; 8]>::try_from(&change.key[..]) else { continue };
            if let Some(slot) = self.by_record.remove(&key) {
                self.slots.release(slot..slot + 1);
            }
            let erasable = change.value.as_ref().filter(|_| change.version == Version::Erasable);
            if let Some(Ok((slot, _))) = erasable.map(|value| split(value)) {
                self.uncommitted.remove(slot..slot + 1);
                self.by_record.insert(key, slot);
            }
        }
        mem::take(&mut self.uncommitted).into_iter().for_each(|run| self.slots.release(run));
        // The commit stands whatever happens here. `sync` tries again, and reports a failure.
        self.slots.overwrite().ok();
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.slots.overwrite()?;
        self.slots.sync()?;
        self.slots.shrink()
    }

    pub(crate) fn decrypt(
        &self,
        key: &[u8],
        stored: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, StoreFault> {
        let (slot, ciphertext) = split(stored)?;
        let mut value = Zeroizing::new(ciphertext.to_vec());
        let Ok(text) = self.cipher(slot)?.open_in_place(nonce(), Aad::from(key), &mut value) else {
            let detail = format!("{KEYS} was altered, or is not of the same moment as the rest");
            return Err(StoreFault::Damaged(detail));
        };
        let len = text.len();
        value.truncate(len);
        Ok(value)
    }

    fn cipher(&self, slot: Slot) -> Result<LessSafeKey, StoreFault> {
        let key = UnboundKey::new(&AES_256_GCM, &*self.slots.key(slot)?);
        Ok(LessSafeKey::new(key.expect("a slot is as long as a key")))
    }
}

/// A key encrypts one value in its life, so all can have the same nonce.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

/// A stored value's slot and ciphertext.
fn split(stored: &[u8]) -> Result<(Slot, &[u8]), StoreFault> {
    let (slot, ciphertext) =
        stored.split_first_chunk().ok_or_else(|| StoreFault::damaged("a record is cut short"))?;
    Ok((Slot::from_be_bytes(*slot), ciphertext))
}
