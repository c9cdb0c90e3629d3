//! Finds the periods in a history's bytes, after a crash, an editor or `cat` has been at them.

use mirrornet_common::Timestamp;

use super::period::{Period, VERSION};

/// How a watcher begins each line, up to the number.
const OPENING: &[u8] = br#"{"version":"#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) enum ParsedLine {
    Valid(Period),
    /// A later release wrote it.
    Newer,
    Damaged,
}

/// What one line holds. That is several entries where a file with no last newline was joined to
/// another.
pub(super) fn parse_line(line: &[u8]) -> Vec<ParsedLine> {
    match parse_one(line) {
        Some(ParsedLine::Damaged) => {
            // A relay may be called "version", but its state is no number.
            let opens = |&at: &usize| {
                let rest = line[at..].strip_prefix(OPENING);
                rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
            };
            let cuts = [0].into_iter().chain((1..line.len()).filter(opens)).chain([line.len()]);
            let cuts: Vec<_> = cuts.collect();
            cuts.windows(2).filter_map(|cut| parse_one(&line[cut[0]..cut[1]])).collect()
        }
        whole => whole.into_iter().collect(),
    }
}

/// Whether a file that begins so is a history, or holds nothing.
pub(super) fn begins_a_history(head: &[u8]) -> bool {
    let lines = || head.split(|&byte| byte == b'\n');
    // A power cut can leave zeros where a line was.
    let mut pieces = lines().flat_map(|line| line.split(|&byte| byte == 0)).map(trim);
    pieces.all(|piece| piece.starts_with(OPENING) || OPENING.starts_with(piece))
        || lines().flat_map(parse_line).any(|entry| matches!(entry, ParsedLine::Valid(_)))
}

/// `None` if the text is blank.
fn parse_one(text: &[u8]) -> Option<ParsedLine> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = Some(trim(text)).filter(|text| !text.is_empty())?;
    let is_valid = |it: &Period| {
        let times = it.from <= it.to && it.to <= Timestamp::LATEST.0;
        it.version == VERSION && times && (1..=Timestamp::LATEST.0).contains(&it.step)
    };
    Some(match serde_json::from_slice(text).ok().filter(is_valid) {
        Some(period) => ParsedLine::Valid(period),
        None => match serde_json::from_slice(text) {
            Ok(Versioned { version }) if version > VERSION => ParsedLine::Newer,
            _ => ParsedLine::Damaged,
        },
    })
}

fn trim(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.strip_suffix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii()
}
