//! Encryption to an agent: HPKE (RFC 9180) in Base mode, with its key export feeding AES-GCM.
//!
//! HPKE's own cipher counts its messages, so they must be opened in order. A mailbox gives no
//! order, and each use therefore exports a key and nonce of its own. A round's are then mixed with
//! its secret, so that opening it takes both the recipient's key and the relays' shares.

use std::{fmt, sync::LazyLock};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::{Bytes, BytesMut};
use ed25519_dalek::SigningKey;
use hpke::{
    Deserializable, HpkeError, Kem, OpModeR, OpModeS, Serializable,
    aead::{AeadCtxR, AeadCtxS, ExportOnlyAead},
    kdf::HkdfSha256,
    kem::X25519HkdfSha256 as X25519,
};
use rand::rngs::StdRng;
use zeroize::Zeroizing;

use super::{
    identity::point,
    sharing::{RoundSecret, ShareMac},
};
use crate::{
    key::{PublicKey, SecretKey},
    wire::Malformed,
};

const KEY_LEN: usize = 32;
/// Exports the key of a lane's MACs on shares. No round's label is as long.
const SHARE_KEY_LABEL: &[u8] = b"mirror/1 share key";
/// An encapsulated key: the public half of an ephemeral one.
pub(super) type Enc = [u8; 32];
pub(super) type Tag = [u8; 16];

/// The sender's end of an HPKE context.
pub(super) struct Sealing {
    pub(super) enc: Enc,
    context: AeadCtxS<ExportOnlyAead, HkdfSha256, X25519>,
    share_key: Zeroizing<[u8; 32]>,
}

impl Sealing {
    /// `None` if the recipient's key is weak.
    pub(super) fn new(to: &PublicKey, info: &[u8], rng: &mut StdRng) -> Option<Self> {
        let to = point(to)?.to_montgomery();
        let to = <X25519 as Kem>::PublicKey::from_bytes(to.as_bytes()).ok()?;
        let (enc, context) =
            hpke::setup_sender_with_rng::<_, _, X25519>(&OpModeS::Base, &to, info, rng).ok()?;
        let share_key = export(|out| context.export(SHARE_KEY_LABEL, out));
        Some(Self { enc: enc.to_bytes().into(), context, share_key })
    }

    pub(super) fn share_mac(&self, label: &[u8]) -> ShareMac {
        ShareMac::new(&self.share_key, label)
    }

    /// Encrypts `text` in place. No `label` may be used twice.
    pub(super) fn seal(&self, label: &[u8], secret: Option<&RoundSecret>, text: &mut [u8]) -> Tag {
        let exported = export(|out| self.context.export(label, out));
        let (key, nonce) = BodyKey::new(exported, secret).cipher();
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), text);
        tag.expect("a body is far below AES-GCM's limit").as_ref().try_into().expect("16 bytes")
    }
}

/// The recipient's end.
pub(super) struct Opening {
    context: AeadCtxR<ExportOnlyAead, HkdfSha256, X25519>,
    share_key: Zeroizing<[u8; 32]>,
}

impl Opening {
    /// `None` if the encapsulated key is weak.
    pub(super) fn new(own: &SecretKey, info: &[u8], enc: &Enc) -> Option<Self> {
        let scalar = Zeroizing::new(SigningKey::from_bytes(own.seed()).to_scalar_bytes());
        let own = <X25519 as Kem>::PrivateKey::from_bytes(&*scalar).ok()?;
        let enc = <X25519 as Kem>::EncappedKey::from_bytes(enc).ok()?;
        let context = hpke::setup_receiver(&OpModeR::Base, &own, &enc, info).ok()?;
        let share_key = export(|out| context.export(SHARE_KEY_LABEL, out));
        Some(Self { context, share_key })
    }

    pub(super) fn share_mac(&self, label: &[u8]) -> ShareMac {
        ShareMac::new(&self.share_key, label)
    }

    pub(super) fn opener(&self, label: &[u8], secret: Option<&RoundSecret>, tag: Tag) -> Opener {
        Opener { key: BodyKey::new(export(|out| self.context.export(label, out)), secret), tag }
    }
}

/// All that it takes to decrypt one body.
pub struct Opener {
    key: BodyKey,
    tag: Tag,
}

impl Opener {
    /// Decrypts a body, where it lies unless something else shares its memory.
    pub fn open(&self, body: Bytes) -> Result<Bytes, Malformed> {
        let (key, nonce) = self.key.cipher();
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
struct BodyKey(Zeroizing<[u8; KEY_LEN + NONCE_LEN]>);

impl BodyKey {
    fn new(mut key: Zeroizing<[u8; KEY_LEN + NONCE_LEN]>, secret: Option<&RoundSecret>) -> Self {
        static CONTEXT: LazyLock<blake3::Hasher> =
            LazyLock::new(|| blake3::Hasher::new_derive_key("mirror/1 body key"));
        if let Some(secret) = secret {
            CONTEXT.clone().update(&*key).update(&**secret).finalize_xof().fill(&mut *key);
        }
        Self(key)
    }

    fn cipher(&self) -> (LessSafeKey, Nonce) {
        let (key, nonce) = self.0.split_at(KEY_LEN);
        let key = UnboundKey::new(&AES_256_GCM, key).expect("the key has 32 bytes");
        (LessSafeKey::new(key), Nonce::try_assume_unique_for_key(nonce).expect("12 bytes"))
    }
}

fn export<const N: usize>(
    fill: impl FnOnce(&mut [u8]) -> Result<(), HpkeError>,
) -> Zeroizing<[u8; N]> {
    let mut bytes = Zeroizing::new([0; N]);
    fill(&mut *bytes).expect("HKDF can export a few dozen bytes");
    bytes
}
