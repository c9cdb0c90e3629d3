//! One signed revision of a topology, as nodes keep it and pass it on.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use bytes::{BufMut, Bytes};

use crate::{
    digest::Digest,
    id::NetworkId,
    key::{PublicKey, SecretKey},
    time::Timestamp,
};

const SIGNATURE_CONTEXT: &[u8] = b"mirror/1 topology signature\0";
const DIGEST_CONTEXT: &str = "mirror/1 topology";

/// A topology in its canonical form, with an operator's signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    /// What the operator signed.
    pub manifest: Manifest,
    /// The canonical form, without the line that has the signature.
    pub text: Bytes,
}

/// A signed description of a revision. It can be checked without the text, so a node takes in no
/// byte of a topology that its operator did not sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The network that the topology is for.
    pub network: NetworkId,
    /// The revision's number, which grows with each signing.
    pub revision: u64,
    /// When nodes that pin the operator stop using it.
    pub expires: Timestamp,
    /// The length of the text.
    pub len: u32,
    /// The hash of the text.
    pub digest: Digest,
    /// The key that signed it.
    pub operator: PublicKey,
    /// An Ed25519 signature of the fields before `operator`.
    pub signature: [u8; 64],
}

impl Revision {
    /// The longest text: the limit on a topology file, less room for the line with its signature.
    pub const MAX_TEXT: usize = (16 << 20) - 256;

    /// `text` with a manifest that nobody has signed yet. `None` if it is too long.
    pub fn unsigned(
        network: NetworkId,
        revision: u64,
        expires: Timestamp,
        text: Bytes,
    ) -> Option<Self> {
        let len = (text.len() <= Self::MAX_TEXT).then_some(text.len() as u32)?;
        let digest = digest(&text);
        let operator = PublicKey([0; 32]);
        let signature = [0; 64];
        let manifest = Manifest { network, revision, expires, len, digest, operator, signature };
        Some(Self { manifest, text })
    }

    /// Whether the text is the one that the manifest describes.
    pub fn is_whole(&self) -> bool {
        digest(&self.text) == self.manifest.digest
    }
}

impl Manifest {
    /// Makes `key` the operator, and signs with it.
    pub fn sign(&mut self, key: &SecretKey) {
        let signature = key.pair().sign(&self.statement());
        self.operator = key.public();
        self.signature.copy_from_slice(signature.as_ref());
    }

    /// Whether `operator` signed this. Whether that key is to be trusted is the caller's question.
    pub fn is_signed(&self) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.operator.0);
        key.verify(&self.statement(), &self.signature).is_ok()
    }

    /// Writes every field but the operator and the signature.
    pub(crate) fn put_signed_fields(&self, out: &mut impl BufMut) {
        out.put_slice(&self.network.0);
        out.put_u64(self.revision);
        out.put_u64(self.expires.0);
        out.put_u32(self.len);
        out.put_slice(&self.digest.0);
    }

    fn statement(&self) -> Vec<u8> {
        let mut statement = SIGNATURE_CONTEXT.to_vec();
        self.put_signed_fields(&mut statement);
        statement
    }
}

fn digest(text: &[u8]) -> Digest {
    Digest(blake3::derive_key(DIGEST_CONTEXT, text))
}
