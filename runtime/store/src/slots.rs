//! The file of random keys, and which of its slots may be used, overwritten or cut off.
//!
//! A slot goes from free to taken, stale, overwritten, and free again. Only a synced key is free,
//! so no row can outlast its key in a crash, and no key is ever handed out twice.

use std::fs::File;
use std::io;
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rangemap::RangeSet;
use zeroize::Zeroizing;

use crate::directory::open_private;
use crate::error::StoreFault;

pub(crate) const KEYS: &str = "store.keys";
/// It divides a sector, so that no key lies in two.
const KEY_BYTES: u64 = 32;
/// The file grows by this many slots, or 64 KiB, and keeps up to twice as many free at its end.
const STEP: u32 = 2048;

pub(crate) type Slot = u32;

#[derive(Debug)]
pub(crate) struct KeySlots {
    dir: PathBuf,
    /// `None` until a key is first needed.
    file: Option<File>,
    len: Slot,
    free: RangeSet<Slot>,
    stale: RangeSet<Slot>,
    overwritten: RangeSet<Slot>,
}

impl KeySlots {
    /// Opens the file in `dir`, if there is one, with every slot taken. Writes nothing.
    pub(crate) fn open(dir: &Path) -> io::Result<Self> {
        let file = match File::options().read(true).write(true).open(dir.join(KEYS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let bytes = file.as_ref().map(File::metadata).transpose()?.map_or(0, |it| it.len());
        Ok(Self {
            dir: dir.to_owned(),
            file,
            len: (bytes / KEY_BYTES).try_into().map_err(io::Error::other)?,
            free: RangeSet::new(),
            stale: RangeSet::new(),
            overwritten: RangeSet::new(),
        })
    }

    pub(crate) fn all(&self) -> Range<Slot> {
        0..self.len
    }

    pub(crate) fn key(&self, slot: Slot) -> Result<Zeroizing<[u8; 32]>, StoreFault> {
        let Some(file) = &self.file else {
            return Err(StoreFault::damaged(format!("{KEYS} is missing")));
        };
        if slot >= self.len {
            return Err(StoreFault::damaged(format!("{KEYS} is cut to {} keys", self.len)));
        }
        let mut key = Zeroizing::new([0; 32]);
        file.read_exact_at(&mut *key, offset(slot))?;
        Ok(key)
    }

    /// Takes the lowest free slot, so that the end of the file empties first. When there is none,
    /// one sync frees at least half a step, disk space permitting.
    pub(crate) fn take(&mut self) -> io::Result<Slot> {
        if self.free.is_empty() {
            let reusable: usize = self.overwritten.iter().map(ExactSizeIterator::len).sum();
            if reusable < STEP as usize / 2
                && let Err(error) = self.grow()
                && reusable == 0
            {
                return Err(error);
            }
            self.sync()?;
        }
        let slot = self.free.first().expect("the sync has freed a slot").start;
        self.free.remove(slot..slot + 1);
        Ok(slot)
    }

    /// Gives back taken slots that no row can need again, even after a crash.
    pub(crate) fn release(&mut self, slots: Range<Slot>) {
        self.stale.insert(slots);
    }

    /// Puts fresh keys in place of those that were released. It needs no disk space.
    pub(crate) fn overwrite(&mut self) -> io::Result<()> {
        while let (Some(file), Some(run)) = (&self.file, self.stale.first()) {
            let run = run.start..run.end.min(run.start.saturating_add(STEP));
            write_random(file, &run)?;
            self.stale.remove(run.clone());
            self.overwritten.insert(run);
        }
        Ok(())
    }

    /// Frees the overwritten slots, once their old keys are gone from the disk too.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| !self.overwritten.is_empty()) else {
            return Ok(());
        };
        let synced = file.sync_data();
        // After a failed sync the kernel may drop the writes, so they must be made again.
        let next = if synced.is_ok() { &mut self.free } else { &mut self.stale };
        next.extend(mem::take(&mut self.overwritten));
        synced
    }

    /// Cuts a long run of free slots off the end. The blocks that it gives up hold no used key.
    pub(crate) fn shrink(&mut self) -> io::Result<()> {
        let tail = self.free.last().filter(|run| run.end == self.len);
        let (Some(file), Some(tail)) = (&self.file, tail.cloned()) else { return Ok(()) };
        if tail.len() > 2 * STEP as usize {
            let len = tail.start + STEP;
            file.set_len(offset(len))?;
            self.free.remove(len..tail.end);
            self.len = len;
        }
        Ok(())
    }

    fn grow(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(open_private(&self.dir.join(KEYS))?),
        };
        if self.len == 0 {
            File::open(&self.dir)?.sync_all()?;
        }
        let run = self.len..self.len.checked_add(STEP).ok_or(io::ErrorKind::FileTooLarge)?;
        if let Err(error) = write_random(file, &run) {
            return file.set_len(offset(self.len)).and(Err(error));
        }
        self.len = run.end;
        self.overwritten.insert(run);
        Ok(())
    }
}

impl Drop for KeySlots {
    fn drop(&mut self) {
        self.sync().ok();
    }
}

fn offset(slot: Slot) -> u64 {
    u64::from(slot) * KEY_BYTES
}

fn write_random(file: &File, run: &Range<Slot>) -> io::Result<()> {
    let mut keys = Zeroizing::new(vec![0; run.len() * KEY_BYTES as usize]);
    aws_lc_rs::rand::fill(&mut keys)
        .map_err(|_| io::Error::other("no random bytes are to be had"))?;
    file.write_all_at(&keys, offset(run.start))
}
