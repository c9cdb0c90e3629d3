//! One lane at the sender: its batches in order, and what the next one must follow.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use mirrornet_common::{
    Address, CallHeader, Content, Flags, HeaderFields, LaneId, LaneKey, Network, Now, Predecessor,
    Protection, Quorum, Receipt, RouteSets, Tick, Vote, body,
    compress::compress,
    protection::{Dealer, LaneSeal, SigningIdentity},
};

use crate::{
    batch::Batch,
    options::{LaneOptions, Wait},
    outcome::{Outcome, Report, SendError, check_max_message},
    permits::Permits,
    renumbering::Renumbering,
    window::Window,
};

/// A carrier's copy of a new round, and what deals its shares if it is sealed.
pub(crate) type CutRound = (Vote, Option<Dealer>);

/// A lane takes no new message while callers wait on this much of it. One message can pass it.
const PENDING_BYTES: usize = 32 << 20;
/// A batch that costs no more than this can go when the links have no room for a large round.
const SMALL_COST: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct LaneState {
    key: LaneKey,
    to: Address,
    options: LaneOptions,
    /// Its batches, each by the number of its first message.
    batches: BTreeMap<u64, Batch>,
    next_number: u64,
    /// Batches from this number on are not wholly cut into rounds yet.
    uncut_from: u64,
    /// What the next batch must follow.
    tail: Option<Predecessor>,
    /// Whether a batch left without the receiver being known to have taken all of it.
    lost_track: bool,
    /// The memory of the batches that callers still wait on.
    pending_bytes: usize,
    /// Messages below this number are no newer than one that was reported as sent.
    sent_below: u64,
    /// When a majority last stored one of its rounds.
    progress_at: Tick,
    seal: LaneSeal,
    permits: Permits,
    /// Whether its recipient has left the network since it was opened.
    is_unlisted: bool,
    is_failed: bool,
    is_closed: bool,
}

/// A message that a lane has taken.
pub(crate) struct Submitted {
    pub number: u64,
    /// The memory that it takes.
    pub cost: usize,
    pub opens_batch: bool,
}

impl LaneState {
    /// A lane whose first message is to follow `after`.
    pub(crate) fn open(
        network: &Network,
        key: LaneKey,
        to: Address,
        options: LaneOptions,
        after: Option<Predecessor>,
    ) -> Result<Self, SendError> {
        let limit = network.limits.max_ttl;
        if !network.agents.contains(&to.agent) {
            return Err(SendError::UnknownAgent(to.agent));
        }
        if !(Duration::from_millis(1)..=limit).contains(&options.ttl.unwrap_or(network.limits.ttl))
        {
            return Err(SendError::BadTtl { limit });
        }
        Ok(Self {
            key,
            to,
            // A strict lane answers for its own messages only.
            tail: after.filter(|_| !options.strict),
            options,
            batches: BTreeMap::new(),
            next_number: 0,
            uncut_from: 0,
            lost_track: false,
            pending_bytes: 0,
            sent_below: 0,
            progress_at: Tick::ZERO,
            seal: LaneSeal::default(),
            permits: Permits::default(),
            is_unlisted: false,
            is_failed: false,
            is_closed: false,
        })
    }

    /// Adds a message to the last batch if that can take it, or else to a new one.
    pub(crate) fn submit(
        &mut self,
        now: Now,
        network: &Network,
        identity: Option<&SigningIdentity>,
        content: &Content,
        lag: Duration,
    ) -> Result<Submitted, SendError> {
        let completed = self.complete_call(now, network, identity, content, lag);
        let content = completed.as_ref().unwrap_or(content);
        check_size(network, content)?;
        if self.is_failed {
            return Err(SendError::LaneFailed);
        }
        if self.is_unlisted {
            return Err(SendError::UnknownAgent(self.to.agent.clone()));
        }
        let number = self.next_number;
        // A batch times out with its newest message, so it takes none that would keep its oldest
        // waiting much too long.
        let slack = self.options.timeout / 16;
        if network.cloak.cover.is_none()
            && let Some((first, batch)) = self.batches.iter_mut().next_back()
            && first + u64::from(batch.count()) == number
            && now.tick.saturating_sub(batch.opened_at()) <= slack
            && let Some(cost) = batch.push(now.tick, content)
        {
            self.next_number += 1;
            self.pending_bytes += cost;
            return Ok(Submitted { number, cost, opens_batch: false });
        }
        let cost = self.add_batch(Batch::new(now.tick, content, network.cloak.padding as usize));
        Ok(Submitted { number, cost, opens_batch: true })
    }

