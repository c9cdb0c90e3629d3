//! Decided rounds that are delivered as one: a round of small messages, or a large one's parts.

use std::{
    collections::BTreeMap,
    mem,
    ops::{Range, RangeInclusive},
};

use bytes::Bytes;
use mirrornet_common::{
    Content, Digest, Flags, Frame, Header, LaneKey, Malformed, MessageId, Name, RelaySet, RoundId,
    Tick, body,
    compress::{MAX_EXPANDED, expand},
    digest_of_parts,
    protection::Opener,
};

use crate::{
    budget::Charge,
    feeds::{Feeds, Offer},
    tally::Decision,
};

/// A message in more parts than this is put together in the one assembly slot.
const SMALL_PARTS: u16 = 16;

/// Every unit, by its first message.
#[derive(Debug, Default)]
pub(crate) struct Units {
    units: BTreeMap<MessageId, Box<Unit>>,
    rounds_by_sender: BTreeMap<Name, u64>,
    pub rounds: u64,
}

#[derive(Debug)]
pub(crate) struct Unit {
    /// The header of the first part to be decided.
    pub header: Header,
    /// The decided parts, in order.
    pub parts: Vec<Part>,
    /// The sum of their body lengths, and how many of them have no body yet.
    pub len: u64,
    missing: usize,
    /// The content of its first parts, and how many they are. Their bodies are left empty.
    joined: (Vec<u8>, usize),
    /// What was wrong with one of those.
    flaw: Option<Malformed>,
    pub stage: Stage,
    /// The messages in it that are to be delivered, once it is in order.
    pub wanted: Vec<Range<u64>>,
    pub late: bool,
    /// Whether it was decided before the receiver had all the votes that were waiting for it.
    pub in_backlog: bool,
    /// Its voters that have left the network since, and whether each agreed.
    pub departed: Vec<(Name, bool)>,
    pub reservation: Option<Reservation>,
    /// When it last gained a part, a body or a stage.
    pub touched_at: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Some parts are undecided, or its predecessor has not gone.
    Waiting,
    Queued(u64),
    /// Nobody gave its body in time, so it has stepped aside.
    Parked,
}

/// Room for all the bodies that a unit lacks, so that they can be fetched.
#[derive(Debug)]
pub(crate) struct Reservation {
    /// Relays answer fetches in this order.
    pub ticket: u64,
    pub _charges: Option<[Charge; 2]>,
}

#[derive(Debug)]
pub(crate) struct Part {
    pub index: u16,
    pub decision: Decision,
    /// The relays that have agreed or dissented, before the decision or since.
    pub agreed: RelaySet,
    pub dissented: RelaySet,
    pub holders: RelaySet,
    pub asked: RelaySet,
    /// What decrypts its body, if that is sealed.
    pub opener: Option<Box<Opener>>,
    compressed: bool,
    len: u32,
    body: Option<Offer>,
}

impl Units {
    pub fn get(&self, id: &MessageId) -> Option<&Unit> {
        self.units.get(id).map(|unit| &**unit)
    }

