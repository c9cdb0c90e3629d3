//! Reads what it can of sealed mail from stolen keys, recordings and files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use mirrornet_common::{
    Digest, Frame, Header, Keyring, Network, Payload, RoundId, Share, Vote, body,
    protection::{RoundChecker, RoundKey, SigningIdentity},
    wire::Reader,
};
use mirrornet_relay::record::{self, Record};
use mirrornet_store::Table;

use crate::{
    carving::{self, SHARE_LEN},
    forgery, recording,
};

/// Gathers the rounds and shares of one network, all in memory.
#[derive(Debug)]
pub struct Thief {
    network: Arc<Network>,
    rounds: BTreeMap<RoundId, FoundRound>,
    /// Whatever looks like a share. Only a round's key can tell which are that round's.
    shares: BTreeSet<Vec<u8>>,
}

/// What a [`Thief`] has made of all that it was given.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// The rounds that are sealed to one of its keys.
    pub rounds: u64,
    /// How many of them it has the body of.
    pub bodies: u64,
    /// How many of them it has enough shares for, with or without the body.
    pub keys: u64,
    /// The most true shares that it has of any one round and route set.
    pub most_shares: usize,
    /// The messages that it has read.
    pub messages: Vec<Payload>,
}

#[derive(Debug)]
struct FoundRound {
    header: Header,
    body: Option<Bytes>,
}

impl Thief {
    /// One that has nothing yet.
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, rounds: BTreeMap::new(), shares: BTreeSet::new() }
    }

    /// Searches a file, or every file in a directory. It also opens each relay's mailboxes as that
    /// relay would, from a copy in the empty directory `scratch`. It follows no links.
    pub fn search(&mut self, path: &Path, scratch: &Path) -> io::Result<()> {
        let kind = fs::symlink_metadata(path)?.file_type();
        if kind.is_file() {
            self.search_file(path)?;
        } else if kind.is_dir() {
            for entry in fs::read_dir(path)? {
                self.search(&entry?.path(), scratch)?;
            }
            if path.ends_with("mailboxes") {
                self.open_mailboxes(path, &scratch.join("mailboxes"))?;
            }
        }
        Ok(())
    }

    /// Tries every round with these keys.
    pub fn read(&self, keys: &Keyring) -> Findings {
        let identity = SigningIdentity::new(keys, [0; 32]);
        let parse = |bytes: &Vec<u8>| Share::read_all(&mut Reader(&[&[1], &bytes[..]].concat()));
        let candidates: Vec<_> = self.shares.iter().flat_map(parse).collect();
        let mut checker = RoundChecker::default();
        let mut findings = Findings::default();
        let mut parts = Vec::new();
        for FoundRound { header, body } in self.rounds.values() {
            let Ok(Some(key)) = checker.key(Some(&identity), header) else { continue };
            let shares = candidates.iter().filter(|it| header.needs_shares() && key.accepts(it));
            let mut polynomials = BTreeMap::<u16, Vec<&Share>>::new();
            for share in shares.flatten() {
                polynomials.entry(share.polynomial).or_default().push(share);
            }
            findings.rounds += 1;
            findings.bodies += u64::from(body.is_some());
            findings.keys +=
                u64::from(key.opener(polynomials.values().flatten().copied()).is_some());
            let counts = polynomials.values().map(Vec::len);
            findings.most_shares = counts.fold(findings.most_shares, usize::max);

            if header.part == 0 {
                parts.clear();
            }
            let plain = body.as_ref().and_then(|body| decrypt(&key, &polynomials, body));
            parts.extend(plain.and_then(|plain| forgery::content(header, &plain)));
            if parts.len() == usize::from(header.parts) {
                let records = body::records(&parts.concat().into(), header.count);
                findings
                    .messages
                    .extend(records.into_iter().flatten().flatten().map(|it| it.payload));
            }
        }
        findings
    }

    fn search_file(&mut self, path: &Path) -> io::Result<()> {
        let bytes = Bytes::from(fs::read(path)?);
        for frame in recording::frames(bytes.clone()) {
            if let Frame::Put(vote) | Frame::Vote(vote) = frame {
                let body = vote.body.attached().cloned();
                self.add_round(vote, body);
            }
        }
        self.carve(&bytes);
        // Opening a store would overwrite the keys that it has left behind, so they are tried here.
        let keys = path.with_file_name("store.keys");
        if keys.exists() {
            carving::records(&bytes, &fs::read(keys)?).for_each(|record| self.carve(&record));
        }
        Ok(())
    }

    fn carve(&mut self, bytes: &[u8]) {
        self.shares.extend(carving::shares(bytes).map(Vec::from));
        for header in carving::headers(bytes, self.network.id) {
            self.rounds.entry(header.round()).or_insert(FoundRound { header, body: None });
        }
    }

    fn open_mailboxes(&mut self, dir: &Path, copy: &Path) -> io::Result<()> {
        let owner = dir.parent().and_then(Path::file_name).and_then(|it| it.to_str()?.parse().ok());
        let owner = owner.ok_or_else(|| io::Error::other("mailboxes must be in state/RELAY"))?;
        fs::create_dir(copy)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            fs::copy(entry.path(), copy.join(entry.file_name()))?;
        }
        let (_, store) =
            mirrornet_relay::open(copy, &owner, self.network.clone()).map_err(io::Error::other)?;
        let mut records = Vec::new();
        let scanned = store.scan(Table::Records, |key, value| {
            if let Record::Round(vote) =
                record::decode_any(value).map_err(|malformed| malformed.0)?
            {
                records.push((key.to_vec(), *vote));
            }
            Ok(())
        });
        scanned.map_err(io::Error::other)?;
        for (key, vote) in records {
            self.add_round(vote, store.get(Table::Bodies, &key).map_err(io::Error::other)?);
        }
        drop(store);
        fs::remove_dir_all(copy)
    }

    fn add_round(&mut self, vote: Vote, body: Option<Bytes>) {
        let mut shares = Vec::new();
        Share::put_all(&vote.shares, &mut shares);
        self.shares.extend(shares[1..].chunks(SHARE_LEN).map(Vec::from));
        let body = body.filter(|body| Digest::of(body) == vote.body_hash);
        let id = vote.header.round();
        if body.is_some() || !self.rounds.contains_key(&id) {
            self.rounds.insert(id, FoundRound { header: vote.header, body });
        }
    }
}

/// Tries HPKE's key alone, and then with each polynomial's shares, however few they are.
fn decrypt(
    key: &RoundKey<'_>,
    polynomials: &BTreeMap<u16, Vec<&Share>>,
    body: &Bytes,
) -> Option<Bytes> {
    let mut guesses = [&[][..]].into_iter().chain(polynomials.values().map(Vec::as_slice));
    guesses.find_map(|shares| key.guess(shares).open(body.clone()).ok())
}
