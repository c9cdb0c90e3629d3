//! The frames that carry an agent's claim and revisions of the topology. Their kinds are among
//! those that are safe to skip, so a node that does not know them still works.

use bytes::{BufMut, Bytes};

use crate::{
    Digest, Malformed, Manifest, NetworkId, PublicKey, Revision, SoftwareClaim, Timestamp,
    wire::{Reader, put_text},
};

/// The bit of a hello's capabilities that says that an [`Introduction`] comes next.
pub const INTRODUCES: u64 = 1;
/// The most text in one piece, which keeps its frame within what a greeting may take.
pub const MAX_PIECE: usize = 4000;

/// The bit of an introduction's flags for [`Introduction::accepts_newer`].
const ACCEPTS_NEWER: u8 = 1;

/// One step in passing a revision from the node that has it to one that lacks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RevisionFrame {
    /// Says which revision its sender has.
    Introduction(Box<Introduction>),
    /// Announces a revision that the peer lacks. Its text follows in pieces.
    Offer(Box<Manifest>),
    /// The next bytes of the text that was last offered.
    Piece(Bytes),
}

/// What a node says of itself after its hello, and again whenever its revision changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// The signed revision that it has, or 0.
    pub revision: u64,
    /// That revision's digest, or zeros.
    pub digest: Digest,
    /// Whether it accepts newer revisions from other nodes.
    pub accepts_newer: bool,
    /// Empty from a relay. Only the first on a connection counts.
    pub claim: SoftwareClaim,
}

impl Introduction {
    pub(super) fn to_bytes(&self) -> Bytes {
        let claim = &self.claim;
        let mut out = Vec::new();
        out.put_u64(self.revision);
        out.put_slice(&self.digest.0);
        out.put_u8(if self.accepts_newer { ACCEPTS_NEWER } else { 0 });
        put_text(&mut out, claim.version.as_deref().unwrap_or_default());
        put_text(&mut out, claim.artifact.as_deref().unwrap_or_default());
        out.put_u8(claim.capabilities.len() as u8);
        claim.capabilities.iter().for_each(|capability| put_text(&mut out, capability));
        out.into()
    }

    /// Bytes after the last field are a later release's, here and in an offer.
    pub(super) fn read(mut fields: Reader<'_>) -> Result<Self, Malformed> {
        let revision = fields.u64()?;
        let digest = Digest(fields.array()?);
        let accepts_newer = fields.u8()? & ACCEPTS_NEWER != 0;
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let version = given(fields.text()?);
        let artifact = given(fields.text()?);
        let capabilities = (0..fields.u8()?).map(|_| fields.text().map(str::to_owned));
        let capabilities = capabilities.collect::<Result<_, _>>()?;
        let claim = SoftwareClaim { version, artifact, capabilities }.checked()?;
        Ok(Self { revision, digest, accepts_newer, claim })
    }
}

pub(super) fn offer_bytes(manifest: &Manifest) -> Bytes {
    let mut out = Vec::new();
    manifest.put_signed_fields(&mut out);
    out.put_slice(&manifest.operator.0);
    out.put_slice(&manifest.signature);
    out.into()
}

pub(super) fn read_offer(mut fields: Reader<'_>) -> Result<Manifest, Malformed> {
    let manifest = Manifest {
        network: NetworkId(fields.array()?),
        revision: fields.u64()?,
        expires: Timestamp(fields.u64()?),
        len: fields.u32()?,
        digest: Digest(fields.array()?),
        operator: PublicKey(fields.array()?),
        signature: fields.array()?,
    };
    if !(1..=Revision::MAX_TEXT).contains(&(manifest.len as usize)) {
        return Err(Malformed("a topology is empty or too long"));
    }
    Ok(manifest)
}
