//! The checks that a topology can name without its agent's process supplying them.
//!
//! Each takes time in proportion to the payload, and its reasons quote nothing of it. None
//! rejects: what is almost never innocent is held, and the rest is flagged.

mod credentials;
mod escapes;
mod phrasing;
mod readings;
mod text;
mod unicode;

use mirrornet_common::{Payload, labels::Source};

use self::text::Text;
use crate::check::verdict::Verdict;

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

/// The names of a payload's sources are its sender's words too, and reach the application.
fn judge_payload(payload: &Payload, judge: fn(&Text<'_>) -> Verdict) -> Verdict {
    let names: Vec<&str> = payload.sources().iter().map(Source::name).collect();
    let of_sources = match readings::judge_each(names.join("\n").as_bytes(), judge) {
        Verdict::Flag(why) => Verdict::Flag(format!("among its sources, {why}")),
        Verdict::Hold(why) => Verdict::Hold(format!("among its sources, {why}")),
        verdict => verdict,
    };
    readings::gravest(readings::judge_each(payload.bytes(), judge), of_sources)
}
