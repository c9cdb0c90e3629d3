//! Signing and sealing a round, and checking one that a majority has reported.

use std::{collections::BTreeMap, fmt};

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    error::ProtectionError,
    identity::{SIGNATURE_LEN, SigningIdentity, key_id, listed, verify},
    seal::{Enc, Opener, Opening, Sealing, Tag},
    sharing::{Dealer, ShareMac, combine, interpolate},
};
use crate::{
    digest::Digest,
    header::{Header, HeaderFields, SEAL, SIGNATURE},
    id::LaneKey,
    key::PublicKey,
    network::Network,
    share::Share,
    suite::{Protection, SHARED_SUITE},
    vote::{Body, Vote},
    wire::{Extension, Malformed, Reader, put_address, put_text},
};

/// The most lanes whose HPKE context one inbox keeps, at about 300 bytes each. Past it they are
/// all dropped, and each costs one key agreement to make again.
const MAX_OPENINGS: usize = 1024;

/// Signs and seals one lane's rounds. It keeps the lane's HPKE context, and the key that this was
/// made for.
#[derive(Default)]
pub struct LaneSeal(Option<(PublicKey, Sealing)>);

/// Checks one inbox's rounds. It keeps the HPKE contexts of the lanes that have lately sent any.
#[derive(Default)]
pub struct RoundChecker(BTreeMap<(LaneKey, u64, Enc), Opening>);

/// The part of a sealed round's key that its recipient has. The relays have the rest.
pub struct RoundKey<'a> {
    opening: &'a Opening,
    label: Label,
    tag: Tag,
    /// `None` for a round that needs no shares.
    mac: Option<ShareMac>,
}

/// Names a round within its lane.
type Label = [u8; 10];

impl LaneSeal {
    /// Makes a carrier's copy of a new round under `signed` or `sealed`, without shares, and under
    /// `sealed` what deals those. The lane gets a new context whenever its recipient has a new key.
    /// `None` if the recipient has no usable one.
    pub fn protect(
        &mut self,
        identity: &mut SigningIdentity,
        network: &Network,
        mut fields: HeaderFields,
        mut body: Bytes,
    ) -> Option<(Vote, Option<Dealer>)> {
        let mut dealer = None;
        fields.suite = network.protection.suite();
        if network.protection == Protection::Sealed {
            let to = network.keys.get(&fields.to.agent)?.current;
            if self.0.as_ref().is_none_or(|(key, _)| *key != to) {
                self.0 = Some((to, Sealing::new(&to, &info(&fields), identity.rng())?));
            }
            let (_, sealing) = self.0.as_ref()?;
            let mut text = BytesMut::from(body);
            text.resize(network.cloak.class_of(text.len()), 0);
            let label = label(&fields);
            let dealer = dealer.insert(Dealer::new(sealing.share_mac(&label), identity.rng()));
            let tag = sealing.seal(&label, Some(dealer.secret()), &mut text);
            let value = [&key_id(&to).to_be_bytes()[..], &sealing.enc, &tag].concat().into();
            fields.extensions.push(Extension { kind: SEAL, value });
            fields.suite = SHARED_SUITE;
            body = text.freeze();
        }
        let key = identity.signer(network, &fields.lane.sender);
        let body_hash = Digest::of(&body);
        fields.key_id = key.id();
        fields.body_len = body.len() as u32;
        let blank = Extension { kind: SIGNATURE, value: Bytes::from_static(&[0; SIGNATURE_LEN]) };
        fields.extensions.push(blank);
        let signature = key.sign(&signed_text(&fields.clone().encode(), body_hash));
        fields.extensions.last_mut()?.value = signature.to_vec().into();
        let body = Body::Attached(body);
        Some((Vote { header: fields.encode(), body_hash, body, shares: Vec::new() }, dealer))
    }
}

impl RoundChecker {
    /// Checks a round for this inbox against the network's protection. Nothing in the round chooses
    /// how it is checked.
    pub fn check(
        network: &Network,
        header: &Header,
        body_hash: Digest,
    ) -> Result<(), ProtectionError> {
        let own = network.protection;
        if own != Protection::Quorum {
            check_signature(network, header, body_hash)?;
        }
        match Protection::of_suite(header.suite) {
            Some(sent) if sent != own => Err(ProtectionError::OtherMode { sent, own }),
            None if own != Protection::Quorum => Err(ProtectionError::UnknownSuite),
            _ => Ok(()),
        }
    }

