//! What the receiver does with a vote.

use mirrornet_common::{
    Body, Cloak, Digest, Header, MessageId, Now, Protection, RelayIndex, RelaySet, Verdict, Vote,
    body::{MAX_MESSAGE_HEADERS, PREFIX_LEN, RECORD_PREFIX_LEN},
};

use crate::{
    Notice, Receiver,
    ballots::{Claim, Decided, OverCap},
    feeds::Offer,
    unit::Stage,
};

/// A large message may have one part for each this many bytes of `max_message`, and two more.
const BYTES_PER_PART: u64 = 128 * 1024;

impl Receiver {
    pub(crate) fn handle_vote(&mut self, now: Now, relay: RelayIndex, vote: Vote) {
        if !self.sets.members().contains(relay) {
            return;
        }
        let Vote { header, body_hash, body } = vote;
        let holds_body = body != Body::Absent;
        let body = body.attached().map(|bytes| self.feeds.offer(relay, bytes.clone()));
        // A carrier votes with the bytes it sent, whatever it says they hash to.
        let body_hash = body.as_ref().map_or(body_hash, |body| Digest::of(&body.bytes));
        let id = header.round();
        let digest = header.digest(body_hash);

        if let Some(part) = self.units.get_mut(&id.first).and_then(|unit| unit.part_mut(id.part)) {
            let accepted = part.decision.digest();
            if digest != accepted {
                if part.dissented.insert(relay) {
                    self.note_dissent(now, relay, &id.first, digest, accepted);
                }
                return;
            }
            let is_new = part.agreed.insert(relay);
            self.repeat_receipts(now, relay, &header);
            if holds_body {
                self.add_holder(now, relay, &header, body);
            }
            if is_new && self.order.waiting.contains(&id.first) {
                self.advance(now, &id.first.lane);
            }
            return;
        }
        if let Some((accepted, dissented)) = self.evidence.finished(&id) {
            let accepted = *accepted;
            if digest == accepted {
                self.repeat_receipts(now, relay, &header);
            } else if dissented.insert(relay) {
                self.note_dissent(now, relay, &id.first, digest, accepted);
            }
            return;
        }
        if header.network != self.network.id
            || header.to != self.address
            || !self.network.agents.contains(&header.lane.sender)
        {
            return self.note_unconfirmed(1, RelaySet::only(relay));
        }
        if !self.repeat_receipts(now, relay, &header)
            || self.has_failed(now, relay, &header, digest)
        {
            return;
        }
        let body = body.filter(|body| body.charge.is_some());
        let claim = Claim { holds_body, body, came_at: now.tick, expires_at: header.expires_at };
        match self.ballots.cast(self.sets, relay, &header, digest, claim) {
            Ok(Some(decided)) => self.decide(now, &header, body_hash, decided),
            Ok(None) => {}
            Err(OverCap) => {
                self.feeds.stale.insert(relay);
                self.note_unconfirmed(1, RelaySet::only(relay));
            }
        }
    }

    /// A round has its majority. Once it is vetted, its header is the sender's own.
    fn decide(&mut self, now: Now, header: &Header, body_hash: Digest, decided: Decided) {
        let (decision, mut votes) = decided;
        let Some(opener) = self.vet(now, header, body_hash, decision.agreed()) else {
            votes.retain(|vote| !decision.agreed().contains(vote.relay));
            return self.ballots.reopen(header.round(), votes);
        };
        self.note_backlog(now, header, decision.agreed());
        let id = header.round().first;
        let limits = &self.network.limits;
        // Each decided round is in an honest relay's mailbox, which bounds how many there can be.
        let k = self.sets.members().len() as u64;
        if self.units.rounds_of(&id.lane.sender) >= k * limits.most_rounds_like(header)
            || self.units.rounds >= k * limits.relay_rounds
            || !self.ledger.make_room(&id)
        {
            (self.crowded, self.feeds.stale) = (true, self.feeds.up);
            return;
        }
        let unit = self.units.add(now.tick, header, decision);
        unit.in_backlog |= !self.catch_up.has_votes();
        let len = unit.len;
        let parts = unit.header.parts;
        let mut dissented = RelaySet::EMPTY;
        let mut holders = Vec::new();
        for vote in votes {
            if let Some(voted) = vote.dissent_from(decision) {
                dissented.insert(vote.relay);
                self.note_dissent(now, vote.relay, &id, voted, decision.digest());
            }
            if vote.with.holds_body && decision.agreed().contains(vote.relay) {
                holders.push((vote.relay, vote.with.body));
            }
        }
        if let Some(part) = self.units.get_mut(&id).and_then(|unit| unit.part_mut(header.part)) {
            (part.dissented, part.opener) = (dissented, opener.map(Box::new));
        }
        if let Some(verdict) = self.objection(now, header, len, parts) {
            return self.refuse(now, &id, verdict);
        }
        holders.into_iter().for_each(|(relay, body)| self.add_holder(now, relay, header, body));
        if self.units.get(&id).is_some_and(|unit| unit.is_decided()) {
            self.put_in_order(now, &id);
        }
    }

