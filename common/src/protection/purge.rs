//! An operator's rejection of waiting messages. It is signed under every protection, so that no
//! relay can make one up or widen it.

use std::ops::Range;

use bytes::BufMut;

use super::{
    error::ProtectionError,
    identity::{SIGNATURE_LEN, SigningIdentity, listed, verify},
};
use crate::{
    frame::backlog::Mailbox,
    id::{LaneId, LaneKey},
    name::Name,
    network::Network,
    receipt::{Receipt, Verdict},
    time::Timestamp,
    wire::{Malformed, Reader, put_address, put_text},
};

/// Some of one mailbox's messages, which an agent with `may_purge` has rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purge {
    by: Name,
    mailbox: Mailbox,
    until: Timestamp,
    ranges: Vec<(LaneId, Range<u64>)>,
    key_id: u64,
    signature: [u8; SIGNATURE_LEN],
}

impl Purge {
    /// The most ranges in one purge, at 28 bytes each.
    pub const MAX_RANGES: usize = 256;
    /// The most messages in one purge, which bounds the time that anyone takes to apply it.
    pub const MAX_MESSAGES: u64 = 16_384;

    /// As many purges as it takes to cover `ranges`, signed for the agent `by`. None of their
    /// messages may expire after `until`.
    pub fn covering(
        identity: &SigningIdentity,
        network: &Network,
        by: &Name,
        mailbox: &Mailbox,
        ranges: &[(LaneId, Range<u64>)],
        until: Timestamp,
    ) -> Vec<Self> {
        let key = identity.signer(network, by);
        let signed = |ranges| {
            let mut purge = Self {
                by: by.clone(),
                mailbox: mailbox.clone(),
                until,
                ranges,
                key_id: key.id(),
                signature: [0; SIGNATURE_LEN],
            };
            purge.signature = key.sign(&purge.signed_text(network));
            purge
        };
        split(ranges).into_iter().map(signed).collect()
    }

    /// Succeeds if it was signed, as it is, by an agent that may purge.
    pub fn check(&self, network: &Network) -> Result<(), ProtectionError> {
        let key = listed(network, &self.by, self.key_id);
        let key = key.filter(|_| network.policy.rights(&self.by).may_purge);
        let key = key.ok_or(ProtectionError::UnlistedKey)?;
        let is_true = verify(key, &self.signed_text(network), &self.signature);
        is_true.then_some(()).ok_or(ProtectionError::BadSignature)
    }

    /// The agent that signed it.
    pub fn by(&self) -> &Name {
        &self.by
    }

    /// Whose messages it rejects, and where they were going.
    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    /// When all its messages have expired, so that it need no longer be kept.
    pub fn until(&self) -> Timestamp {
        self.until
    }

    /// Its messages, as the receipts that would reject them. Those have no proof of their own.
    pub fn receipts(&self) -> Vec<Receipt> {
        let verdict = Verdict::rejected(&format!("purged by {}", self.by));
        let mut receipts = Vec::new();
        for (id, numbers) in &self.ranges {
            let lane = LaneKey { id: *id, sender: self.mailbox.from.clone() };
            receipts.extend(Receipt::covering(&lane, &self.mailbox.to, numbers.clone(), &verdict));
        }
        receipts
    }

    /// Writes it as frames and a relay's disk have it.
    pub fn put(&self, out: &mut Vec<u8>) {
        self.put_signed_fields(out);
        out.put_slice(&self.signature);
    }

    /// Reads what [`put`](Self::put) writes. It does not check the signature.
    pub fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        let by = fields.name()?;
        let key_id = fields.u64()?;
        let mailbox = Mailbox { from: fields.name()?, to: fields.address()? };
        let until = Timestamp(fields.u64()?);
        let mut ranges = Vec::new();
        let mut messages = 0;
        for _ in 0..fields.u16()? {
            let lane = LaneId(fields.u128()?);
            let first = fields.u64()?;
            let count = u64::from(fields.u32()?);
            messages += count;
            if count == 0 || first.checked_add(count).is_none() || messages > Self::MAX_MESSAGES {
                return Err(Malformed("a purge's range is empty or too large"));
            }
            ranges.push((lane, first..first + count));
        }
        if !(1..=Self::MAX_RANGES).contains(&ranges.len()) {
            return Err(Malformed("a purge has no ranges, or too many"));
        }
        Ok(Self { by, mailbox, until, ranges, key_id, signature: fields.array()? })
    }

    fn signed_text(&self, network: &Network) -> Vec<u8> {
        let mut text = b"mirror/1 purge signature\0".to_vec();
        text.put_slice(&network.id.0);
        self.put_signed_fields(&mut text);
        text
    }

    fn put_signed_fields(&self, out: &mut Vec<u8>) {
        put_text(out, self.by.as_str());
        out.put_u64(self.key_id);
        put_text(out, self.mailbox.from.as_str());
        put_address(out, &self.mailbox.to);
        out.put_u64(self.until.0);
        out.put_u16(self.ranges.len() as u16);
        for (lane, numbers) in &self.ranges {
            out.put_u128(lane.0);
            out.put_u64(numbers.start);
            out.put_u32((numbers.end - numbers.start) as u32);
        }
    }
}

/// Cuts ranges into groups that each fit one purge.
fn split(ranges: &[(LaneId, Range<u64>)]) -> Vec<Vec<(LaneId, Range<u64>)>> {
    let mut groups = Vec::new();
    let mut group = Vec::new();
    let mut room = Purge::MAX_MESSAGES;
    for (lane, mut rest) in ranges.iter().cloned() {
        while !rest.is_empty() {
            let count = room.min(rest.end - rest.start);
            group.push((lane, rest.start..rest.start + count));
            rest.start += count;
            room -= count;
            if room == 0 || group.len() == Purge::MAX_RANGES {
                groups.push(std::mem::take(&mut group));
                room = Purge::MAX_MESSAGES;
            }
        }
    }
    groups.extend((!group.is_empty()).then_some(group));
    groups
}
