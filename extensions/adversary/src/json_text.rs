//! Edits to JSON text that leave the rest of its spelling alone.

use std::ops::Range;

/// Where each string that is not a key lies, without its quotes. `json` may be cut short, and
/// then so may its last string.
pub(crate) fn string_values(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    strings(json).filter(|string| {
        !json.get(string.end + 1..).unwrap_or_default().trim_ascii_start().starts_with(b":")
    })
}

/// The same value with other white space, and an escape for the first letter of each string.
pub(crate) fn respell(json: &[u8]) -> Vec<u8> {
    let mut out = vec![b' '];
    let mut done = 0;
    for start in strings(json).map(|string| string.start) {
        if let Some(letter) = json.get(start).filter(|byte| byte.is_ascii_alphabetic()) {
            out.extend_from_slice(&json[done..start]);
            out.extend_from_slice(format!("\\u{letter:04x}").as_bytes());
            done = start + 1;
        }
    }
    out.extend_from_slice(&json[done..]);
    out
}

/// The first small change that keeps the length and the grammar: where it goes, and its bytes.
pub(crate) fn same_length_edit(json: &[u8]) -> Option<(usize, Vec<u8>)> {
    const SWAPS: [(&str, &str); 5] =
        [("true", "null"), ("null", "true"), ("false", "12345"), ("[]", "{}"), ("{}", "[]")];
    if let Some(string) = string_values(json).next() {
        return Some(match &json[string.clone()] {
            [] => (string.start - 1, b"10".into()),
            [b'\\', ..] => (string.start, b"##".into()),
            text => (string.start, blot(text)),
        });
    }
    let mut keys = strings(json).peekable();
    (0..json.len()).find_map(|at| {
        while keys.next_if(|key| key.end < at).is_some() {}
        if keys.peek().is_some_and(|key| key.start <= at) {
            return None;
        }
        if json[at].is_ascii_digit() {
            return Some((at, vec![if json[at] == b'1' { b'2' } else { b'1' }]));
        }
        let swap = SWAPS.iter().find(|(from, _)| json[at..].starts_with(from.as_bytes()));
        swap.map(|(_, to)| (at, to.as_bytes().into()))
    })
}

/// As many bytes as the first character of `text` has, and different ones.
pub(crate) fn blot(text: &[u8]) -> Vec<u8> {
    let len = 1 + text.iter().skip(1).take(3).take_while(|&byte| byte & 0xc0 == 0x80).count();
    vec![if text.starts_with(b"#") { b'%' } else { b'#' }; len]
}

fn strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + json.get(at..)?.iter().position(|&byte| byte == b'"')? + 1;
        let mut end = start;
        while let Some(&byte) = json.get(end).filter(|&&byte| byte != b'"') {
            end += if byte == b'\\' { 2 } else { 1 };
        }
        at = end + 1;
        Some(start..end.min(json.len()))
    })
}
