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

use std::time::Duration;

use mirrornet_common::{Payload, guard::Source};
use regex::bytes::{RegexSet, RegexSetBuilder};

use self::text::Text;
use crate::{Check, Verdict};

/// They always finish, so this only has to outlast the largest message on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Every built-in check.
pub fn all() -> Vec<Check> {
    let check = |name, judge: fn(&Text<'_>) -> Verdict| {
        Check::blocking(name, move |message| judge_payload(message.payload(), judge))
            .timeout(TIMEOUT)
    };
    vec![
        check("credentials", credentials::judge),
        check("unicode", unicode::judge),
        check("phrasing", phrasing::judge),
    ]
}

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

/// Named patterns, searched for in one pass.
struct Patterns {
    set: RegexSet,
    rules: &'static [(&'static str, &'static str)],
}

impl Patterns {
    /// Classes and word boundaries are ASCII, which keeps any text on the fast engine.
    fn new(rules: &'static [(&'static str, &'static str)]) -> Self {
        let set = RegexSetBuilder::new(rules.iter().map(|rule| rule.1)).unicode(false).build();
        Self { set: set.expect("the built-in patterns are valid"), rules }
    }

    /// The names of those that match, as a list in words.
    fn found_in(&self, text: &str) -> Option<String> {
        let matches = self.set.matches(text.as_bytes());
        let mut names: Vec<&str> = matches.iter().map(|at| self.rules[at].0).collect();
        names.dedup();
        (!names.is_empty()).then(|| names.join(", "))
    }
}
