//! Words messages for a model.
//!
//! The payload goes inside a frame, whose mark is a hash of what it holds. Outside it stand only an
//! id, a tier, and the names of agents and checks. A sender's other words, such as its headers, kind
//! and sources, are not shown.

use base64::{Engine, prelude::BASE64_STANDARD};
use mirrornet_agent::{Message, guard::frame};
use mirrornet_common::{Name, labels::Tier};

use crate::limits::PAGE;

/// The heading of a message from the inbox, and a page of it from the byte `offset`.
pub(crate) fn mail(message: &Message, offset: usize) -> String {
    let what = if message.reply_to().is_some() { "Request" } else { "Message" };
    let mut text = format!("{what} {}\n{}", message.id(), page(message, offset));
    if message.reply_to().is_some() {
        text += match message.is_cancelled() {
            true => "\nIts caller has stopped waiting, so it can only be acknowledged.",
            false => "\nIts caller is waiting for your `reply`.",
        };
    }
    text
}

/// The same, for the answer to a request.
pub(crate) fn answer(message: &Message, offset: usize) -> String {
    format!("Answer\n{}", page(message, offset))
}

/// Words that an agent gave in place of an answer.
pub(crate) fn reason(text: &str, agent: &Name, tier: Tier) -> String {
    frame(&text[..boundary(text, PAGE)], &format!("{agent}, tier {tier} at most"))
}

/// How much of a result's room a message's first page takes.
pub(crate) fn size(message: &Message) -> usize {
    let length = message.payload().bytes().len();
    if message.payload().as_str().is_some() { length } else { length.div_ceil(3) * 4 }
}

fn page(message: &Message, offset: usize) -> String {
    let payload = message.payload();
    let length = payload.bytes().len();
    let sender = format!("{}, tier {}", message.sender(), message.tier());
    let mut lines = vec![format!("From: {sender}")];
    // A check's reason may quote the payload, so only its name is shown.
    lines.extend(message.flags().iter().map(|flag| format!("Flagged by: {}", flag.check)));
    let (content, start, end) = match payload.as_str() {
        Some(text) => {
            let start = boundary(text, offset);
            let end = boundary(text, start + PAGE);
            (text[start..end].to_owned(), start, end)
        }
        None => {
            lines.push("It is not text, and is shown in base64.".into());
            let start = offset.min(length);
            let end = length.min(start + PAGE / 4 * 3);
            (BASE64_STANDARD.encode(&payload.bytes()[start..end]), start, end)
        }
    };
    lines.push(frame(&content, &sender));
    if end - start < length {
        lines.push(format!("That was bytes {start} to {end} of {length}."));
    }
    if end < length {
        let id = message.id();
        lines.push(format!("For more, call `read` with {{\"id\": \"{id}\", \"offset\": {end}}}."));
    }
    lines.join("\n")
}

/// The last place at or before `offset` where `text` can be cut.
fn boundary(text: &str, offset: usize) -> usize {
    (0..=offset.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)
}
