//! One relay's share of the secret that a sealed round's key depends on.

use std::fmt;

use bytes::BufMut;
use zeroize::Zeroizing;

use crate::wire::{Malformed, Reader};

/// The most shares of one round that a relay has: one for each route set that it is in.
pub const MAX_SHARES: usize = 2;

/// A point on one of a round's polynomials. It travels beside the round, outside its digest.
#[derive(Clone, PartialEq, Eq)]
pub struct Share {
    /// Which polynomial it lies on. Each route set has its own, and a later one has a higher number.
    pub polynomial: u16,
    /// How many shares of that polynomial give the secret.
    pub threshold: u8,
    /// Where the polynomial was evaluated, from 1.
    pub index: u8,
    /// What it came to there.
    pub value: Zeroizing<[u8; 32]>,
    /// Lets the recipient, and nobody else, tell that all of the above is the sender's.
    pub mac: [u8; 16],
}

impl Share {
    /// Writes how many `shares` there are, and then each of them.
    pub fn put_all(shares: &[Self], out: &mut impl BufMut) {
        out.put_u8(shares.len() as u8);
        for share in shares {
            out.put_u16(share.polynomial);
            out.put_u8(share.threshold);
            out.put_u8(share.index);
            out.put_slice(&*share.value);
            out.put_slice(&share.mac);
        }
    }

    /// Reads what [`put_all`](Self::put_all) wrote, which must be at least one share.
    pub fn read_all(reader: &mut Reader<'_>) -> Result<Vec<Self>, Malformed> {
        let count = usize::from(reader.u8()?);
        if !(1..=MAX_SHARES).contains(&count) {
            return Err(Malformed("a round has no shares, or too many"));
        }
        // Collecting would make room for four, and receivers keep many votes.
        let mut shares = Vec::with_capacity(count);
        for _ in 0..count {
            shares.push(Self::read(reader)?);
        }
        Ok(shares)
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            polynomial: reader.u16()?,
            threshold: reader.u8()?,
            index: reader.u8()?,
            value: Zeroizing::new(reader.array()?),
            mac: reader.array()?,
        })
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Share({} of polynomial {})", self.index, self.polynomial)
    }
}
