//! A round's body: a length, that much content, and padding. The content is one record for each
//! message. A message too large for one round has its record cut into several bodies.

use bytes::{BufMut, Bytes};

use crate::{
    call::CallHeader,
    dead_letter::OriginalMessage,
    headers::Headers,
    labels::Labels,
    payload::{Content, Format, Payload, labels_mut},
    protection::Permit,
    wire::{
        Malformed, Reader, must_understand, put_address, put_extension, put_message_id, put_text,
    },
};

/// The most bytes of message headers in one record.
pub const MAX_MESSAGE_HEADERS: usize = 32 * 1024;
/// The bytes of a body before its content.
pub const PREFIX_LEN: usize = 4;
/// The bytes of a record before its message headers.
pub const RECORD_PREFIX_LEN: usize = 7;

// The kinds of message header.
const REPLY_TO: u16 = 1;
const IN_REPLY_TO: u16 = 2;
/// The kinds below this one that are not listed here are a payload's labels.
const PERMIT: u16 = 8;
const HEADERS: u16 = 10;
const IDEMPOTENCY_KEY: u16 = 11;
const CALL: u16 = 12;
/// It must be understood, since a receiver that skipped it would take a failure for an answer.
const ERROR: u16 = 0x8003;
/// It must be understood too, or another agent's message would pass for the receiver's own.
const ORIGINAL: u16 = 0x8009;
/// The same as `CALL`, for a message that would otherwise pass for mail or for a whole reply.
const CALL_REQUIRED: u16 = 0x800c;

/// A body that is being filled.
#[derive(Debug)]
pub struct Builder(Vec<u8>);

impl Builder {
    /// Starts an empty body, with room for `content` bytes of records.
    pub fn with_capacity(content: usize) -> Self {
        let mut bytes = Vec::with_capacity(PREFIX_LEN + content);
        bytes.put_u32(0);
        Self(bytes)
    }

    /// Adds a message's whole record.
    pub fn push(&mut self, content: &Content) {
        put_record_head(&mut self.0, content);
        self.extend(&content.payload.bytes);
    }

    /// Adds a piece of a record that is cut into several bodies.
    pub fn extend(&mut self, piece: &[u8]) {
        self.0.extend_from_slice(piece);
    }

    /// The same whole records, with a [`CallHeader::Withdrawn`] in place of each that is marked.
    pub fn without(&self, is_withdrawn: &[bool]) -> Result<Self, Malformed> {
        let mut kept = Self::with_capacity(self.content_len());
        let mut reader = Reader(&self.0[PREFIX_LEN..]);
        let mut is_withdrawn = is_withdrawn.iter();
        while !reader.0.is_empty() {
            let mut lengths = Reader(&reader.0[1..]);
            let len = RECORD_PREFIX_LEN + usize::from(lengths.u16()?) + lengths.u32()? as usize;
            let record = reader.take(len)?;
            match is_withdrawn.next() {
                Some(true) => kept.push(&Content::of_call(CallHeader::Withdrawn)),
                _ => kept.extend(record),
            }
        }
        Ok(kept)
    }

    /// How many bytes of records it has so far.
    pub fn content_len(&self) -> usize {
        self.0.len() - PREFIX_LEN
    }

    /// Fills in the length, and gives up any spare capacity.
    pub fn finish(mut self) -> Bytes {
        let len = self.content_len() as u32;
        self.0[..PREFIX_LEN].copy_from_slice(&len.to_be_bytes());
        self.0.into_boxed_slice().into()
    }
}

/// Writes the part of a record that comes before the payload.
pub fn put_record_head(out: &mut Vec<u8>, content: &Content) {
    out.put_u8(content.payload.format as u8);
    let len_at = out.len();
    out.put_u16(0);
    out.put_u32(content.payload.bytes.len() as u32);
    let start = out.len();
    put_message_headers(out, content);
    let len = (out.len() - start) as u16;
    out[len_at..len_at + 2].copy_from_slice(&len.to_be_bytes());
}

