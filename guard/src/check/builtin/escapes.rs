//! Decodes the escapes of JSON, which need not be valid: a lenient reader decodes it all the same.

use std::str::Chars;

/// How many layers of JSON within JSON strings are decoded. A tool call's arguments are two deep.
pub(super) const MAX_LAYERS: usize = 6;

/// Whether `text` has a backslash, and may be JSON or have some in it, as a model's answer does.
pub(super) fn has_escapes(text: &str) -> bool {
    let is_string = text.trim_start_matches('\u{feff}').trim_start().starts_with('"');
    text.contains('\\') && (is_string || text.contains(['{', '[']))
}

/// `json` with its escapes decoded, and whether more layers of them are left.
pub(super) fn decode(json: &str) -> (String, bool) {
    let mut out = String::with_capacity(json.len());
    let is_too_deep = decode_layers(json, MAX_LAYERS, &mut out);
    (out, is_too_deep)
}

/// Whatever lies between two quotes is taken for a string, so a stray quote hides nothing.
fn decode_layers(json: &str, layers: usize, out: &mut String) -> bool {
    let mut chars = json.chars();
    let mut string = String::new();
    let mut is_too_deep = false;
    while !chars.as_str().is_empty() {
        let before = chars.as_str().len();
        string.clear();
        let mut end = "";
        while let Some(c) = chars.next() {
            if c == '"' {
                end = "\"";
                break;
            }
            string.push(if c == '\\' { escaped(&mut chars) } else { c });
        }
        let has_changed = string.len() + end.len() < before - chars.as_str().len();
        let has_more = has_changed && has_escapes(&string);
        if has_more && layers > 1 {
            is_too_deep |= decode_layers(&string, layers - 1, out);
        } else {
            is_too_deep |= has_more;
            out.push_str(&string);
        }
        out.push_str(end);
    }
    is_too_deep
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
            let text = text.replace(['[', '{'], "");
            let ascii: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            for json in [serde_json::to_string(&text).unwrap(), format!("\"{ascii}\"")] {
                prop_assert_eq!(decode(&json).0, format!("\"{text}\""));
            }
        }

        #[test]
        fn broken_escapes_never_make_a_text_longer(json in r#""(\\|\\u|"|d83d|de0|é|\+|u){0,20}"#) {
            prop_assert!(decode(&json).0.len() <= json.len());
        }
    }
}
