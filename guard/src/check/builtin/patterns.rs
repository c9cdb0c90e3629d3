//! Searches a text for many regular expressions at once.

use regex::bytes::{RegexSet, RegexSetBuilder};

/// Named patterns, searched for in one pass.
pub(super) struct Patterns {
    set: RegexSet,
    rules: &'static [(&'static str, &'static str)],
}

impl Patterns {
    /// Classes and word boundaries are ASCII, which keeps any text on the fast engine.
    pub(super) fn new(rules: &'static [(&'static str, &'static str)]) -> Self {
        let set = RegexSetBuilder::new(rules.iter().map(|rule| rule.1)).unicode(false).build();
        Self { set: set.expect("the built-in patterns are valid"), rules }
    }

    /// The names of those that match, as a list in words.
    pub(super) fn found_in(&self, text: &str) -> Option<String> {
        let matches = self.set.matches(text.as_bytes());
        let mut names: Vec<&str> = matches.iter().map(|at| self.rules[at].0).collect();
        names.dedup();
        (!names.is_empty()).then(|| names.join(", "))
    }
}
