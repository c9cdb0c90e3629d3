//! What becomes of the messages in an agent's streams: votes, receipts, or rubbish to delete.

use bytes::Bytes;
use mirrornet_common::{Body, Frame, Name, Now, Timestamp, Vote};

use super::{Incoming, Session, holdings::Place};
use crate::layout::{self, Bin};

impl Session {
    /// The server has stored a message, and says so on `subject` with its headers.
    pub fn handle_announced(&mut self, now: Now, subject: &str, message: Incoming) {
        self.heard_at = now.tick;
        let origin = layout::origin(subject, layout::NEW, &self.me);
        let (Some((bin, from)), Some(seq)) = (origin, message.seq) else { return };
        if self.cursors[bin as usize].is_following() {
            self.cursors[bin as usize].handle_announced(seq);
            self.found(now, (bin, seq), Some(from), message.frame, None);
        }
    }

    pub(super) fn scanned(&mut self, now: Now, bin: Bin, from: u64, message: Incoming) -> bool {
        let Some(seq) = message.seq else { return false };
        self.cursors[bin as usize].handle_found(from, Some((seq, message.payload.len())));
        self.found(now, (bin, seq), self.publisher(&message), message.frame, Some(message.payload));
        true
    }

    pub(super) fn fetched(&mut self, place: Place, message: Incoming) -> bool {
        let vote = self.round(self.publisher(&message), message.frame, Some(&message.payload));
        match vote {
            Some(vote) if vote.body == Body::Held => self.vote(vote, Some(message.payload)),
            _ => self.delete(place),
        }
        true
    }

    pub(super) fn read_from_the_start(&mut self) {
        self.cursors[..2].iter_mut().for_each(|cursor| cursor.read_from(1));
    }

    pub(super) fn sweep(&mut self, now: Now) {
        self.holdings.expired(self.horizon(now)).into_iter().for_each(|place| self.delete(place));
        if self.overflowed && self.holdings.len() <= self.capacity() / 2 {
            self.overflowed = false;
            self.read_from_the_start();
        }
    }

    /// `payload` is `None` for an announcement.
    fn found(
        &mut self,
        now: Now,
        place: Place,
        from: Option<Name>,
        frame: Option<String>,
        payload: Option<Bytes>,
    ) {
        if place.0 == Bin::Receipts {
            let receipt = || layout::unpack_receipt(&frame?, &from?, &self.me);
            return self.frames.extend(receipt().map(Frame::Receipt));
        }
        if self.holdings.has(place) {
            return;
        }
        let vote = self.round(from, frame, payload.as_ref());
        let Some(vote) = vote.filter(|vote| vote.header.expires_at >= self.horizon(now)) else {
            return self.delete(place);
        };
        let (header, is_carried) = (&vote.header, vote.body == Body::Held);
        let (credit, unsettled) =
            (self.inboxes.get(&header.to.inbox).copied(), self.holdings.unsettled(header));
        // As at a relay, the first round with an id is the one that the route votes for.
        let is_first = self.holdings.copies(&header.round()).next().is_none();
        if unsettled.is_empty() {
            self.delete(place);
        } else if credit.is_none() {
            self.holdings.note_stray(now.wall, place, header.expires_at);
        } else if self.holdings.len() >= self.capacity() {
            self.overflowed = true;
            return;
        } else {
            self.holdings.insert(place, header, is_carried, unsettled);
        }
        if let Some(credit) = credit.filter(|_| is_first) {
            self.vote(vote, payload.filter(|body| is_carried && body.len() as i64 <= credit));
        }
    }

    fn vote(&mut self, mut vote: Vote, body: Option<Bytes>) {
        let Some(credit) = self.inboxes.get_mut(&vote.header.to.inbox) else { return };
        if let Some(body) = body {
            *credit = credit.saturating_sub(body.len() as i64);
            // A copy, since the receiver counts only these bytes and they share a larger buffer.
            vote.body = Body::Attached(Bytes::copy_from_slice(&body));
        }
        self.frames.push_back(Frame::Vote(vote));
    }

    /// The round in a message, if a relay would have taken it from `from`.
    fn round(
        &self,
        from: Option<Name>,
        frame: Option<String>,
        payload: Option<&Bytes>,
    ) -> Option<Vote> {
        let vote = layout::unpack_round(&frame?, &from?, &self.me)?;
        let len = if vote.body == Body::Held { vote.header.body_len as usize } else { 0 };
        payload.is_none_or(|payload| payload.len() == len).then_some(vote)
    }

    fn publisher(&self, message: &Incoming) -> Option<Name> {
        Some(layout::origin(message.subject.as_ref()?, layout::PUT, &self.me)?.1)
    }

    /// Rounds that expired before this are deleted.
    fn horizon(&self, now: Now) -> Timestamp {
        Timestamp(now.wall.0.saturating_sub((Timestamp(0) + self.network.limits.max_skew).0))
    }

    /// The most rounds that are kept track of, at about 400 bytes each: as many as the receiver
    /// takes votes for.
    fn capacity(&self) -> usize {
        let (limits, agents) = (&self.network.limits, self.network.agents.len() as u64);
        limits.relay_rounds.min(limits.mailbox_rounds.saturating_mul(agents)) as usize
    }
}
