//! Decides what becomes of each message in an agent's streams: a vote, a receipt or a deletion.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{
    AddressExt, Body, Frame, LaneKey, Limits, Name, Now, Receipt, RoundId, Timestamp, Vote,
    frame::SubscriptionState,
};

use super::{
    barriers::{Barriers, Ticket},
    clock::Clock,
    requests::{Purpose, RequestWindow},
    settled::SettledReceipts,
    unclaimed::UnclaimedRounds,
    voted::{QuotaKey, RoundCopy, VotedRounds, quota_key},
};
use crate::{
    api::NodeMessage,
    layout::{self, Place, Request, StreamKind, Verb, token},
};

/// How many deletions between two echoes overwrite their message, and so its shares. A recent server
/// takes over 10 ms for each, in which the stream stores nothing, so more would stall a busy route.
const MAX_ERASED: usize = 10;

#[derive(Default)]
pub(super) struct Mail {
    pub voted: VotedRounds,
    pub unclaimed: UnclaimedRounds,
    /// The inboxes that are subscribed to, each with its credit.
    credits: BTreeMap<Option<Name>, i64>,
    /// Those of them for which the streams have yet to be read to their end.
    opening: BTreeSet<Option<Name>>,
    settled: SettledReceipts,
    /// The quotas that were full when a round came, which a later scan must find again.
    passed_over: BTreeSet<QuotaKey>,
    /// How many messages have been overwritten since the last echo.
    erased: usize,
}

/// What `Mail` borrows from its session for one call.
pub(super) struct MailContext<'a> {
    pub now: Now,
    pub me: &'a Name,
    pub limits: &'a Limits,
    pub is_sealed: bool,
    pub clock: &'a Clock,
    pub requests: &'a mut RequestWindow,
    pub frames: &'a mut VecDeque<Frame>,
    pub barriers: &'a mut Barriers,
    /// That of the receipt which is being carried out.
    pub ticket: Option<Ticket>,
}

