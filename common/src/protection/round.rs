//! Signing and sealing a round, and checking one that a majority has reported.

use std::{collections::BTreeMap, fmt};

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    Identity, Opener, Protection,
    identity::{SIGNATURE_LEN, key_id, listed, public, sign, verify},
    seal::{Enc, Opening, Sealing, Tag},
};
use crate::{
    Body, Digest, Fields, Header, LaneKey, Malformed, Network, PublicKey, Vote,
    wire::{Extension, Reader, put_address, put_text},
};

/// The header extension with the recipient's key id, the encapsulated key and the body's tag.
pub const SEAL: u16 = 0x8100;
/// The header extension with the sender's signature. No kind is higher, so it ends the header.
pub const SIGNATURE: u16 = 0xffff;

/// The most lanes whose HPKE context one inbox keeps, at about 300 bytes each. Past it they are
/// all dropped, and each costs one key agreement to make again.
const MAX_OPENINGS: usize = 1024;

/// A lane's HPKE context, and the key that it was made for.
#[derive(Default)]
pub struct LaneSeal(Option<(PublicKey, Sealing)>);

/// The contexts of the lanes that an inbox has lately had rounds from.
#[derive(Default)]
pub struct Openers(BTreeMap<(LaneKey, u64, Enc), Opening>);

/// Why a round that has a majority cannot be taken. `Display` gives a clause about the round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Flaw {
    #[error(
        "it is not signed; if it is no forgery, its sender's topology says \
         `protection = \"quorum\"` and must say \"{0}\" as this one does"
    )]
    Unsigned(Protection),
    #[error(
        "it is in plaintext, and a topology with no `protection` line means \"sealed\". If it is \
         from before an upgrade, add the line `protection = \"quorum\"` at the top to receive it"
    )]
    Plaintext,
    #[error(
        "its key is not one that this topology lists for its sender; if it is no forgery, one of \
         the two topologies is out of date"
    )]
    UnlistedKey,
    #[error("its signature is false")]
    BadSignature,
    #[error(
        "it was sent under `protection = \"{sent}\"`, and this topology says \"{own}\"; the two \
         must agree"
    )]
    OtherMode { sent: Protection, own: Protection },
    #[error("it is protected in a way that this release does not have")]
    UnknownSuite,
    #[error("it is sealed to a key of which this agent was not given the secret half")]
    MissingKey,
    #[error("its sender sealed it wrongly")]
    BadSeal,
}

impl Flaw {
    /// Whether the round is evidence against the relays that voted for it.
    pub fn is_forgery(self) -> bool {
        matches!(self, Self::Unsigned(_) | Self::UnlistedKey | Self::BadSignature)
    }
}

impl Identity {
    /// A carrier's copy of a new round under `signed` or `sealed`. A lane gets a new context
    /// whenever its recipient has a new key. `None` if the recipient has no usable one.
    pub fn protect(
        &mut self,
        network: &Network,
        seal: &mut LaneSeal,
        mut fields: Fields,
        mut body: Bytes,
    ) -> Option<Vote> {
        if network.protection == Protection::Sealed {
            let to = network.keys.get(&fields.to.agent)?.current;
            if seal.0.as_ref().is_none_or(|(key, _)| *key != to) {
                seal.0 = Some((to, Sealing::new(&to, &info(&fields), &mut self.rng)?));
            }
            let (_, sealing) = seal.0.as_ref()?;
            let mut text = BytesMut::from(body);
            text.resize(network.cloak.class_of(text.len()), 0);
            let tag = sealing.seal(&label(&fields), &mut text);
            let value = [&key_id(&to).to_be_bytes()[..], &sealing.enc, &tag].concat().into();
            fields.extensions.push(Extension { kind: SEAL, value });
            body = text.freeze();
        }
        let key = self.signer(network, &fields.lane.sender);
        let body_hash = Digest::of(&body);
        fields.suite = network.protection.suite();
        fields.key_id = key_id(&public(key));
        fields.body_len = body.len() as u32;
        let blank = Extension { kind: SIGNATURE, value: Bytes::from_static(&[0; SIGNATURE_LEN]) };
        fields.extensions.push(blank);
        let signature = sign(key, &signed_text(&fields.clone().encode(), body_hash));
        fields.extensions.last_mut()?.value = signature.to_vec().into();
        Some(Vote { header: fields.encode(), body_hash, body: Body::Attached(body) })
    }
}

