//! Holds the tests, the manual and the alert rules to the list of metrics, and all to `promtool`.

use std::fs;

use mirrornet_harness::{Command, Net, find_tool};
use mirrornet_metrics::catalog::ALL;

use crate::support::metrics::{METRICS, MetricsEndpoint};

const RULES: &str = "packaging/prometheus/alerts.yml";
const RULE_TESTS: &str = "packaging/prometheus/alerts.test.yml";
const MANUAL: &str = "docs/reference/monitoring.md";

#[test]
fn every_metric_is_moved_by_a_test_and_listed_in_the_manual() {
    let tests = [include_str!("agents.rs"), include_str!("relays.rs")].concat();
    let calls = [".reaches(\"", ".passes(\""].into_iter();
    let moved: Vec<_> = calls.flat_map(|call| tests.split(call).skip(1)).map(first_name).collect();
    let manual = read(MANUAL);
    for metric in ALL {
        assert!(moved.contains(&metric.name), "no test moves {}", metric.name);
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{}` |", metric.name)));
        let row = row.unwrap_or_else(|| panic!("{MANUAL} does not list {}", metric.name));
        for label in metric.labels {
            assert!(row.contains(&format!("`{label}`")), "{} lacks {label}", metric.name);
        }
        assert_eq!(metric.name.ends_with("_total"), metric.kind.as_str() == "counter");
    }
}

#[test]
fn the_rules_and_the_manual_name_only_metrics_that_exist() {
    for path in [RULES, RULE_TESTS, MANUAL] {
        let text = read(path);
        for name in text.match_indices("mirror_").map(|(at, _)| first_name(&text[at..])) {
            assert!(ALL.iter().any(|metric| metric.name == name), "{path} names {name}");
        }
    }
}

#[test]
fn every_alert_has_a_test_and_a_line_in_the_manual() {
    let rules = read(RULES);
    let tests = read(RULE_TESTS);
    let manual = read(MANUAL);
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).map(first_name).collect();
    assert!(alerts.len() > 10);
    for alert in alerts {
        assert!(tests.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
        assert!(manual.contains(&format!("| `{alert}` |")), "{MANUAL} does not list {alert}");
    }
}

#[test]
fn promtool_accepts_the_rules_and_sees_each_fire_and_stay_quiet() {
    if find_tool("promtool").is_some() {
        promtool(&format!("check rules {RULES}"), "");
        promtool(&format!("test rules {RULE_TESTS}"), "");
    }
}

#[test]
fn promtool_accepts_every_metric_as_it_is_served() {
    if find_tool("promtool").is_none() {
        return;
    }
    let net = Net::new(3);
    let pin = net.make_operator();
    net.mirror("topology sign").exits(0);
    let commands = ["up", "tunnel serve --as bob --inbox web --allow alice --upstream 1"];
    let start = |words| net.mirror(words).args(METRICS).env("MIRROR_PIN", &pin).start();
    let mut running = commands.map(start);
    let endpoints = running.each_mut().map(MetricsEndpoint::of);
    endpoints[1].is_zero("mirror_tunnel_connections").is_zero("mirror_queue_messages");
    let pages = endpoints.map(|endpoint| endpoint.page());
    pages.iter().for_each(|page| promtool("check metrics", page));
    for metric in ALL {
        assert!(pages.concat().contains(&format!("# TYPE {} ", metric.name)), "{}", metric.name);
    }
}

/// The name that `text` starts with. A histogram's series count as the histogram.
fn first_name(text: &str) -> &str {
    let name = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap();
    ["_bucket", "_count", "_sum"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
fn promtool(words: &str, input: &str) {
    let command = Command::new("promtool", env!("CARGO_MANIFEST_DIR"));
    let mut promtool = command.args(words).input(input).start();
    assert!(promtool.wait().success(), "promtool {words}: {}", promtool.text());
}
