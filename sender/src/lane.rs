//! One lane at the sender: its batches in order, and what the next one must follow.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mirrornet_common::{
    Address, Flags, HeaderFields, LaneId, LaneKey, Network, Now, Predecessor, Protection, Tick,
    Vote,
    compress::compress,
    protection::{LaneSeal, SigningIdentity},
};

use crate::{LaneOptions, Wait, batch::Batch};

const LIGHT_COST: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct Lane {
    pub key: LaneKey,
    pub to: Address,
    pub options: LaneOptions,
    pub ttl: Duration,
    pub batches: BTreeMap<u64, Batch>,
    pub next_number: u64,
    /// Batches from this number on are not wholly cut into rounds yet.
    pub uncut_from: u64,
    /// What the next batch must follow.
    pub tail: Option<Predecessor>,
    /// The lane that it waits for, and the number below which that one's messages come first.
    pub behind: Option<(LaneId, u64)>,
    /// The lanes that wait for it, each by that number.
    pub followers: BTreeSet<(u64, LaneId)>,
    /// Whether a batch left without the receiver being known to have taken all of it.
    lost_track: bool,
    /// The memory of the batches that callers still wait on.
    pub pinned: usize,
    /// Messages below this number are no newer than one that was reported as sent.
    pub sent_below: u64,
    /// When a majority last stored one of its rounds.
    pub progress_at: Tick,
    /// Whether it is in the queue of lanes with something to cut.
    pub queued: bool,
    /// When its latest slot was due, under cover traffic.
    pub slot: Tick,
    seal: LaneSeal,
    pub failed: bool,
    /// Whether its recipient has left the network since it was opened.
    pub unlisted: bool,
    pub closed: bool,
}

impl Lane {
    pub fn new(key: LaneKey, to: Address, options: LaneOptions, ttl: Duration) -> Self {
        Self {
            key,
            to,
            options,
            ttl,
            batches: BTreeMap::new(),
            next_number: 0,
            uncut_from: 0,
            tail: None,
            behind: None,
            followers: BTreeSet::new(),
            lost_track: false,
            pinned: 0,
            sent_below: 0,
            progress_at: Tick::ZERO,
            queued: false,
            slot: Tick::ZERO,
            seal: LaneSeal::default(),
            failed: false,
            unlisted: false,
            closed: false,
        }
    }

    pub fn has_uncut(&self) -> bool {
        self.batches.range(self.uncut_from..).next().is_some()
    }

    /// Whether a caller's message has yet to be stored as [`Wait::Stored`] asks, or at least by a
    /// majority if the lane waits for more.
    pub fn has_unstored(&self) -> bool {
        let mut waited_on = self.batches.values().rev().filter(|it| it.pinned && !it.cover);
        waited_on.any(|batch| batch.majority_at.is_none() || self.options.wait == Wait::Stored)
    }

    pub fn is_done(&self) -> bool {
        self.closed && self.batches.is_empty() && self.followers.is_empty()
    }

    /// Takes out a lane that waits for this one, if all that comes before it has been cut.
    pub fn pop_follower(&mut self) -> Option<LaneId> {
        let &(mark, _) = self.followers.first().filter(|_| self.behind.is_none())?;
        let uncut = self.batches.range(self.uncut_from..).next();
        if uncut.is_some_and(|(&first, _)| first < mark) {
            return None;
        }
        self.followers.pop_first().map(|(_, follower)| follower)
    }

    /// Whether its next round is small enough to go when the links have no room for a large one.
    pub fn is_light(&self) -> bool {
        self.batches.range(self.uncut_from..).next().is_none_or(|next| next.1.cost <= LIGHT_COST)
    }

    /// Whether this is a strict lane, and the batch before `first` has no outcome yet.
    pub fn is_strictly_behind(&self, first: u64) -> bool {
        self.options.strict && self.batches.range(..first).next_back().is_some_and(|b| b.1.pinned)
    }

    /// Cuts the lane's next round, and returns it with its batch and that batch's first number.
    /// The round is missing if there is no key to protect it with.
    pub fn cut(
        &mut self,
        network: &Network,
        identity: Option<&mut SigningIdentity>,
        now: Now,
        lag: Duration,
    ) -> Option<(u64, Option<Vote>, &mut Batch)> {
        // Whether a round names a predecessor would show that a real message had been rejected.
        self.lost_track |= network.cloak.cover.is_some();
        let (&first, batch) = self.batches.range_mut(self.uncut_from..).next()?;
        let body = batch.next_body()?;
        if batch.fields.is_none() {
            // An expiry must not show how long jitter or cover traffic held the message back.
            let hidden = network.cloak.jitter + network.cloak.cover.unwrap_or_default();
            let waited = now.tick.saturating_sub(batch.opened_at + hidden);
            let spent = if self.options.ttl_from_submit { waited } else { Duration::ZERO };
            let ttl = self.ttl.saturating_sub(spent).max(Duration::from_millis(1));
            batch.fallback = self.tail;
            batch.fields = Some(HeaderFields {
                flags: Flags::default()
                    .with(Flags::VOLATILE, self.options.volatile)
                    .with(Flags::STRICT, self.options.strict),
                suite: 0,
                key_id: 0,
                network: network.id,
                lane: self.key.clone(),
                to: self.to.clone(),
                first,
                count: batch.count,
                part: 0,
                parts: batch.parts,
                body_len: 0,
                sent_at: now.wall,
                expires_at: now.wall + (ttl + lag).min(network.limits.max_ttl),
                after: self.tail,
                extensions: self.options.extensions(),
            });
            self.tail = batch.last();
        }
        if batch.is_cut() {
            self.uncut_from = first + u64::from(batch.count);
        }
        let mut fields = HeaderFields { part: batch.rounds.len() as u16, ..batch.fields.clone()? };
        let compressed = network.compress.then(|| compress(&body)).flatten();
        fields.flags = fields.flags.with(Flags::COMPRESSED, compressed.is_some());
        let body = compressed.unwrap_or(body);
        let vote = match network.protection {
            Protection::Quorum => Some(Vote::carrying(fields, body)),
            _ => identity.and_then(|own| self.seal.protect(own, network, fields, body)),
        };
        Some((first, vote, batch))
    }

    /// Takes a batch out, and sees that no later one waits for it in vain.
    pub fn remove(&mut self, first: u64) -> Option<Batch> {
        let batch = self.batches.remove(&first)?;
        let Some(last) = batch.last() else { return Some(batch) };
        if batch.majority_at.is_none() {
            let next = self.batches.range_mut(first..).next().map(|(_, next)| &mut next.fallback);
            for follower in next.into_iter().chain([&mut self.tail]) {
                if *follower == Some(last) {
                    *follower = batch.fallback;
                }
            }
            return Some(batch);
        }
        // Once the receiver has everything, the next batch follows nothing. A receiver that has
        // no memory of this lane then has no reason to wait.
        self.lost_track |= !batch.receipts.all_accepted();
        if !self.lost_track && self.batches.values().next().is_none_or(|b| b.fields.is_none()) {
            self.tail = None;
        }
        Some(batch)
    }
}
