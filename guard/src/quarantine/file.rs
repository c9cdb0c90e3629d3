//! The file that keeps one held message. `docs/internals/storage.md` gives its layout.

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    Digest, Header, Malformed, Name, Timestamp, body,
    guard::{Arrival, Finding, Tier},
    wire::{Reader, put_text},
};

const MAGIC: &[u8] = b"mirror-held\0";
const VERSION: u8 = 1;

/// A message, and why it was held.
#[derive(Clone, Debug)]
pub struct Entry {
    pub arrival: Arrival,
    pub held_at: Timestamp,
    pub tier: Tier,
    /// It answers one of this agent's requests.
    pub asked: bool,
    pub findings: Vec<Finding>,
}

impl Entry {
    pub(super) fn encode(&self) -> Vec<u8> {
        let Arrival { header, number, digest, agreed, dissented, late, content } = &self.arrival;
        let mut out = [MAGIC, &[VERSION]].concat();
        out.put_u64(self.held_at.0);
        out.put_u8(self.tier as u8);
        out.put_u8(u8::from(*late) | u8::from(self.asked) << 1);
        out.put_u64(*number);
        out.put_slice(digest.as_bytes());
        for relays in [agreed, dissented] {
            out.put_u8(relays.len() as u8);
            relays.iter().for_each(|relay| put_text(&mut out, relay.as_str()));
        }
        let findings = &self.findings[..self.findings.len().min(u8::MAX.into())];
        out.put_u8(findings.len() as u8);
        for finding in findings {
            put_text(&mut out, &finding.check);
            put_text(&mut out, &finding.reason);
        }
        out.put_u16(header.bytes().len() as u16);
        out.put_slice(header.bytes());
        body::put_record_head(&mut out, content);
        out.put_slice(content.payload.bytes());
        let checksum = Digest::of(&out);
        out.put_slice(checksum.as_bytes());
        out
    }

    pub(super) fn decode(file: &Bytes) -> Result<Self, Malformed> {
        let (checked, checksum) = file.split_last_chunk().ok_or(Malformed("it is cut short"))?;
        let mut r = Reader(checked);
        if r.take(MAGIC.len())? != MAGIC {
            return Err(Malformed("it is not a held message"));
        }
        if r.u8()? != VERSION {
            return Err(Malformed("it has a format that only a newer release reads"));
        }
        if Digest::of(checked).as_bytes() != checksum {
            return Err(Malformed("its checksum is wrong"));
        }
        let held_at = Timestamp(r.u64()?);
        let tier = Tier::of_number(r.u8()?);
        let flags = r.u8()?;
        let number = r.u64()?;
        let digest = Digest(r.array()?);
        let mut relays = || (0..r.u8()?).map(|_| r.name()).collect::<Result<Vec<Name>, _>>();
        let agreed = relays()?;
        let dissented = relays()?;
        let findings = (0..r.u8()?).map(|_| Ok(Finding::new(r.text()?, r.text()?)));
        let findings = findings.collect::<Result<_, _>>()?;
        let len = r.u16()?;
        let header = Header::parse(r.take(len.into())?.to_vec().into())?;
        let content = body::records(&file.slice_ref(r.0), 1)?.remove(0)?;
        let late = flags & 1 != 0;
        let arrival = Arrival { header, number, digest, agreed, dissented, late, content };
        Ok(Self { arrival, held_at, tier, asked: flags & 2 != 0, findings })
    }
}
