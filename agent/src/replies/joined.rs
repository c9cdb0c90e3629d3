//! Makes one reply of a handler's chunks, for a caller that did not ask for a stream.

use mirrornet_common::{Format, Payload, labels_mut};
use mirrornet_sender::{SendError, check_max_message};

/// Text and bytes are joined end to end, and JSON values make an array.
#[derive(Debug)]
pub(super) struct Joined {
    format: Format,
    bytes: Vec<u8>,
    /// It has no bytes, and the sources of every chunk.
    sources: Payload,
}

impl Joined {
    pub(super) fn new(format: Format) -> Self {
        Self { format, bytes: Vec::new(), sources: ().into() }
    }

    /// Adds a chunk, unless that would make more than `limit` bytes.
    pub(super) fn push(&mut self, chunk: &Payload, limit: u64) -> Result<(), SendError> {
        let is_json = self.format == Format::Json;
        if is_json != (chunk.format() == Format::Json) {
            return Err(SendError::MixedChunks);
        }
        check_max_message((self.bytes.len() + chunk.bytes().len()) as u64, limit)?;
        if is_json {
            self.bytes.push(if self.bytes.is_empty() { b'[' } else { b',' });
        } else if chunk.format() == Format::Bytes {
            self.format = Format::Bytes;
        }
        self.bytes.extend_from_slice(chunk.bytes());
        self.sources = self.sources.clone().derived_from(chunk);
        Ok(())
    }

    /// Adds the handler's result as a last chunk, unless it is empty, and takes its labels.
    pub(super) fn finish(mut self, mut last: Payload, limit: u64) -> Result<Payload, SendError> {
        if !last.bytes().is_empty() {
            self.push(&last, limit)?;
        }
        if self.format == Format::Json {
            self.bytes.push(b']');
        }
        // Only an array of JSON that was already nested to the limit can fail here.
        let mut whole =
            Payload::new(self.format, self.bytes).map_err(|_| SendError::MixedChunks)?;
        *labels_mut(&mut whole) = labels_mut(&mut last).clone();
        Ok(whole.derived_from(&self.sources))
    }
}
