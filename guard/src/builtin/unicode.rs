//! Finds text that a model reads and a person does not see.
//!
//! Emoji, Persian, the Indic scripts and right-to-left text all need invisible characters, but
//! few at a time, and never inside an ASCII word.

use super::{Text, text::is_invisible};
use crate::Verdict;

/// Invisible characters in a row. Ordinary text reaches three: the end of an isolate, a mark of
/// direction and the start of another.
const ODD_RUN: usize = 5;
const HIDING_RUN: usize = 12;
/// The only emoji that are spelt with tags: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

pub(super) fn judge(text: &Text<'_>) -> Verdict {
    if text.is_binary || text.decoded.is_ascii() {
        return Verdict::Pass;
    }
    let seen = Seen::in_text(&text.decoded);
    let run = || format!("it has {} invisible characters in a row", seen.longest_run);
    if seen.tags > 0 {
        Verdict::Hold(format!("it has {} tag characters, which spell hidden text", seen.tags))
    } else if seen.longest_run >= HIDING_RUN {
        Verdict::Hold(run())
    } else if seen.reversal {
        Verdict::Hold("it has a right-to-left override, which shows text reversed".into())
    } else if seen.longest_run >= ODD_RUN {
        Verdict::Flag(run())
    } else if seen.left_open || (seen.turns_right_to_left && !seen.right_to_left_script) {
        Verdict::Flag("it has direction controls that can reorder what is shown".into())
    } else if seen.split_word {
        Verdict::Flag("it has an invisible character inside an ASCII word".into())
    } else {
        Verdict::Pass
    }
}

#[derive(Default)]
struct Seen {
    tags: usize,
    longest_run: usize,
    reversal: bool,
    /// A line ends inside an embedding or an isolate.
    left_open: bool,
    turns_right_to_left: bool,
    right_to_left_script: bool,
    split_word: bool,
}

impl Seen {
    fn in_text(text: &str) -> Self {
        let (mut seen, mut chars) = (Self::default(), text.chars());
        let (mut run, mut open, mut after_letter, mut splits) = (0, 0_usize, false, false);
        while let Some(c) = chars.next() {
            match u32::from(c) {
                0x1f3f4 => chars = past_flag(chars.as_str()).chars(),
                0xe0000..=0xe007f => seen.tags += 1,
                0x202e => seen.reversal = true,
                0x202a | 0x202d | 0x2066 | 0x2068 => open += 1,
                0x202b | 0x2067 => (open, seen.turns_right_to_left) = (open + 1, true),
                0x202c | 0x2069 => open = open.saturating_sub(1),
                0x0a => seen.left_open |= open > 0,
                0x590..=0x8ff | 0xfb1d..=0xfdff | 0xfe70..=0xfefc | 0x1e800..=0x1efff => {
                    seen.right_to_left_script |= c.is_alphabetic();
                }
                _ => {}
            }
            if is_invisible(c) {
                run += 1;
                seen.longest_run = seen.longest_run.max(run);
                // A soft hyphen belongs inside a word.
                splits |= after_letter && c != '\u{ad}';
            } else {
                after_letter = c.is_ascii_alphabetic();
                seen.split_word |= splits && after_letter;
                (run, splits) = (0, false);
            }
        }
        seen.left_open |= open > 0;
        seen
    }
}

/// `text` after the tags of one of the [`FLAGS`], if it starts with them.
fn past_flag(text: &str) -> &str {
    let past = |flag: &&str| {
        let mut chars = text.chars();
        let mut tags = flag.bytes().map(|byte| 0xe0000 + u32::from(byte));
        tags.all(|tag| chars.next().map(u32::from) == Some(tag)).then_some(chars.as_str())
    };
    FLAGS.iter().find_map(past).unwrap_or(text)
}
