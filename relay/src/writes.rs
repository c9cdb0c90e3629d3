//! What is still to be written to disk, and when: one group commit at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{Flags, Header, Name, Tick, Vote};

use crate::{
    interface::{DiskJob, Seq},
    quota::size,
};

/// How long a write waits for a receipt that would make it needless, when the receiver is online.
const ONLINE_DELAY: Duration = Duration::from_millis(2);
/// The same when the lane has had a receipt within this time, so that another is likely.
const FLOWING_DELAY: Duration = Duration::from_millis(25);
/// The same again when the sender has this much unsynced. It is then streaming rather than waiting
/// on each message, its receipts are further behind, and its writes are the ones that cost.
/// It is also the delay for a round that says that nobody waits for it.
const STREAMING_DELAY: Duration = Duration::from_millis(250);
const STREAMING_BYTES: u64 = 256 << 10;
/// The most bytes in one commit, give or take a round.
const COMMIT_BYTES: u64 = 4 << 20;
/// With this much unsynced in memory, nothing waits for a receipt to save it the write.
const HURRY_BYTES: u64 = 16 << 20;
/// With this much unsynced in memory, the relay stops reading from the agents that have a part in
/// it, until the disk catches up. Each connection can add one round before it is paused.
const PAUSE_BYTES: u64 = 32 << 20;
/// Deletions wait this long for others to share their commit. Losing one to a crash costs only a repeated receipt.
const DELETE_DELAY: Duration = Duration::from_millis(200);
/// The most deletions in one commit. It is halved each time they fail, since on a full disk even
/// deleting needs room, and grows back as they succeed.
const COMMIT_DELETES: usize = 4096;
/// The most records that one commit writes again.
const COMMIT_REWRITES: usize = 4096;
/// After a failed commit, rounds are refused for this long before the disk is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long after a failed commit the relay tells agents that its disk is failing.
const FAILING_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct WriteQueue {
    /// Each round that is not synced yet, with when it is due. `None` while it is being written.
    unsynced: BTreeMap<Seq, Option<Tick>>,
    due: BTreeSet<(Tick, Seq)>,
    bytes: u64,
    bytes_by_sender: BTreeMap<Name, u64>,
    /// The rounds that have got other shares since their records were written, and the other
    /// records that are to be written.
    rewrites: BTreeSet<Seq>,
    deletes: Vec<Seq>,
    deletes_due: Tick,
    delete_halvings: u32,
    writing: Option<RunningCommit>,
    /// Until when the disk is left alone after a failed commit, and why that failed.
    failure: Option<(Tick, String)>,
    failed_at: Option<Tick>,
    is_stopping: bool,
    was_congested: bool,
}

/// What the running commit writes and deletes.
#[derive(Debug, Default)]
struct RunningCommit {
    puts: Vec<Seq>,
    rewrites: BTreeSet<Seq>,
    deletes: Vec<Seq>,
}

impl WriteQueue {
    /// How long a round's write waits for an online receiver's receipt.
    pub(crate) fn delay(&self, now: Tick, round: &Header, last_receipt: Option<Tick>) -> Duration {
        if round.flags.has(Flags::UNHURRIED) {
            return STREAMING_DELAY;
        }
        let is_streaming = self.unsynced_bytes(&round.lane.sender) >= STREAMING_BYTES;
        let delay = if is_streaming { STREAMING_DELAY } else { FLOWING_DELAY };
        if last_receipt.is_some_and(|at| now < at + delay) { delay } else { ONLINE_DELAY }
    }

    pub(crate) fn add(&mut self, seq: Seq, vote: &Vote, due: Tick) {
        self.unsynced.insert(seq, Some(due));
        self.due.insert((due, seq));
        self.bytes += size(vote);
        *self.bytes_by_sender.entry(vote.header.lane.sender.clone()).or_default() += size(vote);
    }

    /// A round has other shares. If it is still waiting, it will be written with those anyway.
    pub(crate) fn rewrite(&mut self, seq: Seq) {
        if !matches!(self.unsynced.get(&seq), Some(Some(_))) {
            self.rewrites.insert(seq);
        }
    }

    /// A round is no longer stored. If it is still waiting, the disk never hears of it.
    pub(crate) fn remove(&mut self, now: Tick, seq: Seq, vote: &Vote) {
        self.rewrites.remove(&seq);
        match self.mark_synced(seq, vote) {
            Some(due) => drop(self.due.remove(&(due, seq))),
            None => self.delete(now, seq),
        }
    }

    /// A record that is not a round's is written at once, and tried again until the disk takes it.
    pub(crate) fn add_record(&mut self, seq: Seq) {
        self.rewrites.insert(seq);
    }

    pub(crate) fn remove_record(&mut self, now: Tick, seq: Seq) {
        self.rewrites.remove(&seq);
        self.delete(now, seq);
    }

    pub(crate) fn delete(&mut self, now: Tick, seq: Seq) {
        if self.deletes.is_empty() {
            self.deletes_due = now + DELETE_DELAY;
        }
        self.deletes.push(seq);
    }

    /// Stops counting a round as unsynced. Returns when it was due, if it was still waiting.
    pub(crate) fn mark_synced(&mut self, seq: Seq, vote: &Vote) -> Option<Tick> {
        let due = self.unsynced.remove(&seq)?;
        self.bytes -= size(vote);
        *self.bytes_by_sender.get_mut(&vote.header.lane.sender)? -= size(vote);
        due
    }

