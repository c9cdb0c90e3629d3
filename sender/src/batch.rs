//! Messages that travel together: several small ones in one round, or a large one in several.

use std::{mem, ops::Range};

use bytes::Bytes;
use mirrornet_common::{
    Content, HeaderFields, LaneId, Network, Payload, Predecessor, Quorum, RelayIndex, RelaySet,
    RouteSets, Tick,
    body::{self, Builder},
    header::MAX_COUNT,
};

use crate::{receipts::Receipts, renumbering::Renumbering, round::Round, window::Window};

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
    count: u32,
    parts: u16,
    uncut: Uncut,
    /// Whether it is cover traffic, which no caller submitted.
    is_cover: bool,
    cost: usize,
    /// When its first message was submitted, and its last.
    opened_at: Tick,
    submitted_at: Tick,
    /// The header that all its rounds share, once the first is cut.
    fields: Option<HeaderFields>,
    rounds: Vec<Round>,
    /// How many of the rounds a majority has stored, and when that became all of them.
    stored_rounds: u16,
    stored_at: Option<Tick>,
    /// Which messages have had their outcome. It is empty until one has.
    reported: Vec<bool>,
    reported_count: usize,
    /// Whether a caller still waits on it. After that it is kept only to be sent again.
    is_pending: bool,
    /// What a later batch must follow if this one fails.
    pub fallback: Option<Predecessor>,
    pub receipts: Receipts,
}

/// What has yet to be cut into rounds.
#[derive(Debug)]
enum Uncut {
    Small(Builder),
    Large { head: Vec<u8>, payload: Bytes },
    Nothing,
}

impl Batch {
    /// A batch of one message. Its cost includes the `padding` of the smallest size class.
    pub(crate) fn new(now: Tick, content: &Content, padding: usize) -> Self {
        let payload = content.payload.bytes();
        let mut head = Vec::new();
        body::put_record_head(&mut head, content);
        let len = head.len() + payload.len();
        let uncut = if len > ROUND_CONTENT {
            Uncut::Large { head, payload: payload.clone() }
        } else {
            let mut builder = Builder::with_capacity(len);
            builder.extend(&head);
            builder.extend(payload);
            Uncut::Small(builder)
        };
        Self {
            count: 1,
            parts: len.div_ceil(ROUND_CONTENT) as u16,
            uncut,
            is_cover: false,
            cost: BATCH_OVERHEAD + MESSAGE_OVERHEAD + len + padding,
            opened_at: now,
            submitted_at: now,
            fields: None,
            rounds: Vec::new(),
            stored_rounds: 0,
            stored_at: None,
            reported: Vec::new(),
            reported_count: 0,
            is_pending: true,
            fallback: None,
            receipts: Receipts::default(),
        }
    }

    /// A batch that takes a message's number and has no content.
    pub(crate) fn cover(now: Tick, padding: usize) -> Self {
        let nothing = Payload::from(Bytes::new()).into();
        let uncut = Uncut::Small(Builder::with_capacity(0));
        Self { uncut, is_cover: true, ..Self::new(now, &nothing, padding) }
    }

    /// Adds a message if the batch is still open and has room, and returns what that costs.
    pub(crate) fn push(&mut self, now: Tick, content: &Content) -> Option<usize> {
        let Uncut::Small(builder) = &mut self.uncut else { return None };
        let before = builder.content_len();
        if self.count == MAX_COUNT || before + content.payload.bytes().len() > ROUND_CONTENT {
            return None;
        }
        builder.push(content);
        let cost = MESSAGE_OVERHEAD + builder.content_len() - before;
        self.count += 1;
        self.submitted_at = now;
        self.cost += cost;
        Some(cost)
    }

    /// Fixes the header of all its rounds, before the first is cut.
    pub(crate) fn set_fields(&mut self, fields: HeaderFields) {
        self.fallback = fields.after;
        self.fields = Some(fields);
    }

    /// Takes the header and the body of the next round, which [`add_round`](Self::add_round) gets back.
    pub(crate) fn cut(&mut self) -> Option<(HeaderFields, Bytes)> {
        let fields = HeaderFields { part: self.rounds.len() as u16, ..self.fields.clone()? };
        let builder = match mem::replace(&mut self.uncut, Uncut::Nothing) {
            Uncut::Nothing => return None,
            // Only a message that was withdrawn can count as reported before it is cut.
            Uncut::Small(builder) if self.reported_count > 0 => {
                builder.without(&self.reported).expect("the batch wrote these records")
            }
            Uncut::Small(builder) => builder,
            Uncut::Large { head, mut payload } => {
                let piece = payload.split_to(payload.len().min(ROUND_CONTENT - head.len()));
                let mut builder = Builder::with_capacity(head.len() + piece.len());
                builder.extend(&head);
                builder.extend(&piece);
                if !payload.is_empty() {
                    self.uncut = Uncut::Large { head: Vec::new(), payload };
                }
                builder
            }
        };
        Some((fields, builder.finish()))
    }