impl MailContext<'_> {
    fn push(&mut self, request: Request, purpose: fn(Option<Ticket>) -> Purpose) {
        self.ticket.into_iter().for_each(|ticket| self.barriers.hold(ticket));
        self.requests.push(request, purpose(self.ticket), 0);
    }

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
        self.forget_if_unsubscribed(&inbox);
        self.credits.insert(inbox.clone(), 0);
        self.opening.insert(inbox);
    }

    /// The mail stream is about to be read from its start, as the volatile one is.
    pub(super) fn handle_full_scan(&mut self) {
        self.passed_over.clear();
    }

    /// Answers the subscription of each inbox that `is_read`. A cluster does not show who else reads.
    pub(super) fn finish_opening(
        &mut self,
        frames: &mut VecDeque<Frame>,
        is_read: impl Fn(&Option<Name>) -> bool,
    ) {
        self.opening.retain(|inbox| {
            let is_read = is_read(inbox);
            if is_read {
                let state = SubscriptionState::Unknown;
                frames.push_back(Frame::Subscription { inbox: inbox.clone(), state });
            }
            !is_read
        });
    }

    /// The inbox's rounds are remembered for the receipts that are under way.
    pub(super) fn unsubscribe(&mut self, inbox: &Option<Name>) {
        self.credits.remove(inbox);
        self.opening.remove(inbox);
    }

    pub(super) fn forget_if_unsubscribed(&mut self, inbox: &Option<Name>) {
        if self.credits.contains_key(inbox) {
            return;
        }
        self.settled.forget_inbox(inbox);
        for (place, expires_at) in self.voted.take_inbox(inbox) {
            self.unclaimed.insert(place, expires_at);
        }
    }

    /// Takes a receipt as the agent gives it. A consumer that stands by does not know where its
    /// rounds are, and so leaves them for the one that reads to delete.
    pub(super) fn handle_receipt(&mut self, cx: &mut MailContext, receipt: &Receipt) {
        if !self.credits.contains_key(&receipt.to.inbox) {
            self.store_settled(cx, StreamKind::Mail, receipt.clone());
        }
    }

    /// Deletes the rounds that a receipt completes, and stores it if it leaves one partly settled.
    pub(super) fn settle(&mut self, cx: &mut MailContext, receipt: Receipt) {
        self.delete_completed(cx, &receipt);
        if let Some(kind) = self.voted.touched_by(&receipt) {
            self.store_settled(cx, kind, receipt);
        }
    }

    pub(super) fn handle_echo(&mut self) {
        self.erased = 0;
    }

    pub(super) fn add_credit(&mut self, inbox: &Option<Name>, bytes: i64) {
        if let Some(credit) = self.credits.get_mut(inbox) {
            *credit = credit.saturating_add(bytes);
        }
    }

    pub(super) fn fetch(&self, id: &RoundId, requests: &mut RequestWindow) {
        if let Some(RoundCopy { place, body: Some(len), .. }) = self.voted.find(id) {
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
        let settled = || layout::unpack_settled(frame.as_ref()?, from.as_ref()?, cx.me);
        if let Some(receipt) = settled() {
            return self.handle_settled(cx, place, receipt);
        }
        let vote = valid_round(cx.me, from, frame, payload.as_ref());
        let Some(vote) = vote else { return self.delete(cx, &[place]) };
        let header = &vote.header;
        let is_carried = vote.body == Body::Stored;
        let id = header.round();
        let polynomial = layout::latest_polynomial(&vote);
        let copy = RoundCopy { place, body: is_carried.then_some(header.body_len), polynomial };
        // As at a relay, the route votes once on an id, and again only to pass on later shares.
        if let Some(earlier) = self.voted.find(&id) {
            let digest = header.digest(vote.body_hash);
            let has_new_shares = earlier.polynomial < polynomial && self.voted.is_of(&id, digest);
            let surplus = self.voted.choose(&id, copy);
            if has_new_shares {
                self.vote(cx, vote, None);
            }
            return self.delete(cx, surplus.as_slice());
        }
        if header.expires_at < cx.horizon() {
            return self.delete(cx, &[place]);
        }
        let credit = self.credits.get(&header.to.inbox).copied();
        let coverage = self.voted.coverage(header);
        if coverage.is_complete() {
            self.delete(cx, &[place]);
        } else if credit.is_none() && header.is_signal() {
            self.unclaimed.note_signal(header.expires_at);
        } else if credit.is_none() {
            self.unclaimed.insert(place, header.expires_at);
        } else if (self.voted.len() >= cx.limits.relay_rounds && !header.is_signal())
            || self.voted.len_of(&quota_key(header)) >= cx.limits.mailbox_rounds
        {
            // The receiver would refuse another vote. Each of two streams may store that many.
            self.passed_over.insert(quota_key(header));
            return;
        } else {
            self.unclaimed.remove(place, header.expires_at);
            self.voted.insert(cx.now.wall, &vote, copy, coverage);
            for receipt in self.voted.receipts_for(header) {
                self.store_settled(cx, place.0, receipt);
            }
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
        self.settled.lanes().iter().for_each(|lane| self.delete_spent(cx, lane));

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

    /// Says, once, that the volatile stream may hold expired signals.
    pub(super) fn poll_signal_search(&mut self, cx: &MailContext) -> bool {
        self.unclaimed.poll_signal_search(cx.horizon())
    }

    pub(super) fn delete(&mut self, cx: &mut MailContext, places: &[Place]) {
        for &(kind, seq) in places {
            if cx.requests.has_room_for_deletion() {
                let erases = cx.is_sealed && kind == StreamKind::Mail && self.erased < MAX_ERASED;
                self.erased += usize::from(erases);
                let query = format!(r#"{{"seq":{seq},"no_erase":{}}}"#, !erases);
                cx.push(Verb::Delete.request(kind, query), Purpose::Delete);
            } else {
                self.unclaimed.note_untracked(cx.now.wall);
            }
        }
    }

    /// Takes a receipt that this consumer or another has stored.
    fn handle_settled(&mut self, cx: &mut MailContext, place: Place, receipt: Receipt) {
        if !self.credits.contains_key(&receipt.to.inbox) {
            return;
        }
        if self.opening.contains(&receipt.to.inbox) {
            cx.frames.push_back(Frame::Settled(receipt.clone()));
        }
        self.delete_completed(cx, &receipt);
        if self.is_spent(&receipt) || !self.settled.insert(place, &receipt) {
            self.delete(cx, &[place]);
        }
    }

    /// A signal that comes again does no harm, so none has its receipt stored.
    fn store_settled(&mut self, cx: &mut MailContext, kind: StreamKind, receipt: Receipt) {
        let is_needed = !receipt.to.is_for_signals() && !self.settled.contains(&receipt);
        if is_needed && self.settled.has_room() {
            let subject = kind.subject(&token(cx.me), &token(cx.me));
            let frame = Some(layout::pack(&Frame::Settled(receipt)));
            cx.push(Request { subject, frame, ..Request::default() }, Purpose::Settled);
        }
    }

    fn delete_completed(&mut self, cx: &mut MailContext, receipt: &Receipt) {
        let completed = self.voted.settle(receipt.clone());
        if !completed.is_empty() {
            self.delete(cx, &completed);
            self.delete_spent(cx, &receipt.lane);
        }
    }

    fn delete_spent(&mut self, cx: &mut MailContext, lane: &LaneKey) {
        let mut settled = std::mem::take(&mut self.settled);
        let spent = settled.take(lane, |receipt| self.is_spent(receipt));
        self.settled = settled;
        self.delete(cx, &spent);
    }

    /// Whether a stored receipt is known to cover no round that is still there.
    fn is_spent(&self, receipt: &Receipt) -> bool {
        let quota = (receipt.lane.sender.clone(), receipt.to.inbox.clone());
        !self.opening.contains(&receipt.to.inbox)
            && !self.passed_over.contains(&quota)
            && self.voted.touched_by(receipt).is_none()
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
