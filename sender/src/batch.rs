//! Messages that travel together: several small ones in one round, or a large one in several.

use std::{mem, ops::Range};

use bytes::Bytes;
use mirrornet_common::{
    Cloak, Content, HeaderFields, LaneId, Payload, Predecessor, RelaySet, Tick, Vote,
    body::{self, Builder},
    header::MAX_COUNT,
};

use crate::receipts::Receipts;

/// The most content in a round cut here. It is far under what the protocol allows, so that a
/// large message holds a link only briefly, and just over 256 KiB, so that a payload of a round
/// size needs no extra round for its framing.
const ROUND_CONTENT: usize = 257 * 1024;
/// What a batch and each of its messages cost in memory, besides their payloads.
const BATCH_OVERHEAD: usize = 1024;
const MESSAGE_OVERHEAD: usize = 128;

/// A batch's lane, and the number of its first message.
pub(crate) type BatchId = (LaneId, u64);

#[derive(Debug)]
pub(crate) struct Batch {
    pub count: u32,
    pub parts: u16,
    source: Source,
    /// Whether it is cover traffic, which no caller submitted.
    pub cover: bool,
    /// The header that all its rounds share, once the first is cut.
    pub fields: Option<HeaderFields>,
    /// What a later batch must follow if this one fails.
    pub fallback: Option<Predecessor>,
    pub rounds: Vec<Round>,
    /// How many of the rounds a majority has stored, and when that became all of them.
    pub majority_rounds: u16,
    pub majority_at: Option<Tick>,
    pub receipts: Receipts,
    /// Which messages have had their outcome. Empty until one has.
    reported: Vec<bool>,
    /// Whether a caller still waits on it. After that it is kept only to be sent again.
    pub pinned: bool,
    pub cost: usize,
    /// When its first message was submitted, and its last.
    pub opened_at: Tick,
    pub submitted_at: Tick,
    pub timer: Option<Tick>,
}

#[derive(Debug)]
enum Source {
    Small(Builder),
    Large { head: Vec<u8>, payload: Bytes },
    Cut,
}

/// A round, and how it stands with each relay.
#[derive(Debug)]
pub(crate) struct Round {
    /// Its place among all the rounds this sender has cut.
    pub order: u64,
    pub vote: Vote,
    pub carriers: RelaySet,
    /// Sent on the current connection. Those in `awaiting` have not answered.
    pub sent: RelaySet,
    pub awaiting: RelaySet,
    pub stored: RelaySet,
    pub refused: RelaySet,
}

impl Batch {
    pub fn new(now: Tick, content: &Content) -> Self {
        let payload = content.payload.bytes();
        let mut head = Vec::new();
        body::put_record_head(&mut head, content);
        let len = head.len() + payload.len();
        let source = if len > ROUND_CONTENT {
            Source::Large { head, payload: payload.clone() }
        } else {
            let mut builder = Builder::with_capacity(len);
            builder.extend(&head);
            builder.extend(payload);
            Source::Small(builder)
        };
        Self {
            count: 1,
            parts: len.div_ceil(ROUND_CONTENT) as u16,
            source,
            cover: false,
            fields: None,
            fallback: None,
            rounds: Vec::new(),
            majority_rounds: 0,
            majority_at: None,
            receipts: Receipts::default(),
            reported: Vec::new(),
            pinned: true,
            cost: BATCH_OVERHEAD + MESSAGE_OVERHEAD + len,
            opened_at: now,
            submitted_at: now,
            timer: None,
        }
    }

    /// A batch that takes a message's number and has no content.
    pub fn cover(now: Tick) -> Self {
        let source = Source::Small(Builder::with_capacity(0));
        let nothing = Payload::from(Bytes::new());
        Self { source, cover: true, ..Self::new(now, &nothing.into()) }
    }

    /// Adds the memory of the smallest size class to its cost.
    pub fn padded(mut self, cloak: Cloak) -> Self {
        self.cost += cloak.padding as usize;
        self
    }

    /// Adds a message if the batch is still open and has room, and returns what that costs.
    pub fn push(&mut self, now: Tick, content: &Content) -> Option<usize> {
        let Source::Small(builder) = &mut self.source else { return None };
        let len = content.payload.bytes().len();
        if self.count == MAX_COUNT || builder.content_len() + len > ROUND_CONTENT {
            return None;
        }
        let before = builder.content_len();
        builder.push(content);
        let len = builder.content_len() - before;
        self.count += 1;
        self.submitted_at = now;
        self.cost += MESSAGE_OVERHEAD + len;
        Some(MESSAGE_OVERHEAD + len)
    }

    pub fn is_cut(&self) -> bool {
        matches!(self.source, Source::Cut)
    }

    /// Takes the body of the next round.
    pub fn next_body(&mut self) -> Option<Bytes> {
        match mem::replace(&mut self.source, Source::Cut) {
            Source::Cut => None,
            Source::Small(builder) => Some(builder.finish()),
            Source::Large { head, mut payload } => {
                let piece = payload.split_to(payload.len().min(ROUND_CONTENT - head.len()));
                let mut builder = Builder::with_capacity(head.len() + piece.len());
                builder.extend(&head);
                builder.extend(&piece);
                if !payload.is_empty() {
                    self.source = Source::Large { head: Vec::new(), payload };
                }
                Some(builder.finish())
            }
        }
    }

    /// The batch's last message, as a later one would name it.
    pub fn last(&self) -> Option<Predecessor> {
        let fields = self.fields.as_ref()?;
        let number = fields.numbers().end - 1;
        Some(Predecessor { lane: fields.lane.id, number, expires_at: fields.expires_at })
    }

    /// The round that the fewest of `relays` have stored.
    pub fn weakest(&self, relays: RelaySet) -> Option<&Round> {
        let count = |set: RelaySet| (set & relays).len();
        self.rounds.iter().min_by_key(|round| (count(round.stored), !count(round.refused)))
    }

    /// Marks `range` as reported, and returns the runs in it that were not yet.
    pub fn report(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        self.reported.resize(self.count as usize, false);
        let mut runs = Vec::new();
        let mut start = range.start;
        for run in self.reported[range].chunk_by_mut(|a, b| a == b) {
            if !run[0] {
                runs.push(start..start + run.len());
                run.fill(true);
            }
            start += run.len();
        }
        runs
    }
}

impl Round {
    pub fn new(order: u64, vote: Vote, carriers: RelaySet) -> Self {
        let none = RelaySet::EMPTY;
        Self { order, vote, carriers, sent: none, awaiting: none, stored: none, refused: none }
    }

    /// The bytes of body that `relay` is given.
    pub fn weight(&self, relay: usize) -> usize {
        if self.carriers.contains(relay) { self.vote.header.body_len as usize } else { 0 }
    }
}
