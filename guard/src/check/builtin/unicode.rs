//! Finds text that a model reads and a person does not see.
//!
//! Emoji, Persian, the Indic scripts and right-to-left text all need invisible characters, but
//! few at a time, and never inside an ASCII word. A picture has any one of them by chance, but not
//! several in a row, nor one in a long stretch of valid text.

use super::text::{Text, is_invisible, is_tag};
use crate::check::verdict::Verdict;

/// Invisible characters in a row. Ordinary text reaches three: the end of an isolate, a mark of
/// direction and the start of another.
const ODD_RUN: usize = 5;
const HIDING_RUN: usize = 12;
/// Random bytes have one tag character for about 14 million that are invalid. This allows several
/// times as many.
const INVALID_PER_TAG: usize = 4 << 20;
/// The only emoji that are spelt with tags: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

pub(super) fn judge(text: &Text<'_>) -> Verdict {
    if text.chars.is_ascii() {
        return Verdict::Pass;
    }
    let all = Oddities::in_text(&text.chars);
    let seen = if text.invalid == 0 { all } else { Oddities::in_text(&valid_stretches(text)) };
    let by_chance = if text.is_binary() { 2 + text.invalid / INVALID_PER_TAG } else { 0 };
    let run = || format!("it has {} invisible characters in a row", all.longest_run);
    if seen.tags > 0 || all.tags > by_chance || all.has_tags_in_a_row {
        Verdict::Hold(format!("it has {} tag characters, which spell hidden text", all.tags))
    } else if all.longest_run >= HIDING_RUN {
        Verdict::Hold(run())
    } else if seen.reversal {
        Verdict::Hold("it has a right-to-left override, which shows text reversed".into())
    } else if all.longest_run >= ODD_RUN {
        Verdict::Flag(run())
    } else if seen.needless >= HIDING_RUN {
        Verdict::Flag(format!("it has {} invisible characters that nothing needs", seen.needless))
    } else if seen.left_open || (seen.turns_right_to_left && !seen.right_to_left_script) {
        Verdict::Flag("it has direction controls that can reorder what is shown".into())
    } else if seen.split_word {
        Verdict::Flag("it has an invisible character inside an ASCII word".into())
    } else {
        Verdict::Pass
    }
}

/// The stretches that are too long to be valid by chance. Each further byte halves that chance.
fn valid_stretches(text: &Text<'_>) -> String {
    let shortest = text.invalid.ilog2() as usize + 2;
    let stretches = text.chars.split(char::REPLACEMENT_CHARACTER);
    stretches.filter(|stretch| stretch.len() >= shortest).flat_map(|long| [long, " "]).collect()
}

/// What one pass over a text has found.
#[derive(Clone, Copy, Default)]
struct Oddities {
    tags: usize,
    has_tags_in_a_row: bool,
    /// Invisible characters that do nothing where they are, and so can carry text a few at a time.
    needless: usize,
    longest_run: usize,
    reversal: bool,
    /// A line ends inside an embedding or an isolate.
    left_open: bool,
    turns_right_to_left: bool,
    right_to_left_script: bool,
    split_word: bool,
}

impl Oddities {
    fn in_text(text: &str) -> Self {
        let mut seen = Self::default();
        let mut chars = text.chars();
        let mut run = 0;
        let mut open = 0_usize;
        let mut after_letter = false;
        let mut splits = false;
        let mut previous = ' ';
        while let Some(c) = chars.next() {
            // A reader may drop what is not valid, which joins what lies on either side.
            if c == char::REPLACEMENT_CHARACTER {
                continue;
            }
            seen.has_tags_in_a_row |= is_tag(c) && is_tag(previous);
            seen.needless += usize::from(is_needless(c, previous));
            let is_escape = previous == '\\';
            previous = c;
            match u32::from(c) {
                0x1f3f4 => chars = past_flag(chars.as_str()).chars(),
                0xe0000..=0xe007f => seen.tags += 1,
                0x202e => seen.reversal = true,
                0x202a | 0x202d | 0x2066 | 0x2068 => open += 1,
                0x202b | 0x2067 => {
                    open += 1;
                    seen.turns_right_to_left = true;
                }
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
                after_letter = c.is_ascii_alphabetic() && !is_escape;
                seen.split_word |= splits && after_letter;
                run = 0;
                splits = false;
            }
        }
        seen.left_open |= open > 0;
        seen
    }
}

fn is_needless(c: char, previous: char) -> bool {
    let sets_direction =
        |c| matches!(u32::from(c), 0x61c | 0x200e..=0x200f | 0x202a..=0x202e | 0x2066..=0x2069);
    match (previous, c) {
        _ if !is_invisible(c) || sets_direction(c) || sets_direction(previous) => false,
        // These selectors choose among the forms of an ideograph.
        (_, '\u{e0080}'..) => {
            !matches!(u32::from(previous), 0x3400..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x3ffff)
        }
        // An emoji that is joined to the next.
        ('\u{fe0f}', '\u{200d}') => false,
        _ => is_invisible(previous),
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
