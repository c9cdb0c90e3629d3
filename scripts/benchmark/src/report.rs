//! The figures: medians over the runs, their spread, and ratios against their targets.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    nats: String,
    cores: usize,
    pub(crate) notes: Vec<String>,
    pub(crate) rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    pub(crate) row: String,
    pub(crate) k: usize,
    /// Our median over the baseline's.
    pub(crate) ratio: f64,
    pub(crate) target: Option<Target>,
    pub(crate) met: Option<bool>,
    unit: &'static str,
    ours: Samples,
    pub(crate) against: String,
    baseline: Samples,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Debug, Serialize)]
struct Samples {
    median: f64,
    runs: Vec<f64>,
}

/// What a row measures, and against what.
#[derive(Clone, Copy)]
pub(crate) struct Heading<'a> {
    pub(crate) row: &'a str,
    pub(crate) unit: &'static str,
    pub(crate) against: &'a str,
}

impl Report {
    pub(crate) fn new(nats: String) -> Self {
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        Self { nats, cores, notes: Vec::new(), rows: Vec::new() }
    }

    pub(crate) fn add(
        &mut self,
        heading: Heading<'_>,
        k: usize,
        target: Option<Target>,
        ours: &[f64],
        baseline: &[f64],
    ) {
        let samples = |runs: &[f64]| Samples { median: quantile(runs, 0.5), runs: runs.to_vec() };
        let ours = samples(ours);
        let baseline = samples(baseline);
        let ratio = ours.median / baseline.median;
        let met = target.map(|target| match target {
            Target::AtLeast(bound) => ratio >= bound,
            Target::AtMost(bound) => ratio <= bound,
        });
        let row = heading.row.into();
        let unit = heading.unit;
        let against = heading.against.into();
        self.rows.push(Row { row, k, ratio, target, met, unit, ours, against, baseline });
    }
}

/// The value that `share` of `values` are no greater than.
pub(crate) fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.max(1) - 1).copied().unwrap_or(f64::NAN)
}

/// A Markdown table. Each figure is a median, with the least and greatest run in brackets.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Row | k | Unit | MIRROR | Baseline | Against | Ratio | Target |")?;
        writeln!(f, "|---|---|---|---|---|---|---|---|")?;
        for Row { row, k, ratio, target, met, unit, ours, against, baseline } in &self.rows {
            write!(
                f,
                "| `{row}` | {k} | {unit} | {ours} | {baseline} | {against} | {ratio:.2} | "
            )?;
            match target.zip(*met) {
                Some((target, met)) => {
                    writeln!(f, "{target} {} |", if met { "met" } else { "**missed**" })
                }
                None => writeln!(f, "|"),
            }?;
        }
        write!(f, "\n{}, {} cores.", self.nats, self.cores)?;
        self.notes.iter().try_for_each(|note| write!(f, " {note}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "≥ {bound}"),
            Self::AtMost(bound) => write!(f, "≤ {bound}"),
        }
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |value: f64| match self.median {
            10_000.0.. => format!("{:.0}k", value / 1e3),
            100.0.. => format!("{value:.0}"),
            10.0.. => format!("{value:.1}"),
            _ => format!("{value:.2}"),
        };
        f.write_str(&short(self.median))?;
        if self.runs.len() > 1 {
            write!(
                f,
                " ({}–{})",
                short(quantile(&self.runs, 0.0)),
                short(quantile(&self.runs, 1.0))
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_of_medians_and_is_judged_in_its_targets_direction() {
        let mut report = Report::new(String::new());
        let heading = Heading { row: "row", unit: "", against: "" };
        for target in [Target::AtLeast(5.0), Target::AtMost(5.0)] {
            report.add(heading, 3, Some(target), &[900.0, 8.0, 1.0], &[2.0]);
        }
        let judged: Vec<_> = report.rows.iter().map(|row| (row.ratio, row.met)).collect();
        assert_eq!(judged, [(4.0, Some(false)), (4.0, Some(true))]);
    }
}
