//! A short piece of any payload, safe to show on one line.

use std::{fmt, ops::Range};

use console::{measure_text_width, style};

use crate::cli::escape::Escaped;

/// The most columns that an excerpt takes, short of its ellipses.
const WIDTH: usize = 58;
/// How many bytes are shown before a difference that is too far in to show from the start.
const CONTEXT: usize = 8;

pub(crate) struct Excerpt<'a> {
    bytes: &'a [u8],
    /// Whether to show characters, rather than hexadecimal.
    is_text: bool,
    from: usize,
    marked: Range<usize>,
}

impl<'a> Excerpt<'a> {
    pub(crate) fn start(bytes: &'a [u8]) -> Self {
        Self { bytes, is_text: str::from_utf8(bytes).is_ok(), from: 0, marked: 0..0 }
    }

    /// Both payloads from the same place, near where they part. What is new in `b` is marked.
    pub(crate) fn difference(a: &'a [u8], b: &'a [u8]) -> [Self; 2] {
        let head = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let ends = a[head..].iter().rev().zip(b[head..].iter().rev());
        let tail = ends.take_while(|(a, b)| a == b).count();
        let is_text = Self::start(a).is_text && Self::start(b).is_text;
        let mut new = Self { bytes: b, is_text, from: 0, marked: head..b.len() - tail };
        if new.cells().1 < new.marked.end {
            new.from = head.saturating_sub(CONTEXT);
        }
        while is_text && b.get(new.from).is_some_and(|byte| byte & 0xc0 == 0x80) {
            new.from -= 1;
        }
        [Self { bytes: a, marked: 0..0, ..new }, new]
    }

    /// How each character or byte that fits is shown, whether it is marked, and where they end.
    fn cells(&self) -> (Vec<(String, bool)>, usize) {
        let mut cells = Vec::new();
        let mut at = self.from;
        let mut width = 0;
        while let Some(&byte) = self.bytes.get(at) {
            let end = at + if self.is_text { byte.leading_ones().max(1) as usize } else { 1 };
            let cell = match self.is_text {
                true => Escaped(&self.bytes[at..end]).to_string(),
                false => format!("{byte:02x} "),
            };
            width += measure_text_width(&cell).max(1);
            if width > WIDTH {
                break;
            }
            cells.push((cell, at < self.marked.end && self.marked.start < end));
            at = end;
        }
        (cells, at)
    }
}

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bytes.is_empty() {
            return f.write_str("(nothing)");
        }
        let (cells, end) = self.cells();
        f.write_str(if self.from > 0 { "..." } else { "" })?;
        for run in cells.chunk_by(|a, b| a.1 == b.1) {
            let text = style(run.iter().map(|(cell, _)| cell.as_str()).collect::<String>());
            write!(f, "{}", if run[0].1 { text.red().bold().underlined() } else { text })?;
        }
        f.write_str(if end < self.bytes.len() { "..." } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(excerpt: Excerpt<'_>) -> String {
        console::strip_ansi_codes(&excerpt.to_string()).into()
    }

    #[test]
    fn any_payload_fits_on_one_harmless_line() {
        assert_eq!(plain(Excerpt::start(b"")), "(nothing)");
        assert_eq!(plain(Excerpt::start(b"a\n\x1b[2J")), r"a\n\u{1b}[2J");
        assert_eq!(plain(Excerpt::start(b"\xff\0")), "ff 00 ");
        assert_eq!(plain(Excerpt::start("語".repeat(999).as_bytes())), "語".repeat(29) + "...");
    }

    #[test]
    fn a_difference_far_in_is_shown_from_a_whole_character() {
        let a = "語".repeat(99) + "é.";
        let b = "語".repeat(99) + "è!";
        let shown = Excerpt::difference(a.as_bytes(), b.as_bytes()).map(plain);
        assert_eq!(shown, ["...語語語é.", "...語語語è!"]);
        assert_eq!(Excerpt::difference(b"aa", b"aaa").map(plain), ["aa", "aaa"]);
        assert_eq!(Excerpt::difference(b"", b"x").map(plain), ["(nothing)", "x"]);
    }
}
