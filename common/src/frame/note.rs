//! The frames that carry an agent's claim and revisions of the topology. Their kinds are among
//! those that are safe to skip, so a node that does not know them is none the worse.

use bytes::{BufMut, Bytes};

use super::Frame;
use crate::{
    Digest, Malformed, Manifest, NetworkId, PublicKey, Revision, SoftwareClaim, Timestamp,
    wire::{Reader, put_text},
};

/// The bit of a hello's capabilities that says that an [`Introduction`] comes next.
pub const INTRODUCES: u64 = 1;
/// The most text in one piece, which keeps its frame within what a greeting may take.
pub const MAX_PIECE: usize = 4000;

const INTRODUCTION: u8 = 0x01;
const OFFER: u8 = 0x02;
const PIECE: u8 = 0x03;
const TAKES: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Introduction(Introduction),
    /// A revision that the peer lacks. Its text follows in pieces.
    Offer(Manifest),
    Piece(Bytes),
}

/// What a node says of itself after its hello, and again whenever its revision changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// The signed revision that it has, or 0.
    pub revision: u64,
    /// That revision's digest, or zeros.
    pub digest: Digest,
    /// Whether it takes newer ones.
    pub takes: bool,
    /// Empty from a relay. Only the first on a connection counts.
    pub claim: SoftwareClaim,
}

impl Note {
    pub fn into_frame(self) -> Frame {
        let mut out = Vec::new();
        let kind = match self {
            Self::Introduction(Introduction { revision, digest, takes, claim }) => {
                out.put_u64(revision);
                out.put_slice(&digest.0);
                out.put_u8(if takes { TAKES } else { 0 });
                put_text(&mut out, claim.version.as_deref().unwrap_or_default());
                put_text(&mut out, claim.artifact.as_deref().unwrap_or_default());
                out.put_u8(claim.capabilities.len() as u8);
                claim.capabilities.iter().for_each(|capability| put_text(&mut out, capability));
                INTRODUCTION
            }
            Self::Offer(manifest) => {
                manifest.put_signed_fields(&mut out);
                out.put_slice(&manifest.operator.0);
                out.put_slice(&manifest.signature);
                OFFER
            }
            Self::Piece(payload) => return Frame::Ignorable { kind: PIECE, payload },
        };
        Frame::Ignorable { kind, payload: out.into() }
    }

    /// The note in a frame. One that is malformed is skipped like any frame of an unknown kind.
    pub fn of(frame: &Frame) -> Option<Self> {
        let Frame::Ignorable { kind, payload } = frame else { return None };
        match *kind {
            INTRODUCTION => introduction(Reader(payload)).ok().map(Self::Introduction),
            OFFER => offer(Reader(payload)).ok().map(Self::Offer),
            PIECE => Some(Self::Piece(payload.clone())),
            _ => None,
        }
    }
}

/// Bytes after the last field are a later release's, here and in an offer.
fn introduction(mut fields: Reader<'_>) -> Result<Introduction, Malformed> {
    let revision = fields.u64()?;
    let digest = Digest(fields.array()?);
    let flags = fields.u8()?;
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let version = given(fields.text()?);
    let artifact = given(fields.text()?);
    let capabilities = (0..fields.u8()?).map(|_| fields.text().map(str::to_owned));
    let claim =
        SoftwareClaim { version, artifact, capabilities: capabilities.collect::<Result<_, _>>()? };
    Ok(Introduction { revision, digest, takes: flags & TAKES != 0, claim: claim.checked()? })
}

fn offer(mut fields: Reader<'_>) -> Result<Manifest, Malformed> {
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
