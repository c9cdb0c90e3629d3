//! Which relays have dissented, on whose rounds and how often.
//!
//! The record is filed by relay key, so a relay with a new key starts clean. On disk each key has
//! its own room, in which each sender takes one place however often it is seen, and no place is
//! given up while its relay and its sender are in the network. So no amount of dissent displaces
//! any other.

pub mod file;

use std::{collections::BTreeMap, time::Duration};

use bytes::BufMut;
use mirrornet_common::{
    Malformed, Name, Network, NetworkId, PublicKey, RelayIndex, Tick, Timestamp,
    wire::{Reader, put_text},
};

const VERSION: u8 = 1;
/// The most relay keys, which is twice what two route sets hold.
const MAX_RELAYS: usize = 128;
/// The most senders that are stored for one relay key.
pub const MAX_SENDERS: usize = 16;
/// More than the largest encoded record.
const MAX_ENCODED_LEN: u64 = 256 << 10;
/// The least time between writes that only raise counts, so that a liar cannot wear the disk.
const COUNTS_INTERVAL: Duration = Duration::from_secs(10);

/// All the dissent that one inbox has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DissentRecord {
    network: NetworkId,
    relays: BTreeMap<PublicKey, RelayDissent>,
    unwritten: Unwritten,
    written_at: Tick,
}

/// One relay's dissent on one sender's rounds, over all the runs of an inbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DissentCount {
    /// On how many rounds.
    pub rounds: u64,
    /// When it was last seen, by the receiver's clock.
    pub last: Timestamp,
}

/// A relay whose votes have differed from the majority's since the inbox was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dissent {
    /// Its name in the topology.
    pub relay: Name,
    /// On how many rounds.
    pub rounds: u64,
    /// Whose rounds they were.
    pub senders: Vec<Name>,
}

/// One relay's dissent, by sender.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct RelayDissent {
    /// What goes to disk, for at most [`MAX_SENDERS`].
    stored: BTreeMap<Name, DissentCount>,
    rounds_since_opened: BTreeMap<Name, u64>,
}

/// What a record has gained since it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Unwritten {
    Nothing,
    /// Higher counts, which a liar can bring about at will.
    Counts,
    /// A relay and a sender that had not been seen together.
    Sender,
}

impl DissentRecord {
    pub(crate) fn new(network: NetworkId) -> Self {
        Self {
            network,
            relays: BTreeMap::new(),
            unwritten: Unwritten::Nothing,
            written_at: Tick::ZERO,
        }
    }

    /// The network whose relays it is about.
    pub fn network(&self) -> NetworkId {
        self.network
    }

