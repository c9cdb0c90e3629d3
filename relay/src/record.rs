//! A round as it is stored on disk: the body's hash, what else there is, any shares, and the header.
//! A purge's record has zeros for the hash, a bit of its own, and the purge.

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    Body, Digest, Header, Malformed, Share, Vote, protection::Purge, wire::Reader,
};

/// The bits that say what a record has.
const BODY: u8 = 1;
const SHARES: u8 = 2;
const PURGE: u8 = 4;
const HASH_LEN: usize = 32;

/// The record for `vote`. Its body, if it has one, is stored apart.
pub fn encode(vote: &Vote) -> Bytes {
    let mut out = Vec::with_capacity(160 + vote.header.bytes().len());
    out.put_slice(&vote.body_hash.0);
    let body = if vote.body == Body::Absent { 0 } else { BODY };
    if vote.shares.is_empty() {
        out.put_u8(body);
    } else {
        out.put_u8(body | SHARES);
        Share::put_all(&vote.shares, &mut out);
    }
    out.put_slice(vote.header.bytes());
    out.into()
}

/// The vote that a record stands for.
pub fn decode(record: &[u8]) -> Result<Vote, Malformed> {
    let mut reader = Reader(record);
    let body_hash = Digest(reader.array()?);
    let has = reader.u8()?;
    if has & !(BODY | SHARES) != 0 {
        return Err(Malformed("a round has something that this release does not know"));
    }
    let body = if has & BODY == 0 { Body::Absent } else { Body::Stored };
    let shares = if has & SHARES == 0 { Vec::new() } else { Share::read_all(&mut reader)? };
    Ok(Vote { header: Header::parse(Bytes::copy_from_slice(reader.0))?, body_hash, body, shares })
}

/// The record for `purge`.
pub fn encode_purge(purge: &Purge) -> Bytes {
    let mut out = vec![0; HASH_LEN];
    out.put_u8(PURGE);
    purge.put(&mut out);
    out.into()
}

/// The purge that a record stands for, if it is not a round's.
pub fn decode_purge(record: &[u8]) -> Result<Option<Purge>, Malformed> {
    let Some([PURGE, purge @ ..]) = record.get(HASH_LEN..) else { return Ok(None) };
    Purge::read(&mut Reader(purge)).map(Some)
}
