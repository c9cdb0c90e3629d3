//! Builds the phrases that errors and reports share: lists, counts, quotations and suggestions.

use std::fmt::Display;

use mirrornet_common::Printable;

/// At most `limit` characters of `text`, ending in `…` if some were left out.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Someone else's text, escaped and in quotes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", Printable(&clip(text, 128)))
}

/// `a`, `a and b`, or `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.as_slice() {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `1 relay` or `2 relays`.
pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// The candidate that takes the fewest edits to reach from `wrong`, the first among equals.
pub(crate) fn nearest<'a>(
    wrong: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let wrong = clip(wrong, 128).to_lowercase();
    candidates.into_iter().min_by_key(|right| strsim::osa_distance(&wrong, &right.to_lowercase()))
}
