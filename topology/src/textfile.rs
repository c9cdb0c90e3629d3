//! Reading a small text file as people save it.

use std::io::Read;

/// Reads at most `limit` bytes of UTF-8 into `buffer`. The error is for people.
pub(crate) fn read(file: impl Read, limit: usize, buffer: &mut Vec<u8>) -> Result<&str, String> {
    file.take(limit as u64 + 1)
        .read_to_end(buffer)
        .map_err(|error| format!("cannot read the file: {error}"))?;
    if buffer.len() > limit {
        return Err(too_large(limit));
    }
    // UTF-16 starts with its byte-order mark, or else has a zero byte in its first character.
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, ..] | [1..=127, 0, ..] = buffer[..] {
        return Err("the file looks like UTF-16, and it must be UTF-8: save it again".to_owned());
    }
    str::from_utf8(buffer).map_err(|error| {
        let line = 1 + buffer[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("the file must be UTF-8, and line {line} is not")
    })
}

pub(crate) fn too_large(limit: usize) -> String {
    format!("the file is larger than the limit of {}", bytesize::ByteSize(limit as u64))
}
