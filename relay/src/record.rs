//! A round as it is stored on disk: the body's hash, whether there is a body, and the header.

use bytes::{BufMut, Bytes};
use mirrornet_common::{Body, Digest, Header, Malformed, Vote, wire::Reader};

/// The record for `vote`. Its body, if it has one, is stored apart.
pub fn encode(vote: &Vote) -> Bytes {
    let mut out = Vec::with_capacity(33 + vote.header.bytes().len());
    out.put_slice(&vote.body_hash.0);
    out.put_u8(u8::from(vote.body != Body::Absent));
    out.put_slice(vote.header.bytes());
    out.into()
}

/// The vote that a record stands for.
pub fn decode(record: &[u8]) -> Result<Vote, Malformed> {
    let mut reader = Reader(record);
    let body_hash = Digest(reader.array()?);
    let body = match reader.u8()? {
        0 => Body::Absent,
        1 => Body::Stored,
        _ => return Err(Malformed("a round is neither carried nor witnessed")),
    };
    Ok(Vote { header: Header::parse(Bytes::copy_from_slice(reader.0))?, body_hash, body })
}
