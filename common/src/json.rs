//! Canonical JSON (RFC 8785).
//!
//! There is one departure from the RFC. A number written as an integer keeps its digits, where the
//! RFC would round one beyond 2^53 through a double and so change an id such as 9007199254740993.
//!
//! The text is rewritten in one pass, with no tree. Besides the output, it takes 32 bytes for each
//! member of the objects that are open, and one copy of an object while its members are reordered.

use std::{cmp::Ordering, fmt::Write, ops::Range};

/// The deepest nesting of arrays and objects. It bounds the stack, and how often a byte is moved.
const MAX_DEPTH: usize = 128;

/// The canonical form of one JSON value. Canonical text comes back unchanged.
pub fn canonicalize(text: &str) -> Result<String, JsonError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let out = String::with_capacity(text.len());
    let mut rewriter = Rewriter { text, at: 0, out, unsorted: String::new() };
    rewriter.value(0)?;
    match rewriter.peek_token() {
        None => Ok(rewriter.out),
        Some(_) => Err(rewriter.error(Problem::Expected("nothing more after the value"))),
    }
}

/// Text that is not JSON, or that has no canonical form. It names the line and column.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid JSON at line {line}, column {column}: {problem}")]
pub struct JsonError {
    line: usize,
    /// In characters, from 1.
    column: usize,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the text ends where {0} should be")]
    Ended(&'static str),
    #[error("the key {0:?} is repeated, and readers would disagree on its value")]
    RepeatedKey(String),
    #[error("JSON has no NaN or Infinity; send null or a string")]
    NotFinite,
    #[error("this number is too large for a double; send it as a string")]
    Overflow,
    #[error("this escape is a lone surrogate, which is half of a character")]
    LoneSurrogate,
    #[error("a control character in a string must be escaped")]
    Control,
    #[error("arrays and objects are nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

struct Rewriter<'a> {
    text: &'a str,
    /// The next byte of `text`, always at the start of a character.
    at: usize,
    out: String,
    /// The object being reordered. Nested objects reuse the allocation.
    unsorted: String,
}

struct ObjectMember {
    /// Where `"key":value` is in the output.
    written: Range<usize>,
    /// Where the key is in the input.
    at: usize,
    /// The ranks of the key's first bytes, which settle most comparisons without a cache miss.
    lead: u64,
}

impl Rewriter<'_> {
    fn value(&mut self, depth: usize) -> Result<(), JsonError> {
        match self.peek_token() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => Err(self.error(Problem::TooDeep)),
            Some(b'[') => self.sequence(b']', "',' or ']'", |this| this.value(depth + 1)),
            Some(b'{') => self.object(depth + 1),
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') if !self.rest().starts_with("-Infinity") => self.number(),
            _ => self.word(),
        }
    }

    fn word(&mut self) -> Result<(), JsonError> {
        let is_next = |word: &&str| self.rest().starts_with(word);
        if let Some(word) = ["true", "false", "null"].into_iter().find(is_next) {
            self.copy(word.len());
            return Ok(());
        }
        if ["NaN", "Infinity", "-Infinity"].iter().any(is_next) {
            return Err(self.error(Problem::NotFinite));
        }
        Err(self.expected("a value"))
    }

    /// An opening bracket, items between commas, and `close`.
    fn sequence(
        &mut self,
        close: u8,
        after_item: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.copy(1);
        if self.copy_token(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.copy_token(close) {
                return Ok(());
            }
            if !self.copy_token(b',') {
                return Err(self.expected(after_item));
            }
        }
    }

    fn object(&mut self, depth: usize) -> Result<(), JsonError> {
        let mut members: Vec<ObjectMember> = Vec::new();
        let mut in_order = true;
        let start = self.out.len() + 1;
        self.sequence(b'}', "',' or '}'", |this| {
            let member = this.member(depth)?;
            match members.last().map(|last| this.compare(last, &member)) {
                Some(Ordering::Equal) => return Err(this.repeated(&member)),
                Some(Ordering::Greater) => in_order = false,
                Some(Ordering::Less) | None => {}
            }
            members.push(member);
            Ok(())
        })?;
        if in_order { Ok(()) } else { self.reorder(start, members) }
    }

    fn member(&mut self, depth: usize) -> Result<ObjectMember, JsonError> {
        if self.peek_token() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let at = self.at;
        let start = self.out.len();
        self.string()?;
        if !self.copy_token(b':') {
            return Err(self.expected("':'"));
        }
        self.value(depth)?;
        let mut lead = [0; 8];
        lead.iter_mut().zip(self.key(start)).for_each(|(slot, byte)| *slot = rank(byte));
        Ok(ObjectMember { written: start..self.out.len(), at, lead: u64::from_be_bytes(lead) })
    }

    /// Sorts the object that was just written, whose first member is at `start`.
    fn reorder(&mut self, start: usize, mut members: Vec<ObjectMember>) -> Result<(), JsonError> {
        members.sort_unstable_by(|a, b| self.compare(a, b).then(a.at.cmp(&b.at)));
        let repeats = members.windows(2).filter(|pair| self.compare(&pair[0], &pair[1]).is_eq());
        if let Some(first) = repeats.map(|pair| &pair[1]).min_by_key(|member| member.at) {
            return Err(self.repeated(first));
        }
        self.unsorted.clear();
        self.unsorted.push_str(&self.out[start..]);
        self.out.truncate(start);
        for ObjectMember { written, .. } in members {
            self.out.push_str(&self.unsorted[written.start - start..written.end - start]);
            self.out.push(',');
        }
        self.out.pop();
        self.out.push('}');
        Ok(())
    }

    fn compare(&self, a: &ObjectMember, b: &ObjectMember) -> Ordering {
        let ranks = |member: &ObjectMember| self.key(member.written.start).map(rank);
        a.lead.cmp(&b.lead).then_with(|| ranks(a).cmp(ranks(b)))
    }

    /// The bytes of the key that was written at `start`, read back from its canonical spelling.
    fn key(&self, start: usize) -> impl Iterator<Item = u8> {
        let mut bytes = self.out.as_bytes()[start + 1..].iter().copied();
        std::iter::from_fn(move || match bytes.next()? {
            b'"' => None,
            b'\\' => match bytes.next()? {
                b'u' => {
                    let mut digits = bytes.by_ref().take(4).map(char::from);
                    digits.try_fold(0, |code, digit| Some(code * 16 + digit.to_digit(16)? as u8))
                }
                letter => unescape(letter),
            },
            byte => Some(byte),
        })
    }

    fn string(&mut self) -> Result<(), JsonError> {
        self.copy(1);
        loop {
            let is_plain = |byte: &u8| !matches!(byte, b'"' | b'\\' | ..0x20);
            self.copy(self.rest().bytes().take_while(is_plain).count());
            match self.peek() {
                Some(b'"') => break,
                Some(b'\\') => {
                    let character = self.escape()?;
                    push_escaped(&mut self.out, character);
                }
                Some(_) => return Err(self.error(Problem::Control)),
                None => return Err(self.expected("the string's closing quote")),
            }
        }
        self.copy(1);
        Ok(())
    }

    fn escape(&mut self) -> Result<char, JsonError> {
        if let Some(byte) = self.rest().as_bytes().get(1).copied().and_then(unescape) {
            self.at += 2;
            return Ok(byte.into());
        }
        let Some(first) = code_unit(self.rest()) else {
            return Err(self.expected(r"an escape such as \n, \\ or \u00e9"));
        };
        let units = [first].into_iter().chain(code_unit(&self.rest()[6..]));
        let Some(Ok(character)) = char::decode_utf16(units).next() else {
            return Err(self.error(Problem::LoneSurrogate));
        };
        self.at += 6 * character.len_utf16();
        Ok(character)
    }

    fn number(&mut self) -> Result<(), JsonError> {
        let start = self.at;
        self.skip(b"-");
        if !self.skip(b"0") {
            self.digits()?;
        }
        let integer_end = self.at;
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        let literal = &self.text[start..self.at];
        if self.at == integer_end {
            self.out.push_str(if literal == "-0" { "0" } else { literal });
            return Ok(());
        }
        let Some(number) = literal.parse().ok().filter(|number: &f64| number.is_finite()) else {
            return Err(self.error_at(start, Problem::Overflow));
        };
        self.out.push_str(ryu_js::Buffer::new().format_finite(number));
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        let count = self.rest().bytes().take_while(u8::is_ascii_digit).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Passes over the next byte if it is one of `any`.
    fn skip(&mut self, any: &[u8]) -> bool {
        let found = self.peek().is_some_and(|byte| any.contains(&byte));
        self.at += usize::from(found);
        found
    }

    /// The next byte that is not white space.
    fn peek_token(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.peek() {
            self.at += 1;
        }
        self.peek()
    }

    fn copy_token(&mut self, token: u8) -> bool {
        let found = self.peek_token() == Some(token);
        if found {
            self.copy(1);
        }
        found
    }

    fn copy(&mut self, len: usize) {
        self.out.push_str(&self.text[self.at..self.at + len]);
        self.at += len;
    }

    fn repeated(&self, member: &ObjectMember) -> JsonError {
        let start: Vec<u8> = self.key(member.written.start).take(64).collect();
        self.error_at(member.at, Problem::RepeatedKey(String::from_utf8_lossy(&start).into()))
    }

    fn expected(&self, what: &'static str) -> JsonError {
        self.error(if self.peek().is_some() {
            Problem::Expected(what)
        } else {
            Problem::Ended(what)
        })
    }

    fn error(&self, problem: Problem) -> JsonError {
        self.error_at(self.at, problem)
    }

    fn error_at(&self, at: usize, problem: Problem) -> JsonError {
        let before = &self.text[..at];
        let on_this_line = before.rsplit('\n').next().unwrap_or_default();
        let line = 1 + before.bytes().filter(|&byte| byte == b'\n').count();
        JsonError { line, column: 1 + on_this_line.chars().count(), problem }
    }
}