    /// What is stored against the relay with this key, by sender.
    pub fn against(
        &self,
        relay: &PublicKey,
    ) -> impl Iterator<Item = (&Name, DissentCount)> + use<'_> {
        let stored = self.relays.get(relay).into_iter().flat_map(|dissent| &dissent.stored);
        stored.map(|(sender, &count)| (sender, count))
    }

    /// The relays of `network` that have dissented since the inbox was opened.
    pub(crate) fn since_opened(&self, network: &Network) -> Vec<Dissent> {
        let of_relay = |relay: RelayIndex| {
            let rounds = &self.relays.get(&network.relay_keys[relay])?.rounds_since_opened;
            (!rounds.is_empty()).then(|| Dissent {
                relay: network.relays[relay].clone(),
                rounds: rounds.values().sum(),
                senders: rounds.keys().cloned().collect(),
            })
        };
        network.sets().members().iter().filter_map(of_relay).collect()
    }

    /// Records a dissent, and returns how many the relay has had on this sender's rounds since the
    /// inbox was opened.
    pub(crate) fn note(
        &mut self,
        network: &Network,
        now: Timestamp,
        relay: RelayIndex,
        sender: &Name,
    ) -> u64 {
        let key = network.relay_keys[relay];
        if self.relays.len() >= MAX_RELAYS && !self.relays.contains_key(&key) {
            self.drop_a_former_relay(network);
        }
        let dissent = self.relays.entry(key).or_default();
        self.unwritten = self.unwritten.max(dissent.store(network, now, sender));
        let rounds = dissent.rounds_since_opened.entry(sender.clone()).or_default();
        *rounds += 1;
        *rounds
    }

    /// Keeps only what is stored against a relay that has left the route sets.
    pub(crate) fn note_departure(&mut self, relay: &PublicKey) {
        self.relays.entry(*relay).and_modify(|dissent| dissent.rounds_since_opened.clear());
    }

    /// Whether it should be written at once.
    pub(crate) fn is_urgent(&self) -> bool {
        self.unwritten == Unwritten::Sender
    }

    /// The bytes to write, if a write is due or this is the last chance.
    pub(crate) fn poll_write(&mut self, now: Tick, is_last: bool) -> Option<Vec<u8>> {
        let is_due = is_last || self.is_urgent() || self.written_at + COUNTS_INTERVAL <= now;
        if !is_due || self.unwritten == Unwritten::Nothing {
            return None;
        }
        self.unwritten = Unwritten::Nothing;
        self.written_at = now;
        Some(self.encode())
    }

    /// The stored part of the record, as its file holds it.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.put_slice(&self.network.0);
        for (key, RelayDissent { stored, .. }) in &self.relays {
            out.put_slice(&key.0);
            out.put_u8(stored.len() as u8);
            for (sender, count) in stored {
                put_text(&mut out, sender.as_str());
                out.put_u64(count.rounds);
                out.put_u64(count.last.0);
            }
        }
        out.put_u32(crc32fast::hash(&out));
        out
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const DAMAGED: Malformed = Malformed("it is damaged");
        let (content, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
        let mut reader = Reader(content);
        if reader.u8()? != VERSION {
            return Err(Malformed("its version is unknown to this release"));
        }
        if u32::from_be_bytes(*checksum) != crc32fast::hash(content) {
            return Err(DAMAGED);
        }
        let mut record = Self::new(NetworkId(reader.array()?));
        while !reader.0.is_empty() {
            let senders = &mut record.relays.entry(PublicKey(reader.array()?)).or_default().stored;
            for _ in 0..reader.u8()? {
                let sender = reader.name()?;
                let count = DissentCount { rounds: reader.u64()?, last: Timestamp(reader.u64()?) };
                senders.insert(sender, count);
            }
            if senders.len() > MAX_SENDERS || record.relays.len() > MAX_RELAYS {
                return Err(DAMAGED);
            }
        }
        Ok(record)
    }

    /// Forgets the key that was seen longest ago, of those that are in neither route set.
    fn drop_a_former_relay(&mut self, network: &Network) {
        let members = network.sets().members();
        let votes = |key: &PublicKey| members.iter().any(|relay| network.relay_keys[relay] == *key);
        let former = self.relays.keys().filter(|key| !votes(key));
        let oldest = former.min_by_key(|key| self.against(key).map(|(_, count)| count.last).max());
        if let Some(&key) = oldest {
            self.relays.remove(&key);
        }
    }
}

impl RelayDissent {
    /// Counts a round for the disk, if its sender has a place there or can be given one. Only the
    /// senders that have left the network make room.
    fn store(&mut self, network: &Network, now: Timestamp, sender: &Name) -> Unwritten {
        let is_known = self.stored.contains_key(sender);
        if !is_known && self.stored.len() >= MAX_SENDERS {
            self.stored.retain(|sender, _| network.agents.contains(sender));
            if self.stored.len() >= MAX_SENDERS {
                return Unwritten::Nothing;
            }
        }
        let count = self.stored.entry(sender.clone()).or_default();
        *count = DissentCount { rounds: count.rounds.saturating_add(1), last: now };
        if is_known { Unwritten::Counts } else { Unwritten::Sender }
    }
}

impl DissentCount {
    /// Adds what another inbox has seen of the same relay and sender.
    pub fn merge(&mut self, other: Self) {
        self.rounds = self.rounds.saturating_add(other.rounds);
        self.last = self.last.max(other.last);
    }
}

impl Dissent {
    /// Whether it dissented on more than one sender's rounds. Until then the sender may be at
    /// fault instead: one that gives relays different rounds makes an honest relay dissent.
    pub fn is_corroborated(&self) -> bool {
        self.senders.len() > 1
    }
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