    pub fn get_mut(&mut self, id: &MessageId) -> Option<&mut Unit> {
        self.units.get_mut(id).map(|unit| &mut **unit)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Unit> {
        self.units.values().map(|unit| &**unit)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&MessageId, &mut Unit)> {
        self.units.iter_mut().map(|(id, unit)| (id, &mut **unit))
    }

    /// The units of a lane from message `from` on.
    pub fn in_lane(&self, lane: &LaneKey, from: u64) -> Vec<MessageId> {
        self.units.range(rest_of(lane, from)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether a unit starts at one of these messages.
    pub fn has_any(&self, lane: &LaneKey, firsts: Range<u64>) -> bool {
        self.units.range(lane.message(firsts.start)..lane.message(firsts.end)).next().is_some()
    }

    pub fn rounds_of(&self, sender: &Name) -> u64 {
        self.rounds_by_sender.get(sender).copied().unwrap_or(0)
    }

    /// Adds a decided round, without its body.
    pub fn add(&mut self, now: Tick, header: &Header, decision: Decision) -> &mut Unit {
        self.rounds += 1;
        *self.rounds_by_sender.entry(header.lane.sender.clone()).or_default() += 1;
        let unit = self.units.entry(header.round().first).or_insert_with(|| {
            Box::new(Unit {
                header: header.clone(),
                parts: Vec::with_capacity(1),
                len: 0,
                missing: 0,
                joined: Default::default(),
                flaw: None,
                stage: Stage::Waiting,
                wanted: Vec::new(),
                late: false,
                in_backlog: false,
                departed: Vec::new(),
                reservation: None,
                touched_at: now,
            })
        });
        let index = header.part;
        let len = header.body_len;
        let none = RelaySet::EMPTY;
        let agreed = decision.agreed();
        let dissented = none;
        let holders = none;
        let asked = none;
        let opener = None;
        let body = None;
        let compressed = header.flags.has(Flags::COMPRESSED);
        let part = Part {
            index,
            decision,
            agreed,
            dissented,
            holders,
            asked,
            opener,
            compressed,
            len,
            body,
        };
        unit.parts.insert(unit.parts.partition_point(|part| part.index < index), part);
        unit.len += u64::from(len);
        unit.missing += 1;
        unit.touched_at = now;
        unit
    }

    pub fn remove(&mut self, id: &MessageId) -> Option<Box<Unit>> {
        let unit = self.units.remove(id)?;
        self.rounds -= unit.parts.len() as u64;
        *self.rounds_by_sender.get_mut(&id.lane.sender)? -= unit.parts.len() as u64;
        Some(unit)
    }
}

/// The ids of a lane's messages from `from` on.
pub(crate) fn rest_of(lane: &LaneKey, from: u64) -> RangeInclusive<MessageId> {
    lane.message(from)..=lane.message(u64::MAX)
}

impl Unit {
    pub fn part_mut(&mut self, index: u16) -> Option<&mut Part> {
        let at = self.parts.binary_search_by_key(&index, |part| part.index).ok()?;
        Some(&mut self.parts[at])
    }

    /// The relays that have only agreed, and those that have dissented on any part.
    pub fn voters(&self) -> (RelaySet, RelaySet) {
        let all = |pick: fn(&Part) -> RelaySet| {
            self.parts.iter().fold(RelaySet::EMPTY, |relays, part| relays | pick(part))
        };
        let dissented = all(|part| part.dissented);
        (all(|part| part.agreed) - dissented, dissented)
    }

    pub fn is_decided(&self) -> bool {
        self.parts.len() == usize::from(self.header.parts)
    }

    pub fn is_large(&self) -> bool {
        self.header.parts > SMALL_PARTS
    }

    pub fn is_strict(&self) -> bool {
        self.header.flags.has(Flags::STRICT)
    }

    pub fn has_bodies(&self) -> bool {
        self.missing == 0
    }

    /// The body lengths of the parts that have none yet.
    pub fn missing_lens(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter(|part| part.body.is_none()).map(|part| part.len as usize)
    }

    /// Whether each body that it lacks is held by one of `relays`.
    pub fn is_held_by(&self, relays: RelaySet) -> bool {
        self.parts.iter().all(|part| part.body.is_some() || !(part.holders & relays).is_empty())
    }

    /// Keeps a part's body, if it is needed and paid for. `prepaid` means that the unit has room
    /// of its own, so that the relay can have its credit back.
    pub fn keep(&mut self, now: Tick, index: u16, mut offer: Offer, prepaid: bool) -> bool {
        let Some(part) = self.part_mut(index).filter(|part| part.body.is_none()) else {
            return false;
        };
        if prepaid {
            offer.charge = None;
        } else if offer.charge.is_none() {
            return false;
        }
        part.body = Some(offer);
        self.missing -= 1;
        self.touched_at = now;
        // Joining it all at the end would hold up every other message for as long as that took.
        if prepaid && self.is_large() {
            self.join();
        }
        true
    }

    /// Gives the relays back the credit for its bodies, which other room now pays for.
    pub fn prepay(&mut self) {
        self.parts.iter_mut().flat_map(|part| &mut part.body).for_each(|body| body.charge = None);
    }

    pub fn drop_bodies(&mut self) {
        for part in &mut self.parts {
            (part.body, part.asked) = (None, RelaySet::EMPTY);
        }
        self.missing = self.parts.len();
        (self.joined, self.flaw) = Default::default();
    }

    /// Asks every relay that holds a missing body. Asking one at a time would wait on a liar.
    pub fn fetch(&mut self, feeds: &mut Feeds) {
        for part in self.parts.iter_mut().filter(|part| part.body.is_none()) {
            let relays = (part.holders - part.asked) & feeds.up;
            if !relays.is_empty() {
                let id = RoundId { first: self.header.round().first, part: part.index };
                feeds.send(relays, &Frame::Fetch(id));
                part.asked = part.asked | relays;
            }
        }
    }

    pub fn digest(&self) -> Digest {
        match &self.parts[..] {
            [only] => only.decision.digest(),
            parts => digest_of_parts(parts.iter().map(|part| part.decision.digest())),
        }
    }

    /// Turns its bodies into messages. Cover traffic has none.
    pub fn open(&mut self) -> Result<Vec<Result<Content, Malformed>>, Malformed> {
        let content: Bytes = if let [only] = &mut self.parts[..] {
            let content = only.take_content()?;
            if content.is_empty() && only.opener.is_some() {
                return Ok(Vec::new());
            }
            content
        } else {
            self.join();
            self.flaw.take().map_or(Ok(()), Err)?;
            mem::take(&mut self.joined.0).into()
        };
        body::records(&content, self.header.count)
    }

    /// Moves the content of the parts that are next in line into one buffer.
    fn join(&mut self) {
        let (whole, next) = &mut self.joined;
        while let Some(part) = self.parts.get_mut(*next)
            && usize::from(part.index) == *next
            && part.body.is_some()
        {
            match part.take_content() {
                Ok(content) if *next == 0 => {
                    let each = content.len().min(MAX_EXPANDED);
                    *whole = Vec::with_capacity(each * usize::from(self.header.parts));
                    whole.extend_from_slice(&content);
                }
                Ok(content) => whole.extend_from_slice(&content),
                Err(flaw) => self.flaw = Some(flaw),
            }
            *next += 1;
        }
    }
}

impl Part {
    fn take_content(&mut self) -> Result<Bytes, Malformed> {
        let body = self.body.as_mut().map(|body| mem::take(&mut body.bytes)).unwrap_or_default();
        let content = body::content(&match &self.opener {
            Some(opener) => opener.open(body)?,
            None => body,
        })?;
        if self.compressed { expand(&content) } else { Ok(content) }
    }
}
