//! Picks the few rows that the page shows from a list of any length.

use serde::{Deserialize, Serialize};

/// Which rows the page asks for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    /// Words that must each be somewhere in a row, in any case.
    filter: String,
    offset: usize,
}

#[derive(Serialize)]
pub(crate) struct Page<T> {
    total: usize,
    matching: usize,
    offset: usize,
    size: usize,
    rows: Vec<T>,
}

impl Selection {
    /// An offset that is past the end, since the list has shrunk, gives the last page.
    pub(crate) fn page<T>(
        &self,
        all: impl IntoIterator<Item = T>,
        size: usize,
        text: impl Fn(&T) -> String,
    ) -> Page<T> {
        let filter = self.filter.to_lowercase();
        let words: Vec<&str> = filter.split_whitespace().collect();
        let mut rows: Vec<T> = all.into_iter().collect();
        let total = rows.len();
        if !words.is_empty() {
            rows.retain(|row| {
                let text = text(row).to_lowercase();
                words.iter().all(|word| text.contains(word))
            });
        }
        let matching = rows.len();
        let offset = self.offset.min(matching.saturating_sub(1) / size * size);
        let rows = rows.into_iter().skip(offset).take(size).collect();
        Page { total, matching, offset, size, rows }
    }
}

impl<T> Page<T> {
    pub(crate) fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        let Self { total, matching, offset, size, rows } = self;
        Page { total, matching, offset, size, rows: rows.into_iter().map(change).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(filter: &str, offset: usize) -> Vec<u32> {
        let selection = Selection { filter: filter.into(), offset };
        selection.page(0..10_000, 3, |number| format!("Agent-{number}.")).rows
    }

    #[test]
    fn a_page_has_the_rows_with_every_word_and_never_lies_past_the_end() {
        assert_eq!(rows("", 3), [3, 4, 5]);
        assert_eq!(rows("77. AGENT-4", 0), [477, 4077, 4177]);
        assert_eq!(rows("", usize::MAX), [9999]);
        assert!(rows("nobody", 50).is_empty());
    }
}