    fn senders(record: &DissentRecord, network: &Network, relay: RelayIndex) -> Vec<Name> {
        record.against(&network.relay_keys[relay]).map(|(sender, _)| sender.clone()).collect()
    }

    #[test]
    fn a_flood_of_dissent_displaces_nothing() {
        let (network, agents) = crowd(100);
        let mut record = DissentRecord::new(network.id);
        record.note(&network, Timestamp(1), 0, &agents[98]);
        record.note(&network, Timestamp(1), 1, &agents[99]);
        for sender in agents[..98].iter().cycle().take(10_000) {
            record.note(&network, Timestamp(2), 0, sender);
        }
        assert_eq!(senders(&record, &network, 0).len(), MAX_SENDERS);
        assert!(senders(&record, &network, 0).contains(&agents[98]));
        assert_eq!(senders(&record, &network, 1), [agents[99].clone()]);
    }

    #[test]
    fn senders_that_have_left_make_room() {
        let (mut network, agents) = crowd(MAX_SENDERS + 1);
        let mut record = DissentRecord::new(network.id);
        let mut is_written_at_once = |network: &Network, sender| {
            record.note(network, Timestamp(1), 0, sender);
            record.poll_write(Tick::ZERO, false).is_some()
        };
        let written: Vec<_> =
            agents.iter().map(|sender| is_written_at_once(&network, sender)).collect();
        assert_eq!(written[MAX_SENDERS - 1..], [true, false]);
        std::sync::Arc::make_mut(&mut network.agents).remove(&agents[0]);
        assert!(is_written_at_once(&network, &agents[MAX_SENDERS]));
    }

    #[test]
    fn the_inbox_is_told_of_every_sender_since_it_was_opened_and_of_no_other() {
        let (network, agents) = crowd(MAX_SENDERS + 2);
        let mut earlier = DissentRecord::new(network.id);
        earlier.note(&network, Timestamp(1), 0, &agents[0]);
        earlier.note(&network, Timestamp(1), 0, &agents[1]);
        let mut record = DissentRecord::decode(&earlier.encode()).unwrap();
        for sender in &agents[1..] {
            assert_eq!(record.note(&network, Timestamp(2), 0, sender), 1);
        }
        let [dissent] = &record.since_opened(&network)[..] else { panic!("one relay dissents") };
        assert_eq!((dissent.rounds, dissent.senders.len()), (17, 17));

        record.note_departure(&network.relay_keys[0]);
        assert_eq!(record.since_opened(&network), []);
        assert_eq!(senders(&record, &network, 0).len(), MAX_SENDERS);
    }

    #[test]
    fn the_fullest_record_keeps_the_voting_relays_and_can_be_read_back() {
        let (first, agents) = crowd(MAX_SENDERS);
        let mut record = DissentRecord::new(first.id);
        record.note(&first, Timestamp(0), 0, &agents[0]);
        for n in 4..400 {
            let network = first.with_sets(&[1, 2, n], None).unwrap();
            for sender in &agents {
                record.note(&network, Timestamp(n as u64), 2, sender);
            }
        }
        assert_eq!(record.relays.len(), MAX_RELAYS);
        assert_eq!(senders(&record, &first, 0), [agents[0].clone()]);
        assert!((record.encode().len() as u64) < MAX_ENCODED_LEN);
        let read = DissentRecord::decode(&record.encode()).unwrap();
        assert_eq!(read.network, record.network);
        assert!(read.relays.keys().eq(record.relays.keys()));
        assert!(read.relays.keys().all(|key| read.against(key).eq(record.against(key))));
    }

    #[test]
    fn any_damage_is_noticed() {
        let (network, agents) = crowd(1);
        let mut record = DissentRecord::new(network.id);
        record.note(&network, Timestamp(1), 0, &agents[0]);
        let bytes = record.encode();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(
                DissentRecord::decode(&flipped).is_err()
                    && DissentRecord::decode(&bytes[..at]).is_err()
            );
        }
    }
}
