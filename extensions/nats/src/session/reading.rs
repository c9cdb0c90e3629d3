//! What becomes of the messages in an agent's streams: votes, receipts, or rubbish to delete.

use std::time::Duration;

use bytes::Bytes;
use mirrornet_common::{Body, Frame, Name, Now, RoundId, Timestamp, Vote};

use super::{
    Incoming, Session,
    cursor::Cursor,
    holdings::{Mailbox, Place, Stored, mailbox},
};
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

    pub(super) fn fetched(&mut self, now: Now, id: &RoundId, message: Incoming) -> bool {
        let vote = self.round(self.publisher(&message), message.frame, Some(&message.payload));
        match vote {
            Some(vote) if vote.body == Body::Stored => self.vote(vote, Some(message.payload)),
            _ => self.holdings.remove(id).into_iter().for_each(|(at, _)| self.delete(now, at)),
        }
        true
    }

    pub(super) fn read_from_the_start(&mut self) {
        self.passed_over.clear();
        self.cursors[..2].iter_mut().for_each(|cursor| cursor.read_from(1));
    }

    pub(super) fn forget_inbox(&mut self, inbox: &Option<Name>) {
        for (place, expires_at) in self.holdings.take_inbox(inbox) {
            self.strays.insert(place, expires_at);
        }
    }

    /// Deletes what has expired, and scans again if that would find something to do.
    pub(super) fn sweep(&mut self, now: Now) {
        let horizon = self.horizon(now);
        let limits = self.network.limits.clone();
        // The receiver counts even an expired vote for `gap_wait`, so its round keeps its room.
        let mut expired = self
            .holdings
            .take_expired(horizon, before(now.wall, limits.gap_wait.saturating_mul(2)));
        expired.extend(self.strays.take_expired(horizon));
        expired.into_iter().for_each(|place| self.delete(now, place));

        let has_room = |mailbox| {
            self.holdings.len() <= limits.relay_rounds / 2
                && self.holdings.len_of(mailbox) <= limits.mailbox_rounds / 2
        };
        if self.strays.poll_search(horizon) || self.passed_over.iter().any(has_room) {
            self.passed_over.clear();
            self.cursors[..2].iter_mut().for_each(Cursor::read_again);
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
        let vote = self.round(from, frame, payload.as_ref());
        let Some(vote) = vote else { return self.delete(now, place) };
        let header = &vote.header;
        let is_carried = vote.body == Body::Stored;
        let id = header.round();
        let stored = Stored { place, body: is_carried.then_some(header.body_len) };
        // As at a relay, the route votes once on an id.
        if self.holdings.find(&id).is_some() {
            let surplus = self.holdings.choose(&id, stored);
            return surplus.into_iter().for_each(|place| self.delete(now, place));
        }
        if header.expires_at < self.horizon(now) {
            return self.delete(now, place);
        }
        let credit = self.inboxes.get(&header.to.inbox).copied();
        let unsettled = self.holdings.unsettled(header);
        if unsettled.is_empty() {
            self.delete(now, place);
        } else if credit.is_none() {
            self.strays.insert(place, header.expires_at);
        } else if self.is_full_for(&mailbox(header)) {
            self.passed_over.insert(mailbox(header));
            return;
        } else {
            self.strays.remove(place, header.expires_at);
            self.holdings.insert(now.wall, header, stored, unsettled);
        }
        if let Some(credit) = credit {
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
        let len = if vote.body == Body::Stored { vote.header.body_len as usize } else { 0 };
        payload.is_none_or(|payload| payload.len() == len).then_some(vote)
    }

    fn publisher(&self, message: &Incoming) -> Option<Name> {
        Some(layout::origin(message.subject.as_ref()?, layout::PUT, &self.me)?.1)
    }

    /// Rounds that expired before this are deleted. The cluster's clock must agree.
    fn horizon(&self, now: Now) -> Timestamp {
        before(now.wall.min(self.clock.at_least(now.tick)), self.network.limits.max_skew)
    }

    /// Whether the receiver would refuse another vote for this mailbox. Each of two streams
    /// may hold that many.
    fn is_full_for(&self, mailbox: &Mailbox) -> bool {
        let limits = &self.network.limits;
        self.holdings.len() >= limits.relay_rounds
            || self.holdings.len_of(mailbox) >= limits.mailbox_rounds
    }
}

fn before(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp(time.0.saturating_sub((Timestamp(0) + span).0))
}
