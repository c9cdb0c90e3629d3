//! What an honest relay may say, drop and hold.

use mirrornet_common::frame::backlog::BacklogSize;
use mirrornet_common::{Frame, Header, RelayIndex, RoundId, frame::Code};

use crate::{coverage::Seen, env::ensure, world::World};

impl World {
    pub fn check_answer(&mut self, relay: RelayIndex, frame: &Frame) {
        match frame {
            Frame::Stored(id) if self.facts.rounds[id].is_volatile() => {
                self.facts.note_held(relay, id);
            }
            Frame::Stored(id) => {
                let round = &self.facts.rounds[id];
                let there = self.is_on_disk(relay, id) || self.may_drop(relay, &round.header);
                let synced = round.stored.contains(relay) && there;
                ensure!(self.env, StoredIsOnDisk, synced, "relay {relay} has not synced {id:?}");
            }
            Frame::Refused(id, reason) => {
                self.facts.rounds.get_mut(id).expect("it was put").refused.insert(relay);
                match reason.code {
                    Code::MAILBOX_FULL => self.env.count(Seen::MailboxFull),
                    Code::RELAY_FULL => self.env.count(Seen::RelayFull),
                    Code::RATE => self.env.count(Seen::RateRefusal),
                    Code::DISK => self.env.count(Seen::DiskRefusal),
                    code => {
                        let timing = code == Code::CLOCK || code == Code::EXPIRY;
                        ensure!(self.env, Protocol, timing, "{id:?} is refused: {reason}");
                    }
                }
            }
            Frame::Vote(vote) => {
                let id = vote.header.round();
                let digest = vote.header.digest(vote.body_hash);
                let same = self.facts.rounds.get(&id).is_some_and(|round| round.digest == digest);
                ensure!(self.env, Integrity, same, "honest relay {relay} altered {id:?}");
            }
            Frame::Receipt(receipt) => self.check_receipt(receipt),
            _ => {}
        }
    }

    pub fn check_deletion(&mut self, relay: RelayIndex, id: &RoundId) {
        let fair =
            self.may_drop(relay, &self.facts.rounds[id].header) || self.is_on_disk(relay, id);
        ensure!(self.env, NoEviction, fair, "relay {relay} deleted {id:?}, which is still wanted");
    }

    /// A restart can bring back more than the quota, but no frame can take a relay past it.
    pub fn check_backlog(&mut self, relay: RelayIndex, before: BacklogSize, after: BacklogSize) {
        if after.rounds <= before.rounds {
            return;
        }
        let limits = &self.plan.network.limits;
        let mailboxes = (self.producers.len() * self.consumers.len()) as u64;
        // Each mailbox is under its own quota only if no restart has overfilled another.
        let in_mailboxes =
            self.hosts[relay].life > 0 || after.rounds <= mailboxes * limits.mailbox_rounds;
        let in_all = after.rounds <= limits.relay_rounds
            && after.bytes <= limits.relay_bytes + limits.volatile_bytes;
        ensure!(self.env, Bounds, in_mailboxes && in_all, "relay {relay} holds {after:?}");
    }

    /// Whether a round has had its receipts, or has expired by a relay's clock and an agent's.
    pub fn may_drop(&self, relay: RelayIndex, header: &Header) -> bool {
        header.expires_at + self.plan.network.limits.max_skew < self.hosts[relay].clock.peak
            && self.agents.iter().any(|it| header.expires_at < *it.clock.seems(&self.env).end())
            || self.facts.is_settled(header)
    }

    fn is_on_disk(&self, relay: RelayIndex, id: &RoundId) -> bool {
        self.hosts[relay].disk.values().any(|row| row.round == *id)
    }
}
