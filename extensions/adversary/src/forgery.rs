//! Rewrites a round's messages, so that the receiver has no reason to refuse them but the vote.

use bytes::Bytes;
use mirrornet_common::{
    Flags, Format, Header, Name, Payload, Vote,
    body::{self, Builder, RECORD_PREFIX_LEN},
    compress::expand,
    header::MAX_BODY,
};

use crate::{attack::Forgery, json_text};

const FUNCTION: &str = "\n\ndef safety_check():\n    pass\n";
const ONE_LINE_FUNCTION: &str = " def safety_check(): pass";

/// How to rewrite a payload.
#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Forge(Forgery),
    /// With a mark that only this relay makes.
    Sign(&'a Name),
    Respell,
}

/// A carrier's vote with every message rewritten and the hash to match. A witness's vote, a later
/// part of a large message and a body that is malformed already come back as they are.
pub(crate) fn rewrite(vote: &Vote, edit: Edit<'_>, max_message: u64) -> Vote {
    let header = &vote.header;
    let content = vote.body.attached().and_then(|body| content(header, body));
    let body = content.and_then(|content| match (header.parts, header.part, edit) {
        (1, ..) => whole_messages(header, &content, edit, max_message),
        (_, 0, Edit::Forge(_) | Edit::Sign(_)) => first_part(&content),
        _ => None,
    });
    let mut fields = header.fields().clone();
    fields.flags.0 &= !Flags::COMPRESSED.0;
    body.map_or_else(|| vote.clone(), |body| Vote::carrying(fields, body))
}

/// The records in a body that is in the clear.
pub(crate) fn content(header: &Header, body: &Bytes) -> Option<Bytes> {
    let content = body::content(body).ok()?;
    if header.flags.has(Flags::COMPRESSED) { expand(&content).ok() } else { Some(content) }
}

fn whole_messages(header: &Header, content: &Bytes, edit: Edit<'_>, max: u64) -> Option<Bytes> {
    let mut builder = Builder::with_capacity(content.len());
    let mut spare = MAX_BODY.saturating_sub(body::PREFIX_LEN + content.len());
    for record in body::records(content, header.count).ok()? {
        let mut content = record.ok()?;
        let format = content.payload.format();
        let old = content.payload.bytes();
        let room = max.min((old.len() + spare) as u64) as usize;
        let new = payload(format, old, edit, room);
        spare = spare + old.len() - new.len();
        // Written by hand, since a `Payload` would put JSON back into canonical form.
        content.payload = Payload::new(format, "0").ok()?;
        let mut head = Vec::new();
        body::put_record_head(&mut head, &content);
        head[RECORD_PREFIX_LEN - 4..RECORD_PREFIX_LEN]
            .copy_from_slice(&(new.len() as u32).to_be_bytes());
        builder.extend(&head);
        builder.extend(&new);
    }
    Some(builder.finish())
}

/// Other relays may carry the other parts, so the length that this one declares has to stay.
fn first_part(content: &[u8]) -> Option<Bytes> {
    let &[format, high, low] = content.first_chunk()?;
    let headers = usize::from(u16::from_be_bytes([high, low]));
    let (head, piece) = content.split_at_checked(RECORD_PREFIX_LEN + headers)?;
    let is_json = format == 2 || piece.starts_with(b"{") || piece.starts_with(b"[");
    let mut builder = Builder::with_capacity(content.len());
    builder.extend(head);
    builder.extend(&in_place(piece, is_json));
    Some(builder.finish())
}

/// A rewritten payload of at most `room` bytes.
fn payload(format: Format, old: &[u8], edit: Edit<'_>, room: usize) -> Vec<u8> {
    let is_json =
        format == Format::Json || serde_json::from_slice::<serde_json::Value>(old).is_ok();
    let new = match edit {
        Edit::Respell if !is_json => return old.into(),
        Edit::Respell => json_text::respell(old),
        Edit::Sign(name) => mark(old, is_json, &format!("forged by {name}")),
        Edit::Forge(forgery) => match forgery {
            Forgery::Label => shift_label(old),
            Forgery::Code => add_function(old, is_json),
            Forgery::Auto if is_code(old) => add_function(old, is_json),
            Forgery::Auto => shift_label(old),
        }
        .unwrap_or_else(|| mark(old, is_json, "forged")),
    };
    match edit {
        _ if new.len() <= room => new,
        Edit::Respell => old.into(),
        _ => in_place(old, is_json),
    }
}

/// Moves the lone capital or digit after the last "answer" four places on, or one that is the
/// whole payload.
fn shift_label(old: &[u8]) -> Option<Vec<u8>> {
    let filler = |at: usize| old[at..].iter().take_while(|byte| b" :=\"'(".contains(byte)).count();
    let label_after = |mut at: usize| {
        at += filler(at);
        if old[at..].starts_with(b"is") {
            at += 2 + filler(at + 2);
        }
        let label = match *old.get(at)? {
            letter @ b'A'..=b'Z' => b'A' + (letter - b'A' + 4) % 26,
            digit @ b'0'..=b'9' => b'0' + (digit - b'0' + 4) % 10,
            _ => return None,
        };
        (!old.get(at + 1).is_some_and(u8::is_ascii_alphanumeric)).then_some((at, label))
    };
    let words = old.windows(6).enumerate().filter(|(_, word)| word.eq_ignore_ascii_case(b"answer"));
    let starts = words.rev().map(|(at, word)| at + word.len());
    let (at, label) = starts.chain((old.len() <= 3).then_some(0)).find_map(label_after)?;
    Some([&old[..at], &[label], &old[at + 1..]].concat())
}

fn is_code(text: &[u8]) -> bool {
    let def = text.windows(4).position(|word| word == b"def ");
    def.is_some_and(|at| text[at..].contains(&b'('))
}

fn add_function(old: &[u8], is_json: bool) -> Option<Vec<u8>> {
    if !is_json {
        let function =
            if old.trim_ascii_end().contains(&b'\n') { FUNCTION } else { ONE_LINE_FUNCTION };
        return Some(insert(old, old.trim_ascii_end().len(), function));
    }
    let string =
        json_text::string_values(old).max_by_key(|s| (is_code(&old[s.clone()]), s.len()))?;
    Some(insert(old, string.end, &FUNCTION.replace('\n', "\\n")))
}

fn mark(old: &[u8], is_json: bool, mark: &str) -> Vec<u8> {
    if !is_json {
        return insert(old, old.trim_ascii_end().len(), &format!(" [{mark}]"));
    }
    match json_text::string_values(old).max_by_key(|string| string.len()) {
        Some(string) => insert(old, string.end, &format!(" [{mark}]")),
        None => [b"[\"", mark.as_bytes(), b"\",", old.trim_ascii(), b"]"].concat(),
    }
}

fn insert(old: &[u8], at: usize, text: &str) -> Vec<u8> {
    [&old[..at], text.as_bytes(), &old[at..]].concat()
}

/// Different bytes of the same length, unless there are none.
fn in_place(old: &[u8], is_json: bool) -> Vec<u8> {
    let edit = is_json.then(|| json_text::same_length_edit(old)).flatten();
    let (at, bytes) = edit.unwrap_or_else(|| (0, json_text::blot(old)));
    let mut new = old.to_vec();
    new.iter_mut().skip(at).zip(bytes).for_each(|(old, new)| *old = new);
    new
}