fn put_message_headers(out: &mut Vec<u8>, content: &Content) {
    let labels = content.payload.labels.as_deref();
    if let Some(address) = &content.reply_to {
        put_extension(out, REPLY_TO, |value| put_address(value, address));
    }
    if let Some(id) = &content.in_reply_to {
        put_extension(out, IN_REPLY_TO, |value| put_message_id(value, id));
    }
    if let Some(labels) = labels {
        labels.put(out);
    }
    if let Some(permit) = &content.permit {
        permit.extension(PERMIT).put(out);
    }
    if let Some(labels) = labels.filter(|labels| !labels.attached.headers.is_empty()) {
        put_extension(out, HEADERS, |value| labels.attached.headers.put(value));
    }
    if let Some(key) = content.key() {
        put_extension(out, IDEMPOTENCY_KEY, |value| put_text(value, key.as_str()));
    }
    if let Some(call) = content.call.filter(|call| call.is_optional()) {
        put_extension(out, CALL, |value| call.put(value));
    }
    if content.error {
        put_extension(out, ERROR, |_| {});
    }
    if let Some(original) = &content.original {
        put_extension(out, ORIGINAL, |value| original.put(value));
    }
    if let Some(call) = content.call.filter(|call| !call.is_optional()) {
        put_extension(out, CALL_REQUIRED, |value| call.put(value));
    }
}

/// A body without its length and padding.
pub fn content(body: &Bytes) -> Result<Bytes, Malformed> {
    let mut reader = Reader(body);
    let len = reader.u32()? as usize;
    Ok(body.slice_ref(reader.take(len)?))
}

/// The `count` messages that make up `content`. The outer error means that the records cannot be
/// told apart; an inner one spoils that message alone.
pub fn records(content: &Bytes, count: u32) -> Result<Vec<Result<Content, Malformed>>, Malformed> {
    let mut reader = Reader(content);
    let mut records = Vec::with_capacity((count as usize).min(content.len()));
    for _ in 0..count {
        let format = reader.u8()?;
        let headers_len = reader.u16()?;
        let len = reader.u32()?;
        let headers = reader.take(headers_len.into())?;
        records.push(record(format, headers, content.slice_ref(reader.take(len as usize)?)));
    }
    reader.finish()?;
    Ok(records)
}

fn record(format: u8, headers: &[u8], bytes: Bytes) -> Result<Content, Malformed> {
    let format = match format {
        0 => Format::Bytes,
        1 => Format::Text,
        2 => Format::Json,
        _ => return Err(Malformed("its format is unknown to this release")),
    };
    if format != Format::Bytes && str::from_utf8(&bytes).is_err() {
        return Err(Malformed("its text is not UTF-8"));
    }
    if headers.len() > MAX_MESSAGE_HEADERS {
        return Err(Malformed("its headers are longer than 32 KiB"));
    }
    let mut content = Content::from(Payload { format, bytes, labels: None });
    Reader(headers).each_extension(|kind, value| read_message_header(&mut content, kind, value))?;
    Ok(content)
}

fn read_message_header(
    content: &mut Content,
    kind: u16,
    mut value: Reader<'_>,
) -> Result<(), Malformed> {
    let payload = &mut content.payload;
    match kind {
        REPLY_TO => content.reply_to = Some(value.address()?),
        IN_REPLY_TO => content.in_reply_to = Some(value.message_id()?),
        kind if Labels::KINDS.contains(&kind) => labels_mut(payload).read(kind, &mut value)?,
        PERMIT => content.permit = Some(Permit::read(&mut value)?.into()),
        HEADERS => labels_mut(payload).attached.headers = Headers::read(&mut value)?,
        IDEMPOTENCY_KEY => {
            let key = value.text()?.parse().map_err(|_| Malformed("its idempotency key is empty"));
            labels_mut(payload).attached.key = Some(key?);
        }
        CALL | CALL_REQUIRED => content.call = Some(CallHeader::read(&mut value)?),
        ERROR => content.error = true,
        ORIGINAL => content.original = Some(OriginalMessage::read(&mut value)?.into()),
        _ if must_understand(kind) => {
            return Err(Malformed("it has a header that this release does not know"));
        }
        _ => return Ok(()),
    }
    value.finish()
}
