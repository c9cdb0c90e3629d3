//! A payload as its reader will see it.

use std::{borrow::Cow, str::Chars};

/// How many layers of JSON within JSON strings are decoded. A tool call's arguments are two deep.
const MAX_LAYERS: usize = 4;

pub(super) struct Text<'a> {
    /// With the escapes in JSON strings decoded, and U+FFFD for bytes that are not UTF-8.
    pub decoded: Cow<'a, str>,
    /// More than a tenth of it is not UTF-8, so any character may be there by chance.
    pub is_binary: bool,
}

impl<'a> Text<'a> {
    /// The declared format plays no part, since JSON is often sent as text.
    pub fn of(bytes: &'a [u8]) -> Self {
        let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        let mut decoded = String::from_utf8_lossy(bytes);
        if has_escapes(&decoded) {
            let mut out = String::with_capacity(decoded.len());
            decode(&decoded, MAX_LAYERS, &mut out);
            decoded = out.into();
        }
        Self { decoded, is_binary: invalid > bytes.len() / 10 }
    }

    /// Without what is invisible, and with ASCII for its full-width and tag forms.
    pub fn plain(&self) -> Cow<'_, str> {
        if self.decoded.is_ascii() {
            return Cow::Borrowed(&self.decoded);
        }
        let plain = |c: char| match c {
            '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
            '\u{e0020}'..='\u{e007e}' => char::from_u32(u32::from(c) - 0xe0000),
            '\u{2019}' => Some('\''),
            _ if is_invisible(c) => None,
            _ if !c.is_ascii() && c.is_whitespace() => Some(' '),
            _ => Some(c),
        };
        self.decoded.chars().filter_map(plain).collect()
    }
}

/// Whether `c` is one of Unicode's default ignorable code points, which are drawn as nothing.
pub(super) fn is_invisible(c: char) -> bool {
    matches!(
        u32::from(c),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f
            | 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
            | 0xe0000..=0xe0fff
    )
}

/// Whether `text` starts as JSON with strings does, and has a backslash. It need not be valid,
/// since a lenient reader decodes it all the same.
fn has_escapes(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[', '"'])
        && text.contains('\\')
}

/// Copies `json` to `out`, with each string's escapes decoded between its quotes.
fn decode(json: &str, layers: usize, out: &mut String) {
    let (mut chars, mut string) = (json.chars(), String::new());
    while let Some(c) = chars.next() {
        out.push(c);
        if c != '"' {
            continue;
        }
        string.clear();
        while let Some(c) = chars.next().filter(|&c| c != '"') {
            string.push(if c == '\\' { escaped(&mut chars) } else { c });
        }
        if layers > 1 && has_escapes(&string) {
            decode(&string, layers - 1, out);
        } else {
            out.push_str(&string);
        }
        out.push('"');
    }
}

/// The character that the escape after a backslash stands for. A backslash that starts no escape
/// stands for itself.
fn escaped(chars: &mut Chars<'_>) -> char {
    let rest = chars.as_str();
    let unit = |at: usize| u16::from_str_radix(rest.get(at..at + 5)?.strip_prefix('u')?, 16).ok();
    let (c, len) = match (rest.chars().next(), unit(0)) {
        (_, Some(first)) => {
            let second = unit(6).filter(|_| rest.as_bytes()[5] == b'\\');
            match char::decode_utf16([first].into_iter().chain(second)).next() {
                Some(Ok(c)) => (c, 6 * c.len_utf16() - 1),
                _ => (char::REPLACEMENT_CHARACTER, 5),
            }
        }
        (Some(c @ ('"' | '\\' | '/')), _) => (c, 1),
        (Some('n'), _) => ('\n', 1),
        (Some('r'), _) => ('\r', 1),
        (Some('t'), _) => ('\t', 1),
        (Some('b'), _) => ('\x08', 1),
        (Some('f'), _) => ('\x0c', 1),
        _ => ('\\', 0),
    };
    *chars = rest[len..].chars();
    c
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_string_is_seen_as_a_json_reader_sees_it(chars in any::<Vec<char>>()) {
            let text: String = ['a'].into_iter().chain(chars).collect();
            let ascii: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            for json in [serde_json::to_string(&text).unwrap(), format!("\"{ascii}\"")] {
                prop_assert_eq!(Text::of(json.as_bytes()).decoded, format!("\"{text}\""));
            }
        }

        #[test]
        fn broken_escapes_never_make_a_text_much_longer(json in r#""(\\|\\u|"|d83d|de0|é|\+|u){0,20}"#) {
            prop_assert!(Text::of(json.as_bytes()).decoded.len() <= json.len() + MAX_LAYERS);
        }
    }
}
