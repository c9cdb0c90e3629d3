//! The figures: medians over the runs, their spread, and ratios against their targets.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    /// The server's name and version, unless MIRROR ran alone.
    pub(crate) nats: Option<String>,
    cores: usize,
    pub(crate) notes: Vec<String>,
    pub(crate) rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    pub(crate) row: String,
    pub(crate) k: usize,
    /// Our median over the baseline's. It is not a number if the baseline did not run.
    pub(crate) ratio: f64,
    pub(crate) target: Option<Target>,
    pub(crate) met: Option<bool>,
    unit: &'static str,
    ours: Samples,
    pub(crate) against: String,
    baseline: Samples,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Cpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline_cpu: Option<Cpu>,
}

/// Microseconds of processor time for each call, send or chunk.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Cpu {
    pub(crate) caller: f64,
    pub(crate) server: f64,
    /// The busiest relay's, or the busiest NATS server's.
    pub(crate) relay: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// A row's targets at k = 3 and at k = 5.
#[derive(Clone, Copy)]
pub(crate) struct Targets(pub(crate) Target, pub(crate) Target);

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
    pub(crate) fn new(nats: Option<String>) -> Self {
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
        let met = target.filter(|_| !baseline.runs.is_empty()).map(|target| match target {
            Target::AtLeast(bound) => ratio >= bound,
            Target::AtMost(bound) => ratio <= bound,
        });
        let row = heading.row.into();
        let unit = heading.unit;
        let against = heading.against.into();
        self.rows.push(Row {
            row,
            k,
            ratio,
            target,
            met,
            unit,
            ours,
            against,
            baseline,
            cpu: None,
            baseline_cpu: None,
        });
    }

    /// Adds each run's processor time to the last row.
    pub(crate) fn add_cpu(&mut self, ours: &[Cpu], baseline: &[Cpu]) {
        if let Some(row) = self.rows.last_mut() {
            row.cpu = Cpu::median(ours);
            row.baseline_cpu = Cpu::median(baseline);
        }
    }

    fn write_cpu(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\nµs of processor time for each call, send or chunk, as caller / server / busiest relay:\n"
        )?;
        writeln!(f, "| Row | k | MIRROR | Baseline |\n|---|---|---|---|")?;
        for Row { row, k, cpu, baseline_cpu, .. } in &self.rows {
            if let Some(cpu) = cpu {
                let baseline = baseline_cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
                writeln!(f, "| `{row}` | {k} | {cpu} | {baseline} |")?;
            }
        }
        Ok(())
    }
}

impl Targets {
    pub(crate) fn at(self, k: usize) -> Option<Target> {
        match k {
            3 => Some(self.0),
            5 => Some(self.1),
            _ => None,
        }
    }
}

impl Cpu {
    fn median(runs: &[Self]) -> Option<Self> {
        let median =
            |part: fn(&Self) -> f64| quantile(&runs.iter().map(part).collect::<Vec<_>>(), 0.5);
        (!runs.is_empty()).then(|| Self {
            caller: median(|cpu| cpu.caller),
            server: median(|cpu| cpu.server),
            relay: median(|cpu| cpu.relay),
        })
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
        for Row { row, k, ratio, target, met, unit, ours, against, baseline, .. } in &self.rows {
            write!(f, "| `{row}` | {k} | {unit} | {ours} | ")?;
            if baseline.runs.is_empty() {
                writeln!(f, "| | | |")?;
                continue;
            }
            let digits = if *ratio < 0.1 { 4 } else { 2 };
            write!(f, "{baseline} | {against} | {ratio:.digits$} | ")?;
            match target.zip(*met) {
                Some((target, met)) => {
                    writeln!(f, "{target} {} |", if met { "met" } else { "**missed**" })
                }
                None => writeln!(f, "|"),
            }?;
        }
        if self.rows.iter().any(|row| row.cpu.is_some()) {
            self.write_cpu(f)?;
        }
        write!(f, "\n{}, {} cores.", self.nats.as_deref().unwrap_or("MIRROR alone"), self.cores)?;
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

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} / {:.2} / {:.2}", self.caller, self.server, self.relay)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |value: f64| match self.median {
            100_000.0.. => format!("{:.0}k", value / 1e3),
            10_000.0.. => format!("{:.1}k", value / 1e3),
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
        let mut report = Report::new(None);
        let heading = Heading { row: "row", unit: "", against: "" };
        for target in [Target::AtLeast(5.0), Target::AtMost(5.0)] {
            report.add(heading, 3, Some(target), &[900.0, 8.0, 1.0], &[2.0]);
        }
        let judged: Vec<_> = report.rows.iter().map(|row| (row.ratio, row.met)).collect();
        assert_eq!(judged, [(4.0, Some(false)), (4.0, Some(true))]);
    }

    #[test]
    fn a_row_whose_baseline_did_not_run_is_not_judged() {
        let mut report = Report::new(None);
        let heading = Heading { row: "row", unit: "", against: "" };
        report.add(heading, 3, Some(Target::AtLeast(5.0)), &[8.0], &[]);
        let row = serde_json::to_value(&report.rows[0]).unwrap();
        assert!(row["ratio"].is_null() && row["met"].is_null());
        assert!(report.to_string().contains("| `row` | 3 |  | 8.00 | | | | |"));
    }
}