    /// Returns the round's part number.
    pub(crate) fn add_round(&mut self, round: Round) -> usize {
        self.rounds.push(round);
        self.rounds.len() - 1
    }

    /// Notes that `relay` has stored some of the rounds. If that gave any of them a majority, it
    /// returns the bytes of their bodies.
    pub(crate) fn note_stored(
        &mut self,
        now: Tick,
        quorum: Quorum,
        relay: RelayIndex,
        window: &mut Window,
        parts: Range<usize>,
    ) -> Option<u64> {
        let mut bytes = None;
        for round in &mut self.rounds[parts] {
            let had_majority = quorum.is_met_by(round.stored());
            round.note_stored(relay, window);
            if !had_majority && quorum.is_met_by(round.stored()) {
                self.stored_rounds += 1;
                *bytes.get_or_insert(0) += round.body_len();
            }
        }
        if self.stored_rounds == self.parts {
            self.stored_at.get_or_insert(now);
        }
        bytes
    }

    /// Passes to another network, of whose route sets `sets` still count.
    pub(crate) fn renumber(
        &mut self,
        now: Tick,
        to: &Network,
        sets: RouteSets,
        renumbering: &Renumbering,
        windows: &mut [Window],
    ) {
        self.receipts.renumber(renumbering);
        for round in &mut self.rounds {
            round.renumber(renumbering, windows);
            round.deal(to, sets);
        }
        self.stored_rounds = self.rounds_stored_by(to.quorum).count() as u16;
        if renumbering.replaces_current_set() && self.is_pending {
            // The new relays get the whole of `grace`.
            self.stored_at = (self.stored_rounds == self.parts).then_some(now);
        }
    }

    /// Listens again to the relays whose receipts failed their check, and returns them. They are
    /// sent the rounds again, which brings those receipts back.
    pub(crate) fn lift_doubt(&mut self) -> RelaySet {
        let relays = self.receipts.lift_doubt();
        self.rounds.iter_mut().for_each(|round| round.resend_if_answered(relays));
        relays
    }

    /// Marks the messages in `range` as reported, and returns the runs of those that were not yet.
    pub(crate) fn mark_reported(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        self.reported.resize(self.count as usize, false);
        let mut runs = Vec::new();
        let mut start = range.start;
        for run in self.reported[range].chunk_by_mut(|a, b| a == b) {
            if !run[0] {
                runs.push(start..start + run.len());
                run.fill(true);
                self.reported_count += run.len();
            }
            start += run.len();
        }
        runs
    }

    /// Whether each of its messages has had its outcome, or has been withdrawn.
    pub(crate) fn is_wholly_reported(&self) -> bool {
        self.reported_count == self.count as usize
    }

    /// Whether it is one round, which has been cut and has yet to be sent to one of its carriers.
    pub(crate) fn is_owed_to_a_carrier(&self) -> bool {
        let is_owed = |it: &Round| !(it.carriers() - it.stored() - it.awaited()).is_empty();
        self.parts == 1 && self.rounds.iter().any(is_owed)
    }

    /// No caller waits on it any more. Says whether one did.
    pub(crate) fn end_pending(&mut self) -> bool {
        mem::take(&mut self.is_pending)
    }

    /// The bytes of body that a majority of `quorum` has stored.
    pub(crate) fn bytes_stored_by(&self, quorum: Quorum) -> u64 {
        self.rounds_stored_by(quorum).map(Round::body_len).sum()
    }

    /// The batch's last message, as a later one would name it. It is known once a round is cut.
    pub(crate) fn last(&self) -> Option<Predecessor> {
        let fields = self.fields.as_ref()?;
        let number = fields.numbers().end - 1;
        Some(Predecessor { lane: fields.lane.id, number, expires_at: fields.expires_at })
    }

    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    pub(crate) fn parts(&self) -> u16 {
        self.parts
    }

    /// The memory that it takes.
    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    pub(crate) fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    pub(crate) fn rounds_mut(&mut self) -> &mut [Round] {
        &mut self.rounds
    }

    pub(crate) fn opened_at(&self) -> Tick {
        self.opened_at
    }

    pub(crate) fn submitted_at(&self) -> Tick {
        self.submitted_at
    }

    /// When a majority had stored every one of its rounds.
    pub(crate) fn stored_at(&self) -> Option<Tick> {
        self.stored_at
    }

    pub(crate) fn is_cover(&self) -> bool {
        self.is_cover
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub(crate) fn is_wholly_cut(&self) -> bool {
        matches!(self.uncut, Uncut::Nothing)
    }

    fn rounds_stored_by(&self, quorum: Quorum) -> impl Iterator<Item = &Round> {
        self.rounds.iter().filter(move |round| quorum.is_met_by(round.stored()))
    }
}
