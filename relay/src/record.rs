//! A round as it is stored on disk: the body's hash, what else there is, any shares, and the header.
//! The records of a purge and of a round's progress have zeros for the hash, and bits of their own.

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    Body, Digest, Header, Malformed, Share, Vote, protection::Purge, wire::Reader,
};

use crate::interface::Seq;

/// The bits that say what a record has.
const BODY: u8 = 1;
const SHARES: u8 = 2;
const PURGE: u8 = 4;
const PROGRESS: u8 = 8;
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

/// The record that says which messages of a round are settled, with a bit for each.
pub fn encode_progress(round: Seq, settled: &[u64]) -> Bytes {
    let mut out = vec![0; HASH_LEN];
    out.put_u8(PROGRESS);
    out.put_u64(round);
    settled.iter().for_each(|&word| out.put_u64(word));
    out.into()
}

/// Any of a relay's records.
#[derive(Debug)]
pub enum Record {
    /// A round.
    Round(Box<Vote>),
    /// A purge.
    Purge(Box<Purge>),
    /// A round's key, and a bit for each of its messages that is settled.
    Progress(Seq, Vec<u64>),
}

/// What a record of any kind stands for.
pub fn decode_any(record: &[u8]) -> Result<Record, Malformed> {
    Ok(match record.get(HASH_LEN..) {
        Some([PURGE, purge @ ..]) => Record::Purge(Purge::read(&mut Reader(purge))?.into()),
        Some([PROGRESS, progress @ ..]) => {
            let mut fields = Reader(progress);
            let round = fields.u64()?;
            let words = (0..fields.0.len().div_ceil(8)).map(|_| fields.u64());
            Record::Progress(round, words.collect::<Result<_, _>>()?)
        }
        _ => Record::Round(decode(record)?.into()),
    })
}