    /// Why a decided round cannot be delivered, if it cannot. Its unit has `len` bytes so far, and
    /// says that it has `parts` parts.
    fn objection(&self, now: Now, header: &Header, len: u64, parts: u16) -> Option<Verdict> {
        let max = self.network.limits.max_message;
        let framing = MAX_MESSAGE_HEADERS + RECORD_PREFIX_LEN + usize::from(parts) * PREFIX_LEN;
        // Every part of a sealed message may be padded: its last by a class, and the rest a little.
        let sealed = self.network.protection == Protection::Sealed;
        let padding = if sealed { Cloak::TOP_CLASS + usize::from(parts) * 1024 } else { 0 };
        let too_large =
            len > max + (framing + padding) as u64 || u64::from(parts) > max / BYTES_PER_PART + 2;
        Some(if self.is_expired(now, header) {
            Verdict::Expired
        } else if !header.is_understood() {
            Verdict::rejected("it uses a feature that the receiver's release does not have")
        } else if header.parts != parts {
            Verdict::rejected("its parts do not belong together")
        } else if parts > 1 && too_large {
            self.too_large()
        } else if self.ledger.failed_at(&header.lane).is_some_and(|at| header.numbers().end > at) {
            Verdict::rejected(crate::order::LANE_FAILED)
        } else {
            return None;
        })
    }

    pub(crate) fn too_large(&self) -> Verdict {
        let max = self.network.limits.max_message;
        Verdict::rejected(&format!("it is larger than the receiver's max_message of {max} bytes"))
    }

    /// A relay that agrees on a decided round holds its body, and may have sent it.
    fn add_holder(&mut self, now: Now, relay: RelayIndex, header: &Header, body: Option<Offer>) {
        let id = header.round().first;
        let Some(unit) = self.units.get_mut(&id) else { return };
        let new = unit.part_mut(header.part).is_some_and(|part| part.holders.insert(relay));
        match body {
            Some(body) => self.queues.add_body(now.tick, &id, unit, header.part, body),
            None if unit.reservation.is_some() && new => unit.fetch(&mut self.feeds),
            None => {}
        }
        if unit.stage == Stage::Parked
            && (unit.has_bodies() || new && unit.is_held_by(self.feeds.up))
        {
            let (queues, mut cx) = self.queues(now);
            queues.unpark(&id, &mut cx);
        }
    }

    fn note_dissent(
        &mut self,
        now: Now,
        relay: RelayIndex,
        first: &MessageId,
        voted: Digest,
        accepted: Digest,
    ) {
        self.keeper.note(&self.network, now.wall, relay, &first.lane.sender);
        *self.counts.dissent.entry(self.network.relays[relay].clone()).or_default() += 1;
        let rounds = self.evidence.record(relay, &first.lane.sender);
        if rounds == 10u64.pow(rounds.ilog10()) {
            let relay = self.network.relays[relay].clone();
            let first = first.clone();
            self.notices.push(Notice::Dissent { relay, first, voted, accepted, rounds });
        }
    }

    pub(crate) fn note_unconfirmed(&mut self, rounds: u64, relays: RelaySet) {
        if rounds > 0 {
            self.counts.unconfirmed += rounds;
            self.unconfirmed = (self.unconfirmed.0 + rounds, self.unconfirmed.1 | relays);
        }
    }
}
