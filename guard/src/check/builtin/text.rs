//! One reading of a payload, and the search for patterns in it.

use std::borrow::Cow;

use regex::bytes::{RegexSet, RegexSetBuilder};

/// Past this many invalid bytes, short sequences turn up by chance.
const BINARY_FROM: usize = 1024;

pub(super) struct Text<'a> {
    /// With U+FFFD for what is not valid in its encoding.
    pub(super) chars: Cow<'a, str>,
    /// How many bytes or units that was.
    pub(super) invalid: usize,
}

impl Text<'_> {
    pub(super) fn is_binary(&self) -> bool {
        self.invalid >= BINARY_FROM
    }

    /// In ASCII where it can be, with a space for whatever shows nothing.
    pub(super) fn spaced(&self) -> Cow<'_, str> {
        if self.is_plain() {
            return Cow::Borrowed(&self.chars);
        }
        let mut spaced = String::with_capacity(self.chars.len());
        let mut in_tags = false;
        for c in self.chars.chars() {
            if is_tag(c) != in_tags {
                in_tags = !in_tags;
                spaced.push(' ');
            }
            spaced.push(plain(c).unwrap_or(' '));
        }
        spaced.into()
    }

    /// The same without whatever shows nothing, if there is any such thing.
    pub(super) fn joined(&self) -> Option<String> {
        (!self.is_plain()).then(|| self.chars.chars().filter_map(plain).collect())
    }

    fn is_plain(&self) -> bool {
        self.chars.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r'))
    }
}

/// ASCII for its full-width, mathematical and tag forms, and `None` for what a reader may drop.
fn plain(c: char) -> Option<char> {
    const LETTERS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    match c {
        ' '..='~' | '\t' | '\n' | '\r' => Some(c),
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
        '\u{1d400}'..='\u{1d6a3}' => Some(LETTERS[(c as usize - 0x1d400) % LETTERS.len()].into()),
        '\u{e0020}'..='\u{e007e}' => char::from_u32(u32::from(c) - 0xe0000),
        '\u{2019}' => Some('\''),
        char::REPLACEMENT_CHARACTER => None,
        _ if c.is_whitespace() => Some(' '),
        _ if c.is_control() || is_invisible(c) => None,
        _ => Some(c),
    }
}

pub(super) fn is_tag(c: char) -> bool {
    matches!(c, '\u{e0000}'..='\u{e007f}')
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

/// Named patterns, searched for in one pass.
pub(super) struct Patterns {
    set: RegexSet,
    rules: &'static [(&'static str, &'static str)],
}

impl Patterns {
    /// Classes and word boundaries are ASCII, which keeps any text on the fast engine.
    pub(super) fn new(rules: &'static [(&'static str, &'static str)]) -> Self {
        let set = RegexSetBuilder::new(rules.iter().map(|rule| rule.1)).unicode(false).build();
        Self { set: set.expect("the built-in patterns are valid"), rules }
    }

    /// The names of those that match, as a list in words.
    pub(super) fn found_in(&self, text: &str) -> Option<String> {
        let matches = self.set.matches(text.as_bytes());
        let mut names: Vec<&str> = matches.iter().map(|at| self.rules[at].0).collect();
        names.dedup();
        (!names.is_empty()).then(|| names.join(", "))
    }
}
