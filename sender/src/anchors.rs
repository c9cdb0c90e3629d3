//! A sender's only state: for each address, the last message reported as sent to it, which the
//! next lane names as its predecessor.
//!
//! Each address has a small file that is replaced whole, so concurrent senders need no lock. No
//! promise but order across lanes rests on these files: losing or restoring one repeats no id.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use antidote::Mutex;
use bytes::BufMut;
use mirrornet_common::{
    Address, AddressExt, LaneId, Malformed, Predecessor, Timestamp, wire::Reader,
};

const VERSION: u8 = 1;
const RECORD_LEN: usize = 37;

#[derive(Debug)]
pub(crate) struct Anchors {
    dir: PathBuf,
    unsaved: Mutex<HashMap<Address, Option<Predecessor>>>,
    /// Held while saving, so that an older value never lands on a newer one.
    saving: Mutex<()>,
}

impl Anchors {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir, unsaved: Mutex::default(), saving: Mutex::default() }
    }

    pub(crate) fn get(&self, to: &Address) -> Option<Predecessor> {
        if let Some(anchor) = self.unsaved(to) {
            return anchor;
        }
        let path = self.dir.join(to.file_name());
        let read = || -> io::Result<Predecessor> {
            let mut record = Vec::new();
            fs::File::open(&path)?.take(2 * RECORD_LEN as u64).read_to_end(&mut record)?;
            decode(&record).map_err(io::Error::other)
        };
        let anchor = read().inspect_err(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("cannot read {path:?} ({error}), so earlier sends may come later");
            }
        });
        anchor.ok()
    }

    /// The anchor that was last set, if its file does not have it yet.
    pub(crate) fn unsaved(&self, to: &Address) -> Option<Option<Predecessor>> {
        self.unsaved.lock().get(to).copied()
    }

    /// Notes a new anchor, and says whether it is the first that waits to be saved.
    pub(crate) fn set(&self, to: &Address, anchor: Option<Predecessor>) -> bool {
        let mut unsaved = self.unsaved.lock();
        let first = unsaved.is_empty();
        unsaved.insert(to.clone(), anchor);
        first
    }

    pub(crate) fn unsaved_count(&self) -> usize {
        self.unsaved.lock().len()
    }

    /// Writes out what is new, and says whether more came meanwhile. It blocks.
    pub(crate) fn save(&self) -> bool {
        let _saving = self.saving.lock();
        let unsaved = self.unsaved.lock().clone();
        for (to, anchor) in &unsaved {
            if let Err(error) = self.write(to, *anchor) {
                let dir = &self.dir;
                tracing::warn!("cannot write in {dir:?} ({error}), so later sends may come first");
            }
        }
        let mut rest = self.unsaved.lock();
        rest.retain(|to, anchor| unsaved.get(to) != Some(anchor));
        !rest.is_empty()
    }

    fn write(&self, to: &Address, anchor: Option<Predecessor>) -> io::Result<()> {
        let path = self.dir.join(to.file_name());
        let Some(anchor) = anchor else {
            return match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            };
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(&encode(anchor))?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}

/// An anchor's file: a version, the lane, the number, the expiry and a CRC-32 of those.
pub fn encode(anchor: Predecessor) -> Vec<u8> {
    let mut out = vec![VERSION];
    out.put_u128(anchor.lane.0);
    out.put_u64(anchor.number);
    out.put_u64(anchor.expires_at.0);
    out.put_u32(crc32fast::hash(&out));
    out
}

/// Reads what [`encode`] wrote.
pub fn decode(record: &[u8]) -> Result<Predecessor, Malformed> {
    let mut r = Reader(record);
    if r.u8()? != VERSION {
        return Err(Malformed("its version is unknown to this release"));
    }
    let lane = LaneId(r.u128()?);
    let number = r.u64()?;
    let expires_at = Timestamp(r.u64()?);
    if r.u32()? != crc32fast::hash(&record[..RECORD_LEN - 4]) || number >= 1 << 63 {
        return Err(Malformed("it is damaged"));
    }
    r.finish()?;
    Ok(Predecessor { lane, number, expires_at })
}
