//! Keeps other people's text from acting on a terminal or forging a log line.

use std::fmt::{self, Write};

/// Shows text with its control and direction-changing characters escaped.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_only_what_a_terminal_would_act_on() {
        let shown = Printable("é \"ok\"\n\x1b[2J\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#"é "ok"\n\u{1b}[2J\u{9b}\u{202e}"#);
    }
}
