//! Lays rows out in columns.

use console::{Alignment, measure_text_width, pad_str};

/// A line for the headings and for each row, or nothing if there are no rows.
pub(crate) fn of<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    let mut text = String::new();
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let cells =
            row.iter().zip(&widths).map(|(cell, &to)| pad_str(cell, to, Alignment::Left, None));
        text += cells.collect::<Vec<_>>().join("  ").trim_end();
        text += "\n";
    }
    text
}