    /// Adds an empty message to fill a slot of cover traffic, and returns what that costs. From
    /// here on it is treated exactly as a real one is.
    pub(crate) fn submit_cover(&mut self, now: Tick, network: &Network) -> usize {
        self.add_batch(Batch::cover(now, network.cloak.padding as usize))
    }

    /// Cuts the lane's next round, and returns it with the first number of its batch. The round is
    /// missing if there is no key to protect it with.
    pub(crate) fn cut(
        &mut self,
        now: Now,
        network: &Network,
        identity: Option<&mut SigningIdentity>,
        lag: Duration,
    ) -> Option<(u64, Option<CutRound>)> {
        // Whether a round names a predecessor would show that a real message had been rejected.
        self.lost_track |= network.cloak.cover.is_some();
        let (&first, batch) = self.batches.range(self.uncut_from..).next()?;
        let fields = batch.last().is_none().then(|| self.fields(now, network, first, batch, lag));
        let batch = self.batches.get_mut(&first)?;
        if let Some(fields) = fields {
            batch.set_fields(fields);
            if !self.options.unordered {
                self.tail = batch.last();
            }
        }
        let (mut fields, body) = batch.cut()?;
        if batch.is_wholly_cut() {
            self.uncut_from = first + u64::from(batch.count());
        }
        let compressed = network.compress.then(|| compress(&body)).flatten();
        fields.flags = fields.flags.with(Flags::COMPRESSED, compressed.is_some());
        let body = compressed.unwrap_or(body);
        let round = match network.protection {
            Protection::Quorum => Some((Vote::carrying(fields, body), None)),
            _ => identity.and_then(|own| self.seal.protect(own, network, fields, body)),
        };
        Some((first, round))
    }

    /// Gives `result` to the messages in `range` of a batch that have no outcome yet.
    pub(crate) fn report(
        &mut self,
        first: u64,
        range: Range<usize>,
        result: &Result<Report, SendError>,
        outcomes: &mut VecDeque<Outcome>,
    ) {
        let Some(batch) = self.batches.get_mut(&first) else { return };
        for run in batch.mark_reported(range) {
            let numbers = first + run.start as u64..first + run.end as u64;
            let mut anchor = None;
            if let Ok(report) = result
                && self.options.is_followed()
                && numbers.end > self.sent_below
            {
                self.sent_below = numbers.end;
                let last = batch.last().filter(|_| !report.delivered);
                anchor = Some(last.map(|last| Predecessor { number: numbers.end - 1, ..last }));
            }
            // Cover anchors the next lane as a real message would, and has no caller.
            let numbers = if batch.is_cover() { 0..0 } else { numbers };
            outcomes.push_back(Outcome {
                lane: self.key.id,
                numbers,
                result: result.clone(),
                anchor,
            });
        }
    }

    /// Gives a message up without an outcome, and returns the first number of its batch.
    pub(crate) fn withdraw(&mut self, number: u64) -> Option<u64> {
        let (&first, batch) = self.batches.range_mut(..=number).next_back()?;
        let at = Some((number - first) as usize).filter(|&at| at < batch.count() as usize)?;
        batch.mark_reported(at..at + 1);
        Some(first)
    }

    /// No caller waits on a batch any more. Returns it, if one did until now.
    pub(crate) fn end_pending(&mut self, first: u64) -> Option<&Batch> {
        let batch = self.batches.get_mut(&first)?;
        batch.end_pending().then_some(())?;
        self.pending_bytes -= batch.cost();
        Some(batch)
    }

