//! The lasting record of which relays have dissented, and on whose traffic.
//!
//! It is filed by relay key, so a relay with a new key starts clean. Each key has its own room, in
//! which each sender takes one place however often it is seen, and no place is given up while its
//! relay and its sender are in the network. So no amount of dissent displaces any other.
//!
//! The file is replaced whole, so it can be read without the inbox's lock.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::BufMut;
use mirrornet_common::{
    Malformed, Name, Network, NetworkId, PublicKey, RelayIndex, Tick, Timestamp,
    wire::{Reader, put_text},
};

/// The file's name in an inbox's directory.
pub const FILE: &str = "dissent";

const VERSION: u8 = 1;
/// The most relay keys, which is twice what two route sets hold.
const MAX_RELAYS: usize = 128;
/// The most senders for one relay key.
pub const MAX_SENDERS: usize = 16;
/// More than the largest file.
const MAX_FILE: u64 = 256 << 10;
/// The least time between writes that only raise counts, so that a liar cannot wear the disk.
const COUNTS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dossier {
    network: NetworkId,
    relays: BTreeMap<PublicKey, BTreeMap<Name, Entry>>,
}

/// One relay's dissent on one sender's rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub rounds: u64,
    /// When it was last seen, by the receiver's clock.
    pub last: Timestamp,
}

/// What a dossier has gained since it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum News {
    #[default]
    None,
    /// Higher counts, which a liar can bring about at will.
    Counts,
    /// A relay and a sender that had not been seen together.
    Entries,
}

impl Dossier {
    pub fn new(network: NetworkId) -> Self {
        Self { network, relays: BTreeMap::new() }
    }

    pub fn network(&self) -> NetworkId {
        self.network
    }

    /// The senders on whose rounds the relay with this key has dissented.
    pub fn against(&self, relay: &PublicKey) -> impl Iterator<Item = (&Name, Entry)> {
        self.relays.get(relay).into_iter().flatten().map(|(sender, &entry)| (sender, entry))
    }

    fn note(
        &mut self,
        network: &Network,
        now: Timestamp,
        relay: RelayIndex,
        sender: &Name,
    ) -> News {
        let key = network.relay_keys[relay];
        if self.relays.len() >= MAX_RELAYS && !self.relays.contains_key(&key) {
            self.drop_a_former_relay(network);
        }
        let senders = self.relays.entry(key).or_default();
        let known = senders.contains_key(sender);
        if !known && senders.len() >= MAX_SENDERS {
            senders.retain(|sender, _| network.agents.contains(sender));
            if senders.len() >= MAX_SENDERS {
                return News::None;
            }
        }
        let entry = senders.entry(sender.clone()).or_default();
        *entry = Entry { rounds: entry.rounds.saturating_add(1), last: now };
        if known { News::Counts } else { News::Entries }
    }

    /// Forgets the key that was seen longest ago, of those that are in neither route set.
    fn drop_a_former_relay(&mut self, network: &Network) {
        let members = network.sets().members();
        let votes = |key: &PublicKey| members.iter().any(|relay| network.relay_keys[relay] == *key);
        let former = self.relays.iter().filter(|(key, _)| !votes(key));
        let oldest = former.min_by_key(|(_, senders)| senders.values().map(|e| e.last).max());
        if let Some((&key, _)) = oldest {
            self.relays.remove(&key);
        }
    }

    /// Reads the dossier in an inbox's directory, if it has one.
    pub fn read(dir: &Path) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        match File::open(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?.take(MAX_FILE).read_to_end(&mut bytes)?,
        };
        Self::decode(&bytes).map(Some).map_err(|malformed| io::Error::other(malformed.0))
    }

    /// Reads an inbox's dossier for its consumer. One that cannot be used is set aside, since mail
    /// does not depend on it.
    pub(crate) fn open(dir: &Path, network: NetworkId) -> Self {
        let problem = match Self::read(dir) {
            Ok(None) => return Self::new(network),
            Ok(Some(dossier)) if dossier.network == network => return dossier,
            Ok(Some(_)) => "it is another network's".to_owned(),
            Err(error) => error.to_string(),
        };
        let path = dir.join(FILE);
        let aside = beside(dir, "unreadable");
        tracing::warn!("cannot use {path:?} ({problem}); moving it to {aside:?} and starting anew");
        fs::rename(path, aside).ok();
        Self::new(network)
    }

    /// Replaces the file. The caller holds the inbox's lock.
    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        let unfinished = beside(dir, "new");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&unfinished)?;
        file.write_all(&self.encode())?;
        file.sync_data()?;
        fs::rename(unfinished, dir.join(FILE))?;
        File::open(dir)?.sync_all()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.put_slice(&self.network.0);
        for (key, senders) in &self.relays {
            out.put_slice(&key.0);
            out.put_u8(senders.len() as u8);
            for (sender, entry) in senders {
                put_text(&mut out, sender.as_str());
                out.put_u64(entry.rounds);
                out.put_u64(entry.last.0);
            }
        }
        out.put_u32(crc32fast::hash(&out));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const DAMAGED: Malformed = Malformed("it is damaged");
        let (content, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
        let mut r = Reader(content);
        if r.u8()? != VERSION {
            return Err(Malformed("its version is unknown to this release"));
        }
        if u32::from_be_bytes(*checksum) != crc32fast::hash(content) {
            return Err(DAMAGED);
        }
        let mut dossier = Self::new(NetworkId(r.array()?));
        while !r.0.is_empty() {
            let senders = dossier.relays.entry(PublicKey(r.array()?)).or_default();
            for _ in 0..r.u8()? {
                senders.insert(r.name()?, Entry { rounds: r.u64()?, last: Timestamp(r.u64()?) });
            }
            if senders.len() > MAX_SENDERS || dossier.relays.len() > MAX_RELAYS {
                return Err(DAMAGED);
            }
        }
        Ok(dossier)
    }
}

