//! Refuses text that would take far more memory to parse than any topology of its kind does.
//!
//! The TOML library builds the whole tree before any of it can be looked at, and two bytes such as
//! `.a` make a table of a kilobyte. Its lexer keeps nothing, so the cost is added up from tokens first.

use toml_parser::{Source, lexer::TokenKind};

use super::agents::MAX_AGENTS;

/// The largest topology file, in bytes.
pub(crate) const MAX_FILE: usize = 16 << 20;

/// The memory that parsing any file may take.
const BASE: usize = 100 << 20;
/// The further bytes for each entry with a `name`, and for each public key. Together they are enough
/// for an agent with a card.
const PER_NAME: usize = 1536;
const PER_KEY: usize = 4608;
/// A file with more entries than the limits on their kinds allow gets nothing for them.
const MAX_NAMES: usize = 110_000;
/// The length of `"ed25519:..."` with its quotes.
const KEY_LEN: usize = 74;

/// What the library takes for a token, and besides that for a table, a list, and a value in either.
const TOKEN: usize = 56;
const TABLE: usize = 1200;
const LIST: usize = 256;
const VALUE: usize = 128;

/// The error is for people.
pub(super) fn check(text: &str) -> Result<(), String> {
    let mut estimate = Estimate::default();
    for token in Source::new(text).lex() {
        estimate.add(token.kind(), &text[token.span().start()..token.span().end()]);
    }
    let budget = estimate.budget();
    if estimate.bytes <= budget {
        return Ok(());
    }
    Err(format!(
        "the file has too many keys, tables or values: reading them would take more than {} MiB \
         of memory. A topology lists at most {} agents",
        budget >> 20,
        MAX_AGENTS
    ))
}

#[derive(Default)]
struct Estimate {
    bytes: usize,
    names: usize,
    keys: usize,
    /// Whether the line has had more than white space.
    is_mid_line: bool,
    follows_name: bool,
}

impl Estimate {
    fn budget(&self) -> usize {
        if self.names > MAX_NAMES {
            return BASE;
        }
        BASE + self.names * PER_NAME + self.keys.min(self.names) * PER_KEY
    }

    fn add(&mut self, kind: TokenKind, text: &str) {
        self.bytes += TOKEN;
        self.bytes += match kind {
            TokenKind::Whitespace => return,
            TokenKind::Dot | TokenKind::LeftCurlyBracket => TABLE,
            TokenKind::LeftSquareBracket if self.is_mid_line => LIST,
            TokenKind::LeftSquareBracket => TABLE,
            TokenKind::Equals | TokenKind::Comma => VALUE,
            _ => 0,
        };
        self.names += usize::from(self.follows_name && kind == TokenKind::Equals);
        self.keys += usize::from(text.len() == KEY_LEN && text.contains("ed25519:"));
        self.follows_name = matches!(text, "name" | "\"name\"" | "'name'");
        self.is_mid_line = kind != TokenKind::Newline;
    }
}
