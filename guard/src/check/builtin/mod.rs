//! The checks that a topology can name without its agent's process supplying them.
//!
//! Each takes time in proportion to the payload, and its reasons quote nothing of it. None
//! rejects: what is almost never innocent is held, and the rest is flagged.

mod credentials;
mod escapes;
mod phrasing;
mod readings;
mod text;
mod tokens;
mod unicode;

use mirrornet_common::{Payload, labels::Source};

use self::text::Text;
use crate::{
    check::verdict::{Candidate, Verdict},
    headers,
};

type Judge = fn(&Payload) -> Verdict;

/// Every built-in check, by the name that a topology has for it.
///
/// A new one is a module and a line here. Its `judge` sees one reading of a message at a time, such
/// as the text, or all its base64 with a line for each decoded run. Counts are not summed over them.
pub const BUILTIN_CHECKS: &[(&str, Judge)] = &[
    ("credentials", |payload| judge_payload(payload, credentials::judge)),
    ("unicode", |payload| judge_payload(payload, unicode::judge)),
    ("phrasing", |payload| judge_payload(payload, phrasing::judge)),
];

/// Judges a message's payload, and the other words of its sender's that the application will read.
pub(super) fn judge_message(message: &Candidate, judge: Judge) -> Verdict {
    let payload = message.payload();
    let tokens = if message.is_json_stream { tokens::join(payload.bytes()) } else { Vec::new() };
    let each = || headers::free_text(message.headers());
    let lines = each().flat_map(|(name, value)| [name, ": ", value, "\n"]);
    // The values come once more, with no name to break up a phrase that runs through several.
    let headers: String = lines.chain(each().flat_map(|(_, value)| [value, "\n"])).collect();
    let key = message.idempotency_key().map_or("", |key| key.as_str());
    let others = [
        ("across its chunks", tokens),
        ("among its headers", headers.into_bytes()),
        ("in its idempotency key", key.into()),
    ];
    let others = others.into_iter().filter(|(_, text)| !text.is_empty());
    let verdicts = others.map(|(place, text)| found(place, judge(&text.into())));
    verdicts.fold(judge(payload), readings::gravest)
}

/// The names of a payload's sources are its sender's words too, and reach the application.
fn judge_payload(payload: &Payload, judge: fn(&Text<'_>) -> Verdict) -> Verdict {
    let names: Vec<&str> = payload.sources().iter().map(Source::name).collect();
    let of_sources = readings::judge_each(names.join("\n").as_bytes(), judge);
    let of_bytes = readings::judge_each(payload.bytes(), judge);
    readings::gravest(of_bytes, found("among its sources", of_sources))
}

/// Starts a verdict's reason with where its cause is.
fn found(place: &str, verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Flag(why) => Verdict::Flag(format!("{place}, {why}")),
        Verdict::Hold(why) => Verdict::Hold(format!("{place}, {why}")),
        verdict => verdict,
    }
}
