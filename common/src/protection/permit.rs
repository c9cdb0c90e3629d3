//! Lets a relay tell a reply from an unasked message, with no memory and no sight of the body.
//!
//! A request carries its sender's signature that the agent it asks may write to its reply address
//! until the request expires. The reply shows that permit in its round's header.

use bytes::BufMut;

use super::{
    Identity,
    identity::{SIGNATURE_LEN, key_id, listed, public, sign, verify},
};
use crate::{
    Address, Fields, Malformed, Name, Network, Timestamp,
    wire::{Extension, Reader, put_address, put_text},
};

/// The header extension in which a reply shows its permit.
const PERMIT: u16 = 1;

/// An agent's leave for one other to write to one of its addresses, for a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    until: Timestamp,
    key_id: u64,
    signature: [u8; SIGNATURE_LEN],
}

impl Identity {
    pub fn permit(&self, network: &Network, from: &Name, to: &Address, until: Timestamp) -> Permit {
        let key = self.signer(network, &to.agent);
        let signature = sign(key, &signed_text(network, from, to, until));
        Permit { until, key_id: key_id(&public(key)), signature }
    }
}

impl Permit {
    /// Whether a round shows a permit for its own sender and address that is good at `now`.
    pub fn covers(network: &Network, round: &Fields, now: Timestamp) -> bool {
        let shown = round.extensions.iter().find(|extension| extension.kind == PERMIT);
        let Some(Ok(permit)) = shown.map(|shown| Self::read(&mut Reader(&shown.value))) else {
            return false;
        };
        let text = signed_text(network, &round.lane.sender, &round.to, permit.until);
        round.numbers() == (0..1)
            && now <= permit.until + network.limits.max_skew
            && listed(network, &round.to.agent, permit.key_id)
                .is_some_and(|key| verify(key, &text, &permit.signature))
    }

    /// The extension for a reply's round.
    pub fn shown(&self) -> Extension {
        self.extension(PERMIT)
    }

    pub(crate) fn extension(&self, kind: u16) -> Extension {
        let value = [&self.until.0.to_be_bytes()[..], &self.key_id.to_be_bytes(), &self.signature];
        Extension { kind, value: value.concat().into() }
    }

    pub(crate) fn read(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { until: Timestamp(value.u64()?), key_id: value.u64()?, signature: value.array()? })
    }
}

fn signed_text(network: &Network, from: &Name, to: &Address, until: Timestamp) -> Vec<u8> {
    let mut text = b"mirror/1 reply permit\0".to_vec();
    text.put_slice(&network.id.0);
    text.put_u64(until.0);
    put_text(&mut text, from.as_str());
    put_address(&mut text, to);
    text
}
