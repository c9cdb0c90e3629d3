//! Makes text from other agents safe to show on a terminal.

use std::fmt::{self, Display};

use mirrornet_common::Printable;

/// Shows any bytes on one line, with nothing left in them that a terminal would act on.
pub(crate) struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            write!(f, "{}{}", Printable(chunk.valid()), chunk.invalid().escape_ascii())
        })
    }
}

/// Also escapes what a model would read but a person would not see.
pub(crate) fn invisible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            ' '..='~' => shown.push(c),
            // Hangul fillers and the empty Braille cell count as printable, and show nothing.
            '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{2800}' => {
                shown.extend(c.escape_unicode());
            }
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// JSON allows some characters that act on a terminal, or that end a line for some readers. They
/// can only be in strings, so this replaces them with `\u` escapes, which mean the same.
pub(crate) fn json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", u32::from(c));
            }
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_cannot_act_on_a_terminal() {
        let shown = Escaped(b"caf\xc3\xa9 \x1b[2J\r\n\0\xff\x9b\xc2\x9b").to_string();
        assert_eq!(shown, r"café \u{1b}[2J\r\n\u{0}\xff\x9b\u{9b}");
    }

    #[test]
    fn json_for_a_terminal_means_the_same() {
        let text = "é\u{1b}\u{7f}\u{9b}\u{202e}";
        let escaped = json(&serde_json::to_string(text).unwrap());
        assert_eq!(escaped, r#""é\u001b\u007f\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