    /// The key of a round that has passed its [`check`](Self::check), if it is sealed.
    pub fn key(
        &mut self,
        identity: Option<&SigningIdentity>,
        header: &Header,
    ) -> Result<Option<RoundKey<'_>>, ProtectionError> {
        if Protection::of_suite(header.suite) != Some(Protection::Sealed) {
            return Ok(None);
        }
        let (id, enc, tag) = seal_of(header).map_err(|_| ProtectionError::BadSeal)?;
        let lane = (header.lane.clone(), id, enc);
        if !self.0.contains_key(&lane) {
            let mut keys = identity.into_iter().flat_map(SigningIdentity::secret_keys);
            let key =
                keys.find(|key| key_id(&key.public()) == id).ok_or(ProtectionError::MissingKey)?;
            let opening = Opening::new(key, &info(header), &enc).ok_or(ProtectionError::BadSeal)?;
            if self.0.len() == MAX_OPENINGS {
                self.0.clear();
            }
            self.0.insert(lane.clone(), opening);
        }
        let opening = &self.0[&lane];
        let label = label(header);
        let mac = header.needs_shares().then(|| opening.share_mac(&label));
        Ok(Some(RoundKey { opening, label, tag, mac }))
    }
}

impl RoundKey<'_> {
    /// Whether a vote's shares are what an honest relay passes on: the sender's, and at least one.
    pub fn accepts(&self, shares: &[Share]) -> bool {
        let are_true = |mac: &ShareMac| shares.iter().all(|share| mac.is_true(share));
        self.mac.as_ref().is_none_or(|mac| !shares.is_empty() && are_true(mac))
    }

    /// What decrypts the body, if enough of these shares are the sender's.
    pub fn opener<'a>(&self, shares: impl IntoIterator<Item = &'a Share>) -> Option<Opener> {
        let secret = match &self.mac {
            Some(mac) => Some(combine(shares.into_iter().filter(|it| mac.is_true(it)).collect())?),
            None => None,
        };
        Some(self.opening.opener(&self.label, secret.as_ref(), self.tag))
    }

    /// What a thief would try: these shares as if they were enough, or with none, HPKE alone.
    pub fn guess(&self, shares: &[&Share]) -> Opener {
        self.opening.opener(&self.label, interpolate(shares).as_ref(), self.tag)
    }
}

fn check_signature(
    network: &Network,
    header: &Header,
    body_hash: Digest,
) -> Result<(), ProtectionError> {
    let last = header.extensions.last().filter(|last| last.kind == SIGNATURE);
    let signature = match last.and_then(|last| last.value[..].try_into().ok()) {
        Some(signature) => signature,
        None if header.suite == 0 && network.is_protection_implied => {
            return Err(ProtectionError::Plaintext);
        }
        None if header.suite == 0 => return Err(ProtectionError::Unsigned(network.protection)),
        None => return Err(ProtectionError::BadSignature),
    };
    let key =
        listed(network, &header.lane.sender, header.key_id).ok_or(ProtectionError::UnlistedKey)?;
    let is_true = verify(key, &signed_text(header, body_hash), signature);
    is_true.then_some(()).ok_or(ProtectionError::BadSignature)
}

/// What a round's signature is of: all of its header but the signature, and its body's hash.
fn signed_text(header: &Header, body_hash: Digest) -> Vec<u8> {
    let unsigned = &header.bytes()[..header.bytes().len() - SIGNATURE_LEN];
    [b"mirror/1 round signature\0", &body_hash.0[..], unsigned].concat()
}

/// Ties a context to its lane, so that no agent can sign another's ciphertext as its own.
fn info(fields: &HeaderFields) -> Vec<u8> {
    let mut info = b"mirror/1 lane\0".to_vec();
    info.put_slice(&fields.network.0);
    info.put_u128(fields.lane.id.0);
    put_text(&mut info, fields.lane.sender.as_str());
    put_address(&mut info, &fields.to);
    info
}

/// A lane cuts each round once, so no label repeats.
fn label(fields: &HeaderFields) -> Label {
    let mut label = Label::default();
    label[..8].copy_from_slice(&fields.first.to_be_bytes());
    label[8..].copy_from_slice(&fields.part.to_be_bytes());
    label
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

impl fmt::Debug for RoundChecker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RoundChecker({} lanes)", self.0.len())
    }
}

impl fmt::Debug for RoundKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoundKey").finish_non_exhaustive()
    }
}
