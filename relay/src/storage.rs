//! A relay's mail from its admission to its removal. Every change to a round goes through here, so
//! that memory, the disk and the record of fates stay in step.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Flags, Network, Now, Receipt, Tick, Timestamp, Vote,
    frame::{Code, Reason, query::Fate},
};
use mirrornet_transport::ConnId;

use crate::{
    clock::ConfirmedTime,
    expired::Expired,
    fates::Fates,
    interface::{DiskJob, Seq},
    mailboxes::{Mailboxes, StoredRound},
    metrics::Removals,
    progress::ProgressRecords,
    receipts::RecentReceipts,
    send_times::SendTimes,
    settled::SettledReceipts,
    writes::WriteQueue,
};

#[derive(Debug, Default)]
pub(crate) struct Storage {
    mailboxes: Mailboxes,
    writes: WriteQueue,
    progress: ProgressRecords,
    settled: SettledReceipts,
    fates: Fates,
    send_times: SendTimes,
    time: ConfirmedTime,
    expired: Expired,
    removals: Removals,
}

impl Storage {
    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.mailboxes
    }

    pub(crate) fn writes(&self) -> &WriteQueue {
        &self.writes
    }

    pub(crate) fn settled(&self) -> &SettledReceipts {
        &self.settled
    }

    pub(crate) fn fates(&self) -> &Fates {
        &self.fates
    }

    pub(crate) fn send_times(&self) -> &SendTimes {
        &self.send_times
    }

    pub(crate) fn removals(&self) -> Removals {
        self.removals
    }

    // What was on disk at the start.

    /// Notes a key that is in use on disk.
    pub(crate) fn restore_seq(&mut self, seq: Seq) {
        self.mailboxes.restore_seq(seq);
    }

    /// Takes back a round, and says whether it was new. A second copy is deleted.
    pub(crate) fn restore_round(&mut self, seq: Seq, vote: Vote) -> bool {
        let sent_at = vote.header.sent_at;
        self.time.restore(sent_at);
        let is_new = self.mailboxes.restore(seq, vote);
        if is_new {
            self.send_times.add(sent_at);
        } else {
            self.writes.delete(Tick::ZERO, seq);
        }
        is_new
    }

    /// Takes back the `record` that has a bit for each settled message of a `round`.
    pub(crate) fn restore_progress(&mut self, record: Seq, round: Seq, settled: &[u64]) {
        let Self { progress, mailboxes, writes, .. } = self;
        if progress.restore(record, round, settled, mailboxes, writes) {
            self.discard(Tick::ZERO, round);
        }
    }

    // Rounds that come.

    /// Gives a fate to some messages of a round that has yet to be admitted, and says whether that
    /// leaves none.
    pub(crate) fn settle_new(
        &mut self,
        round: &mut StoredRound,
        numbers: &Range<u64>,
        fate: &Fate,
    ) -> bool {
        self.fates.note(round, numbers, fate);
        round.settle(numbers)
    }

    /// Counts a round whose receipts all came before it did, and which is therefore never stored.
    pub(crate) fn count_settled_new(&mut self) {
        self.removals.settled += 1;
    }

    /// Stores a new round if the disk and the quotas allow it, and queues it for the disk.
    /// `has_reader` is whether its address has a subscriber.
    pub(crate) fn admit(
        &mut self,
        now: Tick,
        network: &Network,
        round: StoredRound,
        has_reader: bool,
        receipts: &RecentReceipts,
    ) -> Result<(), Reason> {
        let is_volatile = round.vote().header.flags.has(Flags::VOLATILE);
        if let Some(why) = self.writes.failure(now).filter(|_| !is_volatile) {
            return Err(Reason::new(Code::DISK, why));
        }
        let (seq, vote) = self.mailboxes.admit(now, network, round, has_reader)?;
        receipts.for_round(&vote.header).for_each(|it| self.settled.add_partial(it));
        if !is_volatile {
            let last_receipt = receipts.latest(&vote.header);
            let delay = has_reader.then(|| self.writes.delay(now, &vote.header, last_receipt));
            self.writes.add(seq, vote, now + delay.unwrap_or_default());
        }
        Ok(())
    }

    /// Takes another copy of a stored round, and says whether to vote on it again.
    pub(crate) fn merge(&mut self, conn: ConnId, seq: Seq, vote: &Vote) -> Result<bool, Reason> {
        let Some(round) = self.mailboxes.get_mut(seq) else { return Ok(false) };
        if !round.is_same_as(vote) {
            return Err(Reason::new(Code::CONFLICT, "a different round already has this id"));
        }
        round.add_origin(conn);
        let has_new_shares = round.update_shares(&vote.shares)?;
        if has_new_shares && !vote.header.flags.has(Flags::VOLATILE) {
            self.writes.rewrite(seq);
        }
        // Receipts may have gone to the old connection. Voting again brings them back.
        Ok(has_new_shares || round.is_partly_settled())
    }

    // Rounds that go.

    /// Takes a receiver's receipt, and returns the connections that its rounds came on.
    pub(crate) fn settle(&mut self, now: Tick, receipt: &Receipt, fate: &Fate) -> BTreeSet<ConnId> {
        let mut origins = BTreeSet::new();
        let mut is_partial = false;
        let mut is_unordered = false;
        for seq in self.mailboxes.touched_by(receipt) {
            let Some(round) = self.mailboxes.get(seq) else { continue };
            origins.extend(round.origins());
            is_unordered |= round.vote().header.flags.has(Flags::UNORDERED);
            is_partial |= !self.settle_round(now, seq, &receipt.numbers, fate);
        }
        if is_partial {
            self.settled.add_partial(receipt);
        }
        if !is_unordered {
            self.settled.add_last(now, receipt);
        }
        origins
    }

    /// Gives a fate to some messages of a round, and says whether the round has gone.
    pub(crate) fn settle_round(
        &mut self,
        now: Tick,
        seq: Seq,
        numbers: &Range<u64>,
        fate: &Fate,
    ) -> bool {
        let Some(round) = self.mailboxes.get(seq) else { return true };
        self.fates.note(round, numbers, fate);
        let is_volatile = round.vote().header.flags.has(Flags::VOLATILE);
        let is_settled = self.mailboxes.settle(seq, numbers);
        if is_settled {
            self.removals.settled += 1;
            self.discard(now, seq);
        } else if !is_volatile {
            self.progress.note_receipt(now, seq);
        }
        is_settled
    }

    /// An agent's clock is within `max_skew` of the relay's.
    pub(crate) fn confirm_time(&mut self, now: Now) {
        self.time.confirm(now);
    }

    /// Leaves what has expired by now out of the depths of queues.
    pub(crate) fn update_depths(&mut self, now: Now) {
        self.mailboxes.set_time(self.time.advance(now));
    }

    /// Removes the rounds that expired over `max_skew` ago, and has the progress of the rest written
    /// if that is due. Returns the confirmed time.
    pub(crate) fn sweep(&mut self, now: Now, max_skew: Duration) -> Timestamp {
        let time = self.time.advance(now);
        while let Some((expires_at, seq)) = self.mailboxes.next_to_expire()
            && expires_at + max_skew < time
        {
            self.expire(now.tick, seq);
        }
        self.mailboxes.set_time(time);
        self.progress.write_due(now.tick, &mut self.mailboxes, &mut self.writes);
        time
    }

    pub(crate) fn take_expired(&mut self) -> Expired {
        std::mem::take(&mut self.expired)
    }

    fn expire(&mut self, now: Tick, seq: Seq) {
        let Some(round) = self.discard(now, seq) else { return };
        self.removals.expired += 1;
        self.fates.note(&round, &round.vote().header.numbers(), &Fate::Expired);
        if let messages @ 1.. = round.unsettled() {
            self.removals.expired_messages += messages;
            self.expired.note(&round.vote().header, messages);
        }
    }

    /// Removes a round from memory, and from the disk or the queue for it.
    pub(crate) fn discard(&mut self, now: Tick, seq: Seq) -> Option<Box<StoredRound>> {
        let round = self.mailboxes.remove(seq)?;
        let vote = round.vote();
        self.progress.remove(now, seq, &mut self.writes);
        if round.is_partly_settled() {
            let needs = |receipt: &Receipt| !self.mailboxes.touched_by(receipt).is_empty();
            self.settled.remove_partial(&vote.header, needs);
        }
        if !vote.header.flags.has(Flags::VOLATILE) {
            if !self.writes.is_unsynced(seq) {
                self.send_times.remove(vote.header.sent_at);
            }
            self.writes.remove(now, seq, vote);
        }
        Some(round)
    }

    // The disk.

    /// Queues a record that another part keeps, and returns its key.
    pub(crate) fn add_record(&mut self) -> Seq {
        let seq = self.mailboxes.take_seq();
        self.writes.add_record(seq);
        seq
    }

    pub(crate) fn remove_record(&mut self, now: Tick, seq: Seq) {
        self.writes.remove_record(now, seq);
    }

    /// Starts the next commit, if one is due. `added` looks up a record of [`Self::add_record`].
    pub(crate) fn start_write(
        &mut self,
        now: Tick,
        added: impl Fn(Seq) -> Option<Bytes>,
    ) -> Option<DiskJob> {
        let vote = |seq| self.mailboxes.get(seq).map(|round| round.vote().clone());
        let record = |seq| self.progress.encode(seq, &self.mailboxes).or_else(|| added(seq));
        self.writes.start(now, vote, record)
    }

    /// Ends the running commit. Returns its new rounds, each of which must now be confirmed or
    /// discarded, and the other records that it has written.
    pub(crate) fn finish_write(
        &mut self,
        now: Tick,
        result: &Result<(), String>,
    ) -> (Vec<Seq>, BTreeSet<Seq>) {
        self.writes.finish(now, result)
    }

    /// A round is on disk for the first time.
    pub(crate) fn confirm_write(&mut self, seq: Seq) {
        let Some(round) = self.mailboxes.get_mut(seq) else { return };
        self.writes.mark_synced(seq, round.vote());
        self.send_times.add(round.vote().header.sent_at);
        round.release_body();
    }

    /// Whether the disk has caught up since the last call, so that paused agents may go on.
    pub(crate) fn has_caught_up(&mut self) -> bool {
        self.writes.has_caught_up()
    }

    /// Makes every write due at once, from now on.
    pub(crate) fn stop_delaying(&mut self) {
        self.progress.write_due(Tick::MAX, &mut self.mailboxes, &mut self.writes);
        self.writes.stop_delaying();
    }
}
