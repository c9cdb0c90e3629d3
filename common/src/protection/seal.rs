//! Encryption to an agent: HPKE (RFC 9180) in Base mode, with its key export feeding AES-GCM.
//!
//! HPKE's own cipher counts its messages, so they must be opened in order. A mailbox gives no
//! order, and each use therefore exports a key and nonce of its own.

use std::fmt;

use bytes::{Bytes, BytesMut};
use ed25519_dalek::SigningKey;
use hpke::{
    Deserializable, HpkeError, Kem, OpModeR, OpModeS, Serializable,
    aead::{AeadCtxR, AeadCtxS, ExportOnlyAead},
    kdf::HkdfSha256,
    kem::X25519HkdfSha256 as X25519,
};
use rand::rngs::StdRng;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::identity::point;
use crate::{key::PublicKey, wire::Malformed};

const KEY_LEN: usize = 32;
/// An encapsulated key: the public half of an ephemeral one.
pub(super) type Enc = [u8; 32];
pub(super) type Tag = [u8; 16];

/// The sender's end of an HPKE context.
pub(super) struct Sealing {
    pub(super) enc: Enc,
    context: AeadCtxS<ExportOnlyAead, HkdfSha256, X25519>,
}

impl Sealing {
    /// `None` if the recipient's key is weak.
    pub(super) fn new(to: &PublicKey, info: &[u8], rng: &mut StdRng) -> Option<Self> {
        let to = point(to)?.to_montgomery();
        let to = <X25519 as Kem>::PublicKey::from_bytes(to.as_bytes()).ok()?;
        let (enc, context) =
            hpke::setup_sender_with_rng::<_, _, X25519>(&OpModeS::Base, &to, info, rng).ok()?;
        Some(Self { enc: enc.to_bytes().into(), context })
    }

    /// Encrypts `text` in place. No `label` may be used twice.
    pub(super) fn seal(&self, label: &[u8], text: &mut [u8]) -> Tag {
        let (key, nonce) = Secret::export(|out| self.context.export(label, out)).cipher();
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), text);
        tag.expect("a body is far below AES-GCM's limit").as_ref().try_into().expect("16 bytes")
    }
}

/// The recipient's end.
pub(super) struct Opening(AeadCtxR<ExportOnlyAead, HkdfSha256, X25519>);

impl Opening {
    /// `None` if the encapsulated key is weak.
    pub(super) fn new(own: &SigningKey, info: &[u8], enc: &Enc) -> Option<Self> {
        let scalar = Zeroizing::new(own.to_scalar_bytes());
        let own = <X25519 as Kem>::PrivateKey::from_bytes(&*scalar).ok()?;
        let enc = <X25519 as Kem>::EncappedKey::from_bytes(enc).ok()?;
        hpke::setup_receiver(&OpModeR::Base, &own, &enc, info).ok().map(Self)
    }

    pub(super) fn opener(&self, label: &[u8], tag: Tag) -> Opener {
        Opener { secret: Secret::export(|out| self.0.export(label, out)), tag }
    }
}

/// All that it takes to decrypt one body.
pub struct Opener {
    secret: Secret,
    tag: Tag,
}

impl Opener {
    /// Decrypts a body, where it lies unless something else shares its memory.
    pub fn open(&self, body: Bytes) -> Result<Bytes, Malformed> {
        let (key, nonce) = self.secret.cipher();
        let mut body = BytesMut::from(body);
        key.open_in_place_separate_tag(nonce, Aad::empty(), &self.tag, &mut body)
            .map_err(|_| Malformed("it does not decrypt"))?;
        Ok(body.freeze())
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").finish_non_exhaustive()
    }
}

/// A key and a nonce.
struct Secret(Zeroizing<[u8; KEY_LEN + NONCE_LEN]>);

impl Secret {
    fn export(fill: impl FnOnce(&mut [u8]) -> Result<(), HpkeError>) -> Self {
        let mut secret = Zeroizing::new([0; KEY_LEN + NONCE_LEN]);
        fill(&mut *secret).expect("HKDF can export 44 bytes");
        Self(secret)
    }

    fn cipher(&self) -> (LessSafeKey, Nonce) {
        let (key, nonce) = self.0.split_at(KEY_LEN);
        let key = UnboundKey::new(&AES_256_GCM, key).expect("the key has 32 bytes");
        (LessSafeKey::new(key), Nonce::try_assume_unique_for_key(nonce).expect("12 bytes"))
    }
}
