//! The values of one scrape, and their text.

use std::{collections::BTreeMap, fmt, sync::Arc};

use mirrornet_common::Name;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};

use crate::catalog::{self, Metric};

/// A part of a node that has something to report. It is asked on a thread that may block, and must
/// hold no lock for longer than it takes to copy some numbers.
pub trait Source: Send + Sync + 'static {
    /// Adds its values, as they are now, to its node's page.
    fn collect(&self, page: &mut Page);

    /// Why the node cannot do its work, in words that follow its name. It must not touch a disk.
    fn problem(&self) -> Option<String> {
        None
    }
}

/// What one node reports. The values given for one series add up.
#[derive(Debug, Default)]
pub struct Page(BTreeMap<&'static str, BTreeMap<Vec<String>, Value>>);

#[derive(Debug)]
enum Value {
    Number(i64),
    Histogram(Histogram),
}

impl Page {
    /// Adds to the series with these labels. A value that no `i64` holds, as a limit may be, is
    /// given as the greatest that does.
    pub fn add<const N: usize>(
        &mut self,
        metric: Metric<N>,
        labels: [&str; N],
        value: impl TryInto<i64>,
    ) {
        let series = self.0.entry(metric.0.name).or_default().entry(labels.map(Into::into).into());
        if let Value::Number(sum) = series.or_insert(Value::Number(0)) {
            *sum = sum.saturating_add(value.try_into().unwrap_or(i64::MAX));
        }
    }

    /// Reports a histogram, in place of any that the page has for this metric.
    pub fn add_histogram(&mut self, metric: Metric<0>, histogram: &Histogram) {
        let value = Value::Histogram(histogram.clone());
        self.0.entry(metric.0.name).or_default().insert(Vec::new(), value);
    }
}

/// Asks each source, and writes what they say in Prometheus's text format.
pub(crate) fn scrape(sources: &[(Name, Arc<dyn Source>)]) -> String {
    let mut pages = BTreeMap::<Name, Page>::new();
    for (node, source) in sources {
        source.collect(pages.entry(node.clone()).or_default());
    }
    pages.values_mut().for_each(|page| page.add(catalog::BUILD, [env!("CARGO_PKG_VERSION")], 1));
    let mut registry = Registry::default();
    let mut text = String::new();
    registry.register_collector(Box::new(Pages(pages)));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

#[derive(Debug)]
struct Pages(BTreeMap<Name, Page>);

/// The format wants all of a metric's series together, whichever nodes they are of.
impl Collector for Pages {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for metric in catalog::ALL {
            let nodes = self.0.iter().filter_map(|(n, page)| Some((n, page.0.get(metric.name)?)));
            let nodes: Vec<_> = nodes.collect();
            if nodes.is_empty() {
                continue;
            }
            // The encoder puts the suffix back.
            let name = metric.name.trim_end_matches("_total");
            let mut family = encoder.encode_descriptor(name, metric.help, None, metric.kind)?;
            for (node, series) in nodes {
                for (values, value) in series {
                    let own = metric.labels.iter().copied().zip(values.iter().map(String::as_str));
                    let labels: Vec<_> = [("node", node.as_str())].into_iter().chain(own).collect();
                    let line = family.encode_family(&labels)?;
                    match (value, metric.kind) {
                        (Value::Histogram(histogram), _) => histogram.encode(line),
                        (&Value::Number(number), MetricType::Counter) => {
                            ConstCounter::new(number.unsigned_abs()).encode(line)
                        }
                        (&Value::Number(number), _) => ConstGauge::new(number).encode(line),
                    }?;
                }
            }
        }
        Ok(())
    }
}
