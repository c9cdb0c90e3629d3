//! One relay's vote, with the digest that the receiver has worked out for it.

use std::mem;

use mirrornet_common::{
    Body, Digest, Header, RelayIndex, RelaySet, RoundId, Share, Tick, Timestamp, Vote,
};

use crate::{budget::ReceivedBody, home::subscriptions::Subscriptions};

pub(crate) struct ReceivedVote {
    pub relay: RelayIndex,
    pub round: RoundId,
    pub header: Header,
    pub body_hash: Digest,
    pub digest: Digest,
    /// Whether the relay can give the body, if it has not sent it.
    pub holds_body: bool,
    pub body: Option<ReceivedBody>,
    pub shares: Vec<Share>,
}

/// What is kept with an undecided vote. The times are that vote's own, so they can drop no other.
#[derive(Debug)]
pub(crate) struct VoteDetails {
    pub holds_body: bool,
    pub body: Option<ReceivedBody>,
    pub shares: Vec<Share>,
    pub came_at: Tick,
    pub expires_at: Timestamp,
    /// Whether a sweep has found that it has waited `gap_wait`.
    pub is_overdue: bool,
}

/// How a vote that came after the decision on its round compares with it.
pub(crate) enum LateVote {
    Agrees,
    Dissents {
        accepted: Digest,
    },
    /// The relay's dissent on this round has been recorded already.
    DissentsAgain,
}

impl ReceivedVote {
    /// Hashes a vote, and charges its body to its relay.
    pub(crate) fn new(relay: RelayIndex, vote: Vote, subscriptions: &mut Subscriptions) -> Self {
        let Vote { header, body_hash, body, shares } = vote;
        // A carrier votes with the bytes that it sent, whatever it says they hash to.
        let body_hash = body.attached().map_or(body_hash, |bytes| Digest::of(bytes));
        Self {
            relay,
            round: header.round(),
            digest: header.digest(body_hash),
            header,
            body_hash,
            holds_body: body != Body::Absent,
            body: body.attached().map(|bytes| subscriptions.receive_body(relay, bytes.clone())),
            shares,
        }
    }

    /// Compares it with the `accepted` digest, and adds its relay to `dissented` if it differs.
    pub(crate) fn compare(&self, accepted: Digest, dissented: &mut RelaySet) -> LateVote {
        if self.digest == accepted {
            LateVote::Agrees
        } else if dissented.insert(self.relay) {
            LateVote::Dissents { accepted }
        } else {
            LateVote::DissentsAgain
        }
    }

    /// Takes its shares, and its body, which is dropped if it did not fit the relay's budget.
    pub(super) fn take_details(&mut self, now: Tick) -> VoteDetails {
        VoteDetails {
            holds_body: self.holds_body,
            body: self.body.take().filter(ReceivedBody::is_charged),
            shares: mem::take(&mut self.shares),
            came_at: now,
            expires_at: self.header.expires_at,
            is_overdue: false,
        }
    }
}