    /// Takes a batch out, and sees that no later one waits for it in vain.
    pub(crate) fn remove(&mut self, first: u64) -> Option<Batch> {
        let batch = self.batches.remove(&first)?;
        let Some(last) = batch.last().filter(|_| !self.options.unordered) else {
            return Some(batch);
        };
        if batch.stored_at().is_none() {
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
        if !self.lost_track && self.batches.values().next().is_none_or(|next| next.last().is_none())
        {
            self.tail = None;
        }
        Some(batch)
    }

    /// Passes to another network, with all its batches.
    pub(crate) fn renumber(
        &mut self,
        now: Tick,
        to: &Network,
        sets: RouteSets,
        renumbering: &Renumbering,
        windows: &mut [Window],
    ) {
        self.is_unlisted = !to.agents.contains(&self.to.agent);
        for batch in self.batches.values_mut() {
            batch.renumber(now, to, sets, renumbering, windows);
            if renumbering.replaces_current_set() && batch.is_pending() {
                // The new relays get the whole of the timeout.
                self.progress_at = now;
            }
        }
    }

    /// The batches that have been sent and hold any of a receipt's messages, the earliest first.
    pub(crate) fn touched_by(&self, receipt: &Receipt) -> Vec<u64> {
        let Range { start, end } = receipt.numbers;
        let mut touched: Vec<_> = (self.batches.range(..end).rev())
            .take_while(|(first, batch)| *first + u64::from(batch.count()) > start)
            .filter_map(|(&first, batch)| batch.last().is_some().then_some(first))
            .collect();
        touched.reverse();
        touched
    }

    /// Makes the next round follow `tail`, and on an unordered lane every later one too.
    pub(crate) fn start_after(&mut self, tail: Option<Predecessor>) {
        self.tail = tail;
    }

    pub(crate) fn handle_new_keys(&mut self) {
        self.permits.forget_given();
    }

    pub(crate) fn note_progress(&mut self, at: Tick) {
        self.progress_at = self.progress_at.max(at);
    }

    /// It takes no more messages, because one has been lost.
    pub(crate) fn fail(&mut self) {
        self.is_failed = true;
    }

    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(crate) fn id(&self) -> LaneId {
        self.key.id
    }

    pub(crate) fn key(&self) -> &LaneKey {
        &self.key
    }

    pub(crate) fn to(&self) -> &Address {
        &self.to
    }

    pub(crate) fn options(&self) -> &LaneOptions {
        &self.options
    }

    pub(crate) fn tail(&self) -> Option<Predecessor> {
        self.tail
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(crate) fn progress_at(&self) -> Tick {
        self.progress_at
    }

    pub(crate) fn batch(&self, first: u64) -> Option<&Batch> {
        self.batches.get(&first)
    }

    pub(crate) fn batch_mut(&mut self, first: u64) -> Option<&mut Batch> {
        self.batches.get_mut(&first)
    }

    /// Its batches from a number on, each with its first number.
    pub(crate) fn batches_from(&self, number: u64) -> impl Iterator<Item = (u64, &Batch)> {
        self.batches.range(number..).map(|(&first, batch)| (first, batch))
    }

    pub(crate) fn batches_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.batches.values_mut()
    }

    /// The first number of the next batch to be cut.
    pub(crate) fn next_uncut(&self) -> Option<u64> {
        self.batches_from(self.uncut_from).next().map(|(first, _)| first)
    }

    pub(crate) fn is_next_small(&self) -> bool {
        self.batches_from(self.uncut_from).next().is_none_or(|(_, next)| next.cost() <= SMALL_COST)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.pending_bytes < PENDING_BYTES
    }

    /// Whether it can still be given messages, and so needs cover traffic while it has none.
    pub(crate) fn is_open(&self) -> bool {
        !self.is_closed && !self.is_failed
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_closed && self.batches.is_empty()
    }

    /// Whether a caller's message has yet to be stored as [`Wait::Stored`] asks, or at least by a
    /// majority if the lane waits for more.
    pub(crate) fn has_unstored(&self) -> bool {
        let mut pending =
            self.batches.values().rev().filter(|it| it.is_pending() && !it.is_cover());
        pending.any(|batch| batch.stored_at().is_none() || self.options.wait == Wait::Stored)
    }

    /// Whether this is a strict lane, and the batch before `first` has no outcome yet.
    pub(crate) fn is_strictly_behind(&self, first: u64) -> bool {
        let before = self.batches.range(..first).next_back();
        self.options.strict && before.is_some_and(|(_, batch)| batch.is_pending())
    }

    /// On a strict lane, the batch after `first`, if its report may have been waiting for that one's.
    pub(crate) fn held_up_by(&self, first: u64) -> Option<u64> {
        if !self.options.strict || self.batch(first).is_some_and(Batch::is_pending) {
            return None;
        }
        let (next, batch) = self.batches_from(first + 1).next()?;
        batch.is_pending().then_some(next)
    }

    pub(crate) fn is_unlisted(&self) -> bool {
        self.is_unlisted
    }

    /// The bytes of its batches' bodies that a majority of `quorum` has stored.
    pub(crate) fn bytes_stored_by(&self, quorum: Quorum) -> u64 {
        self.batches.values().map(|batch| batch.bytes_stored_by(quorum)).sum()
    }

    fn add_batch(&mut self, batch: Batch) -> usize {
        let cost = batch.cost();
        self.pending_bytes += cost;
        self.batches.insert(self.next_number, batch);
        self.next_number += 1;
        cost
    }

    fn ttl(&self, network: &Network) -> Duration {
        self.options.ttl.unwrap_or(network.limits.ttl).min(network.limits.max_ttl)
    }

    /// Adds what a call's message needs of its sender: a deadline by the relays' clocks, which are
    /// `lag` ahead, and a permit for the reply. A reply's own permit moves to the round's header.
    /// It is `None` if the message needs nothing.
    fn complete_call(
        &mut self,
        now: Now,
        network: &Network,
        identity: Option<&SigningIdentity>,
        content: &Content,
        lag: Duration,
    ) -> Option<Content> {
        let Some(reply_to) = &content.reply_to else {
            self.permits.show(content.permit.clone()?);
            return Some(Content { permit: None, ..content.clone() });
        };
        let identity = identity.filter(|_| network.policy.limits_talk());
        if identity.is_none() && lag.is_zero() {
            return None;
        }
        let mut content = content.clone();
        if let Some(CallHeader::Request { deadline, .. }) = &mut content.call {
            *deadline = *deadline + lag;
        }
        // A call that has a key goes on after its caller's timeout.
        let outlives = content.key().map_or(Duration::ZERO, |_| network.limits.ttl);
        let span = self.ttl(network).max(outlives);
        let give = |own| self.permits.give(own, network, &self.to.agent, reply_to, now.wall, span);
        content.permit = identity.map(give).map(Box::new);
        Some(content)
    }

    /// The header of a batch whose first round is being cut.
    fn fields(
        &self,
        now: Now,
        network: &Network,
        first: u64,
        batch: &Batch,
        lag: Duration,
    ) -> HeaderFields {
        let extensions = [self.permits.round_extension(), self.options.dead_letter_extension()];
        HeaderFields {
            flags: Flags::default()
                .with(Flags::UNHURRIED, self.options.unhurried)
                .with(Flags::UNORDERED, self.options.unordered)
                .with(Flags::VOLATILE, self.options.volatile)
                .with(Flags::STRICT, self.options.strict),
            suite: 0,
            key_id: 0,
            network: network.id,
            lane: self.key.clone(),
            to: self.to.clone(),
            first,
            count: batch.count(),
            part: 0,
            parts: batch.parts(),
            body_len: 0,
            sent_at: now.wall,
            expires_at: now.wall + (self.ttl(network) + lag).min(network.limits.max_ttl),
            after: self.tail,
            extensions: extensions.into_iter().flatten().collect(),
        }
    }
}

/// Refuses a message that would stand out from cover traffic by its size, or that is too large.
fn check_size(network: &Network, content: &Content) -> Result<(), SendError> {
    let size = content.payload.bytes().len() as u64;
    if network.cloak.cover.is_some() {
        let mut head = Vec::new();
        body::put_record_head(&mut head, content);
        let framing = (body::PREFIX_LEN + head.len()) as u64;
        let limit = u64::from(network.cloak.padding).saturating_sub(framing);
        if size > limit {
            return Err(SendError::TooLargeForCover { size, limit });
        }
    }
    check_max_message(size, network.limits.max_message)
}
