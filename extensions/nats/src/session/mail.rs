//! Decides what becomes of each message in an agent's streams: a vote, a receipt or a deletion.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{Body, Frame, Limits, Name, Now, RoundId, Timestamp, Vote};

use super::{
    clock::Clock,
    requests::{Purpose, RequestWindow},
    unclaimed::UnclaimedRounds,
    voted::{QuotaKey, RoundCopy, VotedRounds, quota_key},
};
use crate::{
    api::NodeMessage,
    layout::{self, Place, StreamKind, Verb},
};

#[derive(Default)]
pub(super) struct Mail {
    pub voted: VotedRounds,
    pub unclaimed: UnclaimedRounds,
    /// The inboxes that are subscribed to, each with its credit.
    credits: BTreeMap<Option<Name>, i64>,
    /// The quotas that were full when a round came, which a later scan must find again.
    passed_over: BTreeSet<QuotaKey>,
}

/// What `Mail` borrows from its session for one call.
pub(super) struct MailContext<'a> {
    pub now: Now,
    pub me: &'a Name,
    pub limits: &'a Limits,
    pub clock: &'a Clock,
    pub requests: &'a mut RequestWindow,
    pub frames: &'a mut VecDeque<Frame>,
}

impl MailContext<'_> {
    /// Rounds that expired before this are deleted. The cluster's clock must agree.
    fn horizon(&self) -> Timestamp {
        before(self.now.wall.min(self.clock.at_least(self.now.tick)), self.limits.max_skew)
    }
}

impl Mail {
    pub(super) fn has_passed_over(&self) -> bool {
        !self.passed_over.is_empty()
    }

    /// The streams must then be read from their start, since the inbox gets each vote anew.
    pub(super) fn subscribe(&mut self, inbox: Option<Name>) {
        self.unsubscribe(&inbox);
        self.credits.insert(inbox, 0);
        self.passed_over.clear();
    }

    pub(super) fn unsubscribe(&mut self, inbox: &Option<Name>) {
        self.credits.remove(inbox);
        for (place, expires_at) in self.voted.take_inbox(inbox) {
            self.unclaimed.insert(place, expires_at);
        }
    }

    pub(super) fn add_credit(&mut self, inbox: &Option<Name>, bytes: i64) {
        if let Some(credit) = self.credits.get_mut(inbox) {
            *credit = credit.saturating_add(bytes);
        }
    }

    pub(super) fn fetch(&self, id: &RoundId, requests: &mut RequestWindow) {
        if let Some(RoundCopy { place, body: Some(len) }) = self.voted.find(id) {
            let request = Verb::Get.request(place.0, format!(r#"{{"seq":{}}}"#, place.1));
            requests.push(request, Purpose::Fetch(id.clone(), place), len as usize);
        }
    }

    /// Takes a message that a scan found, or with no `payload`, one that was announced.
    pub(super) fn handle_found(
        &mut self,
        cx: &mut MailContext,
        place: Place,
        from: Option<Name>,
        frame: Option<String>,
        payload: Option<Bytes>,
    ) {
        if place.0 == StreamKind::Receipts {
            let receipt = || layout::unpack_receipt(&frame?, &from?, cx.me);
            return cx.frames.extend(receipt().map(Frame::Receipt));
        }
        let vote = valid_round(cx.me, from, frame, payload.as_ref());
        let Some(vote) = vote else { return self.delete(cx, &[place]) };
        let header = &vote.header;
        let is_carried = vote.body == Body::Stored;
        let id = header.round();
        let copy = RoundCopy { place, body: is_carried.then_some(header.body_len) };
        // As at a relay, the route votes once on an id.
        if self.voted.find(&id).is_some() {
            let surplus = self.voted.choose(&id, copy);
            return self.delete(cx, surplus.as_slice());
        }
        if header.expires_at < cx.horizon() {
            return self.delete(cx, &[place]);
        }
        let credit = self.credits.get(&header.to.inbox).copied();
        let coverage = self.voted.coverage(header);
        if coverage.is_complete() {
            self.delete(cx, &[place]);
        } else if credit.is_none() {
            self.unclaimed.insert(place, header.expires_at);
        } else if self.voted.len() >= cx.limits.relay_rounds
            || self.voted.len_of(&quota_key(header)) >= cx.limits.mailbox_rounds
        {
            // The receiver would refuse another vote. Each of two streams may store that many.
            self.passed_over.insert(quota_key(header));
            return;
        } else {
            self.unclaimed.remove(place, header.expires_at);
            self.voted.insert(cx.now.wall, header, copy, coverage);
        }
        if let Some(credit) = credit {
            self.vote(cx, vote, payload.filter(|body| is_carried && body.len() as i64 <= credit));
        }
    }

    pub(super) fn handle_body(&mut self, cx: &mut MailContext, id: &RoundId, message: NodeMessage) {
        match valid_round(cx.me, message.publisher(cx.me), message.frame, Some(&message.payload)) {
            Some(vote) if vote.body == Body::Stored => self.vote(cx, vote, Some(message.payload)),
            _ => {
                let removed = self.voted.remove(id);
                self.delete(cx, removed.map(|(place, _)| place).as_slice());
            }
        }
    }

    /// Deletes what has expired, and says whether another scan would find something to do.
    pub(super) fn sweep(&mut self, cx: &mut MailContext) -> bool {
        let horizon = cx.horizon();
        // The receiver counts even an expired vote for `gap_wait`, so its round keeps its room.
        let seen_before = before(cx.now.wall, cx.limits.gap_wait.saturating_mul(2));
        let mut expired = self.voted.take_expired(horizon, seen_before);
        expired.extend(self.unclaimed.take_expired(horizon));
        self.delete(cx, &expired);

        let has_room = |key| {
            self.voted.len() <= cx.limits.relay_rounds / 2
                && self.voted.len_of(key) <= cx.limits.mailbox_rounds / 2
        };
        let is_due = self.unclaimed.poll_search(horizon) || self.passed_over.iter().any(has_room);
        if is_due {
            self.passed_over.clear();
        }
        is_due
    }

    pub(super) fn delete(&mut self, cx: &mut MailContext, places: &[Place]) {
        for &(kind, seq) in places {
            if cx.requests.has_room_for_deletion() {
                let query = format!(r#"{{"seq":{seq},"no_erase":true}}"#);
                cx.requests.push(Verb::Delete.request(kind, query), Purpose::Delete, 0);
            } else {
                self.unclaimed.note_untracked(cx.now.wall);
            }
        }
    }

    fn vote(&mut self, cx: &mut MailContext, mut vote: Vote, body: Option<Bytes>) {
        let Some(credit) = self.credits.get_mut(&vote.header.to.inbox) else { return };
        if let Some(body) = body {
            *credit = credit.saturating_sub(body.len() as i64);
            // A copy, since the receiver counts only these bytes and they share a larger buffer.
            vote.body = Body::Attached(Bytes::copy_from_slice(&body));
        }
        cx.frames.push_back(Frame::Vote(vote));
    }
}

/// The round in a message, if a relay would have taken it from `from`.
fn valid_round(
    me: &Name,
    from: Option<Name>,
    frame: Option<String>,
    payload: Option<&Bytes>,
) -> Option<Vote> {
    let vote = layout::unpack_round(&frame?, &from?, me)?;
    let len = if vote.body == Body::Stored { vote.header.body_len as usize } else { 0 };
    payload.is_none_or(|payload| payload.len() == len).then_some(vote)
}

fn before(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp(time.0.saturating_sub((Timestamp(0) + span).0))
}
