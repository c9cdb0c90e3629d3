//! The ways in which an application may come to read some bytes. The declared format plays no
//! part, since the sender chooses it.

use std::{borrow::Cow, sync::LazyLock};

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use regex::Regex;

use super::{escapes, text::Text};
use crate::check::verdict::Verdict;

/// Bytes with more faults than this as UTF-16 or UTF-32 are other data. Nearly any two bytes are a
/// character in UTF-16, so such data would have every kind by chance.
const MAX_INVALID_UNITS: usize = 16;

/// Gives `judge` each reading of `bytes`, and returns the gravest verdict.
pub(super) fn judge_each(bytes: &[u8], judge: fn(&Text<'_>) -> Verdict) -> Verdict {
    let mut base64 = Vec::new();
    let verdict = judge_as_text(bytes, judge, |text| decode_base64(text, &mut base64));
    gravest(verdict, judge_as_text(&base64, judge, |_| {}))
}

/// The first, unless the second is graver.
pub(super) fn gravest(first: Verdict, second: Verdict) -> Verdict {
    match (&first, &second) {
        (Verdict::Pass, _) | (Verdict::Flag(_), Verdict::Hold(_)) => second,
        _ => first,
    }
}

/// Judges `bytes` in each encoding that they may have, with and without JSON's escapes. `decoded`
/// is given each text with no escapes left.
fn judge_as_text(
    bytes: &[u8],
    judge: fn(&Text<'_>) -> Verdict,
    mut decoded: impl FnMut(&str),
) -> Verdict {
    let mut verdict = Verdict::Pass;
    for mut text in [as_utf8(bytes)].into_iter().chain(as_utf16_or_32(bytes)) {
        if escapes::has_escapes(&text.chars) {
            // A model that is given the text as it is reads past a backslash, as in `\forget`.
            let undecoded = Text { chars: text.chars.replace('\\', " \\").into(), ..text };
            verdict = gravest(verdict, judge(&undecoded));
            drop(undecoded);
            let (chars, is_too_deep) = escapes::decode(&text.chars);
            text.chars = chars.into();
            if is_too_deep {
                let why = format!("it has over {} layers of JSON in strings", escapes::MAX_LAYERS);
                verdict = gravest(verdict, Verdict::Hold(why));
            }
        }
        verdict = gravest(verdict, judge(&text));
        decoded(&text.chars);
    }
    verdict
}

fn as_utf8(bytes: &[u8]) -> Text<'_> {
    let invalid = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    Text { chars: String::from_utf8_lossy(bytes), invalid }
}

/// For bytes that start with a byte-order mark or with ASCII in one of these encodings. Python's
/// `json.loads` takes them so, unasked.
fn as_utf16_or_32(bytes: &[u8]) -> Option<Text<'static>> {
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        text_of(bytes.as_chunks().0.iter().map(|&four| char::from_u32(unit(four))))
    };
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().map(|&two| unit(two));
        text_of(char::decode_utf16(units).map(Result::ok))
    };
    Some(match bytes {
        [0xff, 0xfe, 0, 0, ..] | [b'\t'..=b'~', 0, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, b'\t'..=b'~', ..] => utf32(u32::from_be_bytes),
        [0xff, 0xfe, ..] | [b'\t'..=b'~', 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, b'\t'..=b'~', ..] => utf16(u16::from_be_bytes),
        _ => return None,
    })
    .filter(|text| text.invalid <= MAX_INVALID_UNITS)
}

fn text_of(chars: impl Iterator<Item = Option<char>>) -> Text<'static> {
    let mut invalid = 0;
    let chars = chars.map(|c| {
        invalid += usize::from(c.is_none());
        c.unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    let chars = Cow::Owned(chars.collect());
    Text { chars, invalid }
}

/// Appends a line to `out` for each stretch of `text` that may be base64, in which JSON carries
/// bytes.
fn decode_base64(text: &str, out: &mut Vec<u8>) {
    static STRETCH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{16,}").expect("the pattern is valid"));
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    for stretch in STRETCH.find_iter(text) {
        // One letter past a group of four holds no whole byte.
        let whole = stretch.len() - usize::from(stretch.len() % 4 == 1);
        LENIENT.decode_vec(&stretch.as_str()[..whole], out).ok();
        out.push(b'\n');
    }
}