    pub(crate) fn is_unsynced(&self, seq: Seq) -> bool {
        self.unsynced.contains_key(&seq)
    }

    /// Whether the disk has a round as it now is.
    pub(crate) fn is_current(&self, seq: Seq) -> bool {
        let is_being_rewritten = self.writing.as_ref().is_some_and(|it| it.rewrites.contains(&seq));
        !(self.is_unsynced(seq) || self.rewrites.contains(&seq) || is_being_rewritten)
    }

    fn is_congested(&self) -> bool {
        self.bytes >= PAUSE_BYTES
    }

    /// Whether the disk has caught up since the last call, so that paused agents may go on.
    pub(crate) fn has_caught_up(&mut self) -> bool {
        let was_congested = self.was_congested;
        self.was_congested = self.is_congested();
        was_congested && !self.was_congested
    }

    /// Makes everything due at once, from now on.
    pub(crate) fn stop_delaying(&mut self) {
        self.is_stopping = true;
    }

    /// Whether `agent` must wait for the disk before it puts more.
    pub(crate) fn pauses(&self, agent: &Name) -> bool {
        self.is_congested() && self.unsynced_bytes(agent) > 0
    }

    fn unsynced_bytes(&self, sender: &Name) -> u64 {
        self.bytes_by_sender.get(sender).copied().unwrap_or(0)
    }

    /// Why the disk is not to be tried just now.
    pub(crate) fn failure(&self, now: Tick) -> Option<&str> {
        self.failure.as_ref().filter(|(until, _)| now < *until).map(|(_, why)| why.as_str())
    }

    /// Whether a commit has failed lately. On a full disk, small ones still succeed in between.
    pub(crate) fn is_failing(&self, now: Tick) -> bool {
        self.failed_at.is_some_and(|at| now < at + FAILING_FOR)
    }

    /// Starts the next commit, if one is due. `vote` looks a round up, and `record` any other.
    pub(crate) fn start(
        &mut self,
        now: Tick,
        vote: impl Fn(Seq) -> Option<Vote>,
        record: impl Fn(Seq) -> Option<Bytes>,
    ) -> Option<DiskJob> {
        let hurry = self.is_stopping || self.bytes >= HURRY_BYTES;
        if self.writing.is_some() || (self.next_due()? > now && !hurry) {
            return None;
        }
        let mut puts = Vec::new();
        let mut bytes = 0;
        // After a failure, deletions go first and alone: they may be what makes room.
        let only_deletes = self.failure.is_some() && !self.deletes.is_empty();
        while let Some(&(due, seq)) = self.due.first() {
            if only_deletes || bytes >= COMMIT_BYTES || (due > now && !hurry) {
                break;
            }
            self.due.pop_first();
            self.unsynced.insert(seq, None);
            puts.extend(vote(seq).inspect(|vote| bytes += size(vote)).map(|vote| (seq, vote)));
        }
        let most = self.deletes.len().min(COMMIT_DELETES >> self.delete_halvings);
        let deletes: Vec<_> = self.deletes.drain(..most).collect();
        let most = if only_deletes { 0 } else { COMMIT_REWRITES };
        let commit = self.writing.insert(RunningCommit {
            puts: puts.iter().map(|(seq, _)| *seq).collect(),
            rewrites: iter::from_fn(|| self.rewrites.pop_first()).take(most).collect(),
            deletes: deletes.clone(),
        });
        puts.extend(commit.rewrites.iter().filter_map(|&seq| Some((seq, vote(seq)?))));
        let records = commit.rewrites.iter().filter_map(|&seq| Some((seq, record(seq)?))).collect();
        Some(DiskJob::Write { puts, records, deletes })
    }

    /// Ends the running commit, and returns the new rounds that were in it, and those that it has
    /// written again. New rounds that were waiting behind a failed commit share its fate, so that a
    /// broken disk is not tried again without pause.
    pub(crate) fn finish(
        &mut self,
        now: Tick,
        result: &Result<(), String>,
    ) -> (Vec<Seq>, BTreeSet<Seq>) {
        let RunningCommit { mut puts, mut rewrites, deletes } =
            self.writing.take().unwrap_or_default();
        if result.is_err() {
            self.rewrites.append(&mut rewrites);
        }
        self.failure = result.clone().err().map(|why| (now + RETRY_DELAY, why));
        self.failed_at = result.is_err().then_some(now).or(self.failed_at);
        if result.is_ok() {
            self.delete_halvings = self.delete_halvings.saturating_sub(1);
        } else if !deletes.is_empty() {
            self.delete_halvings = (COMMIT_DELETES / deletes.len().div_ceil(2)).ilog2();
            self.deletes.extend(deletes);
            self.deletes_due = now + RETRY_DELAY;
        }
        puts.extend(self.due.iter().map(|&(_, seq)| seq).take_while(|_| result.is_err()));
        (puts, rewrites)
    }

    /// When the next commit can start.
    pub(crate) fn next_due(&self) -> Option<Tick> {
        let deletes = (!self.deletes.is_empty()).then_some(self.deletes_due);
        let puts = self.due.first().map(|&(due, _)| due);
        let retry_at = self.failure.as_ref().map_or(Tick::ZERO, |&(until, _)| until);
        let rewrites = (!self.rewrites.is_empty()).then_some(retry_at);
        [deletes, puts, rewrites].into_iter().flatten().min().filter(|_| self.writing.is_none())
    }
}
