//! Reading small text files, and wording messages.

use std::{fmt::Display, io::Read};

use mirrornet_common::Printable;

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

/// At most `limit` characters of `text`, ending in `…` if some were left out.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Someone else's text, escaped and in quotes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", Printable(&clip(text, 128)))
}

/// `a`, `a and b`, or `a, b and c`.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.as_slice() {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `1 relay` or `2 relays`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that takes the fewest edits to reach from `wrong`, the first among equals.
pub(crate) fn nearest<'a>(
    wrong: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let wrong = clip(wrong, 128).to_lowercase();
    candidates.into_iter().min_by_key(|right| strsim::osa_distance(&wrong, &right.to_lowercase()))
}
