//! The rows that have a target, drawn as bars on a logarithmic scale.

use crate::report::{Report, Target};

const LEFT: f64 = 330.0;
const WIDTH: f64 = 480.0;
const TOP: f64 = 56.0;
const LINE: f64 = 22.0;
/// The scale runs from two to the power of minus this, to two to the power of this. A bar or a
/// mark that is beyond it stops at its end.
const OCTAVES: f64 = 4.0;

pub(crate) fn svg(report: &Report) -> String {
    let x =
        |ratio: f64| LEFT + WIDTH * (ratio.log2().clamp(-OCTAVES, OCTAVES) / OCTAVES + 1.0) / 2.0;
    let rows = report.rows.iter().filter(|row| row.met.is_some() && !row.row.starts_with("scale"));
    let rows: Vec<_> = rows.filter_map(|row| Some((row, row.target?))).collect();
    let bottom = TOP + LINE * rows.len() as f64;
    let nats = report.nats.as_ref().map(|nats| format!(", with {nats}")).unwrap_or_default();
    let mut out = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='880' height='{}' font-family='sans-serif' \
         font-size='12'><rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-size='15' font-weight='bold'>How many times better MIRROR is than \
         each baseline{nats}</text>\n<text x='10' y='38'>Right of 1 is better: more a second, or less \
         delay. The black mark is the target. Blue meets it, and orange does not.</text>\n",
        bottom + 30.0
    );
    for (ratio, label) in [
        (0.125, "1/8"),
        (0.25, "1/4"),
        (0.5, "1/2"),
        (1.0, "1"),
        (2.0, "2"),
        (4.0, "4"),
        (8.0, "8"),
    ] {
        out += &format!(
            "<path d='M{0} {TOP}V{bottom}' stroke='#ccc'/>\
             <text x='{0}' y='{1}' text-anchor='middle'>{label}</text>\n",
            x(ratio),
            bottom + 16.0
        );
    }
    for (at, (row, target)) in rows.into_iter().enumerate() {
        let (better, bound) = match target {
            Target::AtLeast(bound) => (row.ratio, bound),
            Target::AtMost(bound) => (1.0 / row.ratio, 1.0 / bound),
        };
        let y = TOP + LINE * at as f64;
        let colour = if row.met == Some(true) { "#2b6cb0" } else { "#dd7a1f" };
        out += &format!(
            "<text x='10' y='{text}'>{}, k = {}</text><text x='170' y='{text}' fill='#666'>{}</text>\
             <path d='M{} {bar}H{:.1}' stroke='{colour}' stroke-width='14'/>\
             <path d='M{:.1} {y}v20' stroke='black' stroke-width='2'/>\
             <text x='870' y='{text}' text-anchor='end'>{better:.2}</text>\n",
            row.row,
            row.k,
            row.against,
            x(1.0),
            x(better),
            x(bound),
            text = y + 14.0,
            bar = y + 10.0,
        );
    }
    out + "</svg>\n"
}