/// A receiver's dossier, and when it is due to be written.
#[derive(Debug)]
pub(crate) struct Keeper {
    pub dossier: Dossier,
    news: News,
    written_at: Tick,
}

impl Keeper {
    pub fn new(network: NetworkId) -> Self {
        Self { dossier: Dossier::new(network), news: News::None, written_at: Tick::ZERO }
    }

    pub fn note(&mut self, network: &Network, now: Timestamp, relay: RelayIndex, sender: &Name) {
        self.news = self.news.max(self.dossier.note(network, now, relay, sender));
    }

    pub fn is_urgent(&self) -> bool {
        self.news == News::Entries
    }

    /// What to write, if anything is due or this is the `last` chance.
    pub fn poll_write(&mut self, now: Tick, last: bool) -> Option<Dossier> {
        let due = last || self.is_urgent() || self.written_at + COUNTS_INTERVAL <= now;
        (due && self.news != News::None).then(|| {
            (self.news, self.written_at) = (News::None, now);
            self.dossier.clone()
        })
    }
}

fn beside(dir: &Path, extension: &str) -> PathBuf {
    dir.join(FILE).with_extension(extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowd(agents: usize) -> (Network, Vec<Name>) {
        let names: Vec<_> = (0..agents).map(|n| format!("{n:a>64}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let network = Network::numbered("test", 3, &names).unwrap();
        (network, names.iter().map(|name| name.parse().unwrap()).collect())
    }

    fn senders(dossier: &Dossier, network: &Network, relay: RelayIndex) -> Vec<Name> {
        dossier.against(&network.relay_keys[relay]).map(|(sender, _)| sender.clone()).collect()
    }

    #[test]
    fn a_flood_of_dissent_displaces_nothing() {
        let (network, agents) = crowd(100);
        let mut dossier = Dossier::new(network.id);
        dossier.note(&network, Timestamp(1), 0, &agents[98]);
        dossier.note(&network, Timestamp(1), 1, &agents[99]);
        for sender in agents[..98].iter().cycle().take(10_000) {
            dossier.note(&network, Timestamp(2), 0, sender);
        }
        assert_eq!(senders(&dossier, &network, 0).len(), MAX_SENDERS);
        assert!(senders(&dossier, &network, 0).contains(&agents[98]));
        assert_eq!(senders(&dossier, &network, 1), [agents[99].clone()]);
    }

    #[test]
    fn senders_that_have_left_make_room() {
        let (mut network, agents) = crowd(MAX_SENDERS + 1);
        let mut dossier = Dossier::new(network.id);
        let news: Vec<_> =
            agents.iter().map(|sender| dossier.note(&network, Timestamp(1), 0, sender)).collect();
        assert_eq!(news[MAX_SENDERS - 1..], [News::Entries, News::None]);
        std::sync::Arc::make_mut(&mut network.agents).remove(&agents[0]);
        assert_eq!(dossier.note(&network, Timestamp(2), 0, &agents[MAX_SENDERS]), News::Entries);
    }

    #[test]
    fn the_fullest_dossier_keeps_the_voting_relays_and_can_be_read_back() {
        let (first, agents) = crowd(MAX_SENDERS);
        let mut dossier = Dossier::new(first.id);
        dossier.note(&first, Timestamp(0), 0, &agents[0]);
        for n in 4..400 {
            let network = first.with_sets(&[1, 2, n], None).unwrap();
            for sender in &agents {
                dossier.note(&network, Timestamp(n as u64), 2, sender);
            }
        }
        assert_eq!(dossier.relays.len(), MAX_RELAYS);
        assert_eq!(senders(&dossier, &first, 0), [agents[0].clone()]);
        assert!((dossier.encode().len() as u64) < MAX_FILE);
        assert_eq!(Dossier::decode(&dossier.encode()), Ok(dossier));
    }

    #[test]
    fn any_damage_is_noticed() {
        let (network, agents) = crowd(1);
        let mut dossier = Dossier::new(network.id);
        dossier.note(&network, Timestamp(1), 0, &agents[0]);
        let bytes = dossier.encode();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(Dossier::decode(&flipped).is_err() && Dossier::decode(&bytes[..at]).is_err());
        }
    }
}
