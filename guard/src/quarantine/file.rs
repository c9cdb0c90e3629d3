//! The file that keeps one held message. `docs/internals/storage.md` gives its layout.

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    Arrival, Digest, Envelope, Header, Malformed, Name, Timestamp, body,
    labels::tier_from_wire,
    wire::{Reader, put_text},
};

use crate::{
    decision::Finding,
    incoming::{Incoming, Stage},
};

const MAGIC: &[u8] = b"mirror-held\0";
const VERSION: u8 = 1;

pub(super) struct HeldFile {
    pub(super) message: Incoming,
    pub(super) held_at: Timestamp,
}

impl HeldFile {
    pub(super) fn encode(&self) -> Vec<u8> {
        let Incoming { arrival, tier, is_awaited_reply, findings, .. } = &self.message;
        let Envelope { header, digest, agreed, dissented, late } = arrival.envelope();
        let content = arrival.content();
        let mut out = [MAGIC, &[VERSION]].concat();
        out.put_u64(self.held_at.0);
        out.put_u8(*tier as u8);
        out.put_u8(u8::from(*late) | u8::from(*is_awaited_reply) << 1);
        out.put_u64(arrival.number());
        out.put_slice(digest.as_bytes());
        for relays in [agreed, dissented] {
            out.put_u8(relays.len() as u8);
            relays.iter().for_each(|relay| put_text(&mut out, relay.as_str()));
        }
        let findings = &findings[..findings.len().min(u8::MAX.into())];
        out.put_u8(findings.len() as u8);
        for finding in findings {
            put_text(&mut out, &finding.check);
            put_text(&mut out, &finding.reason);
        }
        out.put_u16(header.bytes().len() as u16);
        out.put_slice(header.bytes());
        body::put_record_head(&mut out, &content);
        out.put_slice(content.payload.bytes());
        let checksum = Digest::of(&out);
        out.put_slice(checksum.as_bytes());
        out
    }

    pub(super) fn decode(file: &Bytes) -> Result<Self, Malformed> {
        let (checked, checksum) = file.split_last_chunk().ok_or(Malformed("it is cut short"))?;
        let mut reader = Reader(checked);
        if reader.take(MAGIC.len())? != MAGIC {
            return Err(Malformed("it is not a held message"));
        }
        if reader.u8()? != VERSION {
            return Err(Malformed("it has a format that only a newer release reads"));
        }
        if Digest::of(checked).as_bytes() != checksum {
            return Err(Malformed("its checksum is wrong"));
        }
        let held_at = Timestamp(reader.u64()?);
        let tier = tier_from_wire(reader.u8()?);
        let flags = reader.u8()?;
        let number = reader.u64()?;
        let digest = Digest(reader.array()?);
        let mut relays =
            || (0..reader.u8()?).map(|_| reader.name()).collect::<Result<Vec<Name>, _>>();
        let agreed = relays()?;
        let dissented = relays()?;
        let findings = (0..reader.u8()?).map(|_| Ok(Finding::new(reader.text()?, reader.text()?)));
        let findings = findings.collect::<Result<_, _>>()?;
        let len = reader.u16()?;
        let header = Header::parse(reader.take(len.into())?.to_vec().into())?;
        let content = body::records(&file.slice_ref(reader.0), 1)?.remove(0)?;
        let envelope = Envelope { header, digest, agreed, dissented, late: flags & 1 != 0 };
        let arrival = Arrival::new(number, content, envelope.into());
        let is_awaited_reply = flags & 2 != 0;
        let message = Incoming {
            tier,
            is_awaited_reply,
            findings,
            stage: Stage::Released,
            ..Incoming::new(arrival)
        };
        Ok(Self { message, held_at })
    }
}
