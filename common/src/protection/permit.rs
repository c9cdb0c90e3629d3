//! Lets a relay tell a reply from an unasked message, with no memory and no sight of the body.
//!
//! A request carries its sender's signature that the agent it asks may write to its reply address
//! until the request expires. The reply shows that permit in its round's header.
//!
//! A permit opens one inbox, which hands a caller nothing but the replies that it waits for, from
//! the agent that it asked. So that agent gains nothing by writing anything else there.

use bytes::BufMut;

use super::identity::{SIGNATURE_LEN, SigningIdentity, listed, verify};
use crate::{
    header::HeaderFields,
    name::{Address, Name},
    network::Network,
    time::Timestamp,
    wire::{Extension, Malformed, Reader, put_address, put_text},
};

/// The header extension in which a reply shows its permit.
const PERMIT: u16 = 1;

/// An agent's permission for one other to write to one of its addresses, for a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    until: Timestamp,
    key_id: u64,
    signature: [u8; SIGNATURE_LEN],
}

impl Permit {
    /// Lets `from` write to `to`, which is an address of the agent that `identity` belongs to.
    pub fn new(
        identity: &SigningIdentity,
        network: &Network,
        from: &Name,
        to: &Address,
        until: Timestamp,
    ) -> Self {
        let key = identity.signer(network, &to.agent);
        let signature = key.sign(&signed_text(network, from, to, until));
        Self { until, key_id: key.id(), signature }
    }

    /// Whether a round shows a permit for its own sender and address that is good at `now`.
    pub fn covers(network: &Network, round: &HeaderFields, now: Timestamp) -> bool {
        let shown = round.extensions.iter().find(|extension| extension.kind == PERMIT);
        let Some(Ok(permit)) = shown.map(|shown| Self::read(&mut Reader(&shown.value))) else {
            return false;
        };
        let text = signed_text(network, &round.lane.sender, &round.to, permit.until);
        now <= permit.until + network.limits.max_skew
            && listed(network, &round.to.agent, permit.key_id)
                .is_some_and(|key| verify(key, &text, &permit.signature))
    }

    /// When it runs out.
    pub fn until(&self) -> Timestamp {
        self.until
    }

    /// The extension in which a reply's round shows it.
    pub fn round_extension(&self) -> Extension {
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
