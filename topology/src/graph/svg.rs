//! The measures, colours and elements that both drawings are made of.

use mirrornet_common::Printable;

pub(super) const MARGIN: usize = 24;
pub(super) const CELL: usize = 30;
/// The advance of a character in the drawing's monospaced font, rounded up.
pub(super) const CHARACTER: usize = 8;
pub(super) const LINE: usize = 20;

pub(super) const INK: &str = "#1f2933";
pub(super) const FAINT: &str = "#6b7683";
pub(super) const RULE: &str = "#e2e6ea";
pub(super) const SAFE: &str = "#17703a";
pub(super) const UNSAFE: &str = "#b3261e";
pub(super) const MARK: &str = "#b45309";
pub(super) const MARK_BAND: &str = "#fdf0dc";

pub(super) const BOLD: &str = " font-weight=\"bold\"";

pub(super) fn opening(full_width: usize, full_height: usize, title: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{full_width}\" \
         height=\"{full_height}\" viewBox=\"0 0 {full_width} {full_height}\" role=\"img\" \
         font-family=\"Menlo, Consolas, 'DejaVu Sans Mono', monospace\" font-size=\"13\">\n\
         <title>{}</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n",
        escaped(title)
    )
}

pub(super) fn text(x: usize, y: usize, colour: &str, attributes: &str, content: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" fill=\"{colour}\"{attributes}>{}</text>\n", escaped(content))
}

/// Room enough for `text`. A character beyond ASCII may be twice as wide.
pub(super) fn width(text: &str) -> usize {
    let cells = |character: char| if character.is_ascii() { 1 } else { 2 };
    CHARACTER * Printable(text).to_string().chars().map(cells).sum::<usize>()
}

/// Makes any text valid, inert content for an XML element.
pub(super) fn escaped(text: &str) -> String {
    Printable(text)
        .to_string()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