/// Makes UTF-8 bytes sort as UTF-16 code units do. The two orders differ only in that U+E000 to
/// U+FFFF, which start with 0xEE or 0xEF, come after the surrogate pairs.
fn rank(byte: u8) -> u8 {
    if matches!(byte, 0xee | 0xef) { byte + 0x10 } else { byte }
}

/// What a backslash and `letter` stand for.
fn unescape(letter: u8) -> Option<u8> {
    Some(match letter {
        b'"' | b'\\' | b'/' => letter,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        _ => return None,
    })
}

/// The `\uXXXX` that `text` starts with.
fn code_unit(text: &str) -> Option<u16> {
    let digits = text.strip_prefix("\\u")?.get(..4)?;
    digits.chars().try_fold(0, |unit, digit| Some(unit * 16 + digit.to_digit(16)? as u16))
}

fn push_escaped(out: &mut String, character: char) {
    match character {
        '"' => out.push_str("\\\""),
        '\\' => out.push_str("\\\\"),
        '\u{8}' => out.push_str("\\b"),
        '\u{c}' => out.push_str("\\f"),
        '\n' => out.push_str("\\n"),
        '\r' => out.push_str("\\r"),
        '\t' => out.push_str("\\t"),
        ..' ' => write!(out, "\\u{:04x}", u32::from(character)).expect("a string has room"),
        _ => out.push(character),
    }
}