impl Openers {
    /// Holds a round for this inbox to the network's protection, and returns what decrypts its
    /// body if it is sealed. Nothing in the round chooses how it is checked.
    pub fn check(
        &mut self,
        network: &Network,
        identity: Option<&Identity>,
        header: &Header,
        body_hash: Digest,
    ) -> Result<Option<Opener>, Flaw> {
        let own = network.protection;
        if own != Protection::Quorum {
            check_signature(network, header, body_hash)?;
        }
        match Protection::of_suite(header.suite) {
            Some(sent) if sent != own => Err(Flaw::OtherMode { sent, own }),
            Some(Protection::Sealed) => self.opener(identity, header).map(Some),
            None if own != Protection::Quorum => Err(Flaw::UnknownSuite),
            _ => Ok(None),
        }
    }

    fn opener(&mut self, identity: Option<&Identity>, header: &Header) -> Result<Opener, Flaw> {
        let (id, enc, tag) = seal_of(header).map_err(|_| Flaw::BadSeal)?;
        let lane = (header.lane.clone(), id, enc);
        if !self.0.contains_key(&lane) {
            let mut keys = identity.into_iter().flat_map(|identity| &identity.keys);
            let key = keys.find(|key| key_id(&public(key)) == id).ok_or(Flaw::MissingKey)?;
            let opening = Opening::new(key, &info(header), &enc).ok_or(Flaw::BadSeal)?;
            if self.0.len() == MAX_OPENINGS {
                self.0.clear();
            }
            self.0.insert(lane.clone(), opening);
        }
        Ok(self.0[&lane].opener(&label(header), tag))
    }
}

fn check_signature(network: &Network, header: &Header, body_hash: Digest) -> Result<(), Flaw> {
    let last = header.extensions.last().filter(|last| last.kind == SIGNATURE);
    let signature = match last.and_then(|last| last.value[..].try_into().ok()) {
        Some(signature) => signature,
        None if header.suite == 0 && network.is_protection_implied => return Err(Flaw::Plaintext),
        None if header.suite == 0 => return Err(Flaw::Unsigned(network.protection)),
        None => return Err(Flaw::BadSignature),
    };
    let key = listed(network, &header.lane.sender, header.key_id).ok_or(Flaw::UnlistedKey)?;
    verify(key, &signed_text(header, body_hash), signature).then_some(()).ok_or(Flaw::BadSignature)
}

/// What a round's signature is of: all of its header but the signature, and its body's hash.
fn signed_text(header: &Header, body_hash: Digest) -> Vec<u8> {
    let unsigned = &header.bytes()[..header.bytes().len() - SIGNATURE_LEN];
    [b"mirror/1 round signature\0", &body_hash.0[..], unsigned].concat()
}

/// Ties a context to its lane, so that no agent can sign another's ciphertext as its own.
fn info(fields: &Fields) -> Vec<u8> {
    let mut info = b"mirror/1 lane\0".to_vec();
    info.put_slice(&fields.network.0);
    info.put_u128(fields.lane.id.0);
    put_text(&mut info, fields.lane.sender.as_str());
    put_address(&mut info, &fields.to);
    info
}

/// A lane cuts each round once, so no label repeats.
fn label(fields: &Fields) -> Vec<u8> {
    [&fields.first.to_be_bytes()[..], &fields.part.to_be_bytes()].concat()
}

fn seal_of(header: &Header) -> Result<(u64, Enc, Tag), Malformed> {
    let seal = header.extensions.iter().find(|extension| extension.kind == SEAL);
    let mut value = Reader(seal.map_or(&[], |seal| &seal.value));
    let seal = (value.u64()?, value.array()?, value.array()?);
    value.finish().map(|()| seal)
}

impl fmt::Debug for LaneSeal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LaneSeal").field(&self.0.as_ref().map(|(to, _)| to)).finish()
    }
}

impl fmt::Debug for Openers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Openers({} lanes)", self.0.len())
    }
}
