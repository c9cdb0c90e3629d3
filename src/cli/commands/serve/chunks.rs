//! Cuts a served command's output into the chunks of a stream, wherever its reads happen to end.

use bytes::{Buf, Bytes, BytesMut};

use crate::{Format, Payload};

/// The most bytes in a chunk of text or bytes.
pub(super) const MAX_CHUNK: usize = 64 << 10;

/// Bytes are cut anywhere, text between characters, and JSON at the end of each line.
pub(super) struct Chunker {
    format: Format,
    max_message: usize,
    unsent: BytesMut,
    /// How much of that is known to have no newline.
    searched: usize,
    layout: JsonLayout,
}

/// How JSON is written, which its first line decides.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JsonLayout {
    Unknown,
    ValuePerLine,
    OneValue,
}

impl Chunker {
    pub(super) fn new(format: Format, max_message: u64) -> Self {
        Self {
            format,
            max_message: usize::try_from(max_message).unwrap_or(usize::MAX),
            unsent: BytesMut::new(),
            searched: 0,
            layout: JsonLayout::Unknown,
        }
    }

    pub(super) fn push(&mut self, output: &[u8]) {
        self.unsent.extend_from_slice(output);
    }

    /// The next chunk, if all of it has come. An error is for the caller of the request.
    pub(super) fn poll_chunk(&mut self) -> Result<Option<Payload>, String> {
        let chunk =
            if self.format == Format::Json { self.next_value()? } else { self.next_piece()? };
        if chunk.is_none() && self.unsent.len() > self.max_message {
            return Err(too_large(self.max_message as u64));
        }
        Ok(chunk)
    }

    /// What is left once the output has ended, which may be nothing.
    pub(super) fn finish(self) -> Result<Payload, String> {
        if self.unsent.trim_ascii().is_empty() {
            return Ok(().into());
        }
        payload(self.format, self.unsent.freeze())
    }

    fn next_piece(&mut self) -> Result<Option<Payload>, String> {
        let mut piece = &self.unsent[..self.unsent.len().min(MAX_CHUNK).min(self.max_message)];
        // What can never be a character stays in the piece, once all before it has gone.
        if self.format == Format::Text
            && let Err(error) = str::from_utf8(piece)
            && (error.valid_up_to() > 0 || error.error_len().is_none())
        {
            piece = &piece[..error.valid_up_to()];
        }
        if piece.is_empty() {
            return Ok(None);
        }
        let piece = Bytes::copy_from_slice(piece);
        self.unsent.advance(piece.len());
        payload(self.format, piece).map(Some)
    }

    fn next_value(&mut self) -> Result<Option<Payload>, String> {
        while self.layout != JsonLayout::OneValue
            && let Some(length) = self.line_length()
        {
            let line = self.unsent[..length].trim_ascii();
            let value = (!line.is_empty()).then(|| payload(Format::Json, line.to_vec().into()));
            if self.layout == JsonLayout::Unknown && matches!(value, Some(Err(_))) {
                self.layout = JsonLayout::OneValue;
                break;
            }
            self.unsent.advance(length);
            self.searched = 0;
            if value.is_some() {
                self.layout = JsonLayout::ValuePerLine;
                return value.transpose();
            }
        }
        Ok(None)
    }

    /// The length of the first line with its newline, if that has come.
    fn line_length(&mut self) -> Option<usize> {
        let newline = self.unsent[self.searched..].iter().position(|&byte| byte == b'\n');
        self.searched = newline.map_or(self.unsent.len(), |at| self.searched + at);
        newline.map(|_| self.searched + 1)
    }
}

/// Checks a command's output against the format that it must have.
pub(super) fn payload(format: Format, output: Bytes) -> Result<Payload, String> {
    Payload::new(format, output).map_err(|_| format!("the command's output is not {format}"))
}

pub(super) fn too_large(max_message: u64) -> String {
    format!("the command wrote more than max_message, {max_message} bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunks of `output` in reads of `step` bytes, and then its result or its error.
    fn cut(format: Format, output: &[u8], step: usize) -> Vec<String> {
        let mut chunker = Chunker::new(format, 16);
        let mut chunks = Vec::new();
        let text = |chunk: Payload| chunk.as_str().unwrap().to_owned();
        let pushed = output.chunks(step).try_for_each(|read| {
            chunker.push(read);
            while let Some(chunk) = chunker.poll_chunk()? {
                chunks.push(text(chunk));
            }
            Ok::<_, String>(())
        });
        chunks.push(pushed.and_then(|()| chunker.finish()).map_or_else(|why| why, text));
        chunks
    }

    #[test]
    fn text_is_cut_between_characters_and_within_max_message() {
        let output = "aé€😀 \n".repeat(5);
        for step in 1..=output.len() {
            let chunks = cut(Format::Text, output.as_bytes(), step);
            assert_eq!(chunks.concat(), output);
            assert!(chunks.iter().all(|chunk| chunk.len() <= 16));
        }
        for bad in [&b"ok\xffnever"[..], b"ok\xe2\x82"] {
            assert_eq!(cut(Format::Text, bad, 99), ["ok", "the command's output is not text"]);
        }
    }

    #[test]
    fn json_is_a_value_on_each_line_or_else_one_value() {
        let cases: [(&str, &[&str]); 5] = [
            ("1\n\n[ 2 ]\r\n3", &["1", "[2]", "3"]),
            ("\n[\n 1,\n 2\n]\n", &["[1,2]"]),
            ("1\n[\n2\n]\n", &["1", "the command's output is not json"]),
            ("1\n[2, 3, 4, 5, 6, 7, 8", &["1", &too_large(16)]),
            (" \n", &[""]),
        ];
        for (output, expected) in cases {
            for step in 1..=output.len() {
                assert_eq!(cut(Format::Json, output.as_bytes(), step), expected, "{output:?}");
            }
        }
    }
}
