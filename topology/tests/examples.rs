//! The example topologies, through the check, the plan and the graph.

use mirrornet_topology::{Plan, Topology, graph};
use serde_json::json;

fn example(name: &str) -> Topology {
    Topology::load(format!("{}/../examples/topologies/{name}.toml", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn each_example_gets_the_verdict_it_claims() {
    for (name, verdict) in [
        ("laptop", json!([true, 3, 1, 0, 1, []])),
        ("three-clouds", json!([true, 3, 1, 1, 2, []])),
        ("one-provider", json!([false, 7, 3, 4, 1, []])),
    ] {
        let report = serde_json::to_value(example(name).check()).unwrap();
        let fields = ["safe", "k", "t", "worst_case", "groups_to_break", "warnings"];
        assert_eq!(json!(fields.map(|field| &report[field])), verdict, "{name}");
    }
}

#[test]
fn the_plan_mends_one_provider_with_its_standby() {
    let topology = example("one-provider");
    let plan = serde_json::to_value(Plan::new(&topology, None, None).unwrap()).unwrap();
    assert_eq!(
        json!([plan["safe"], plan["exact"], plan["promote"]]),
        json!([true, true, ["helsinki"]])
    );
    for k in [0, 4, 9, usize::MAX] {
        assert!(
            Plan::new(&topology, None, Some(k))
                .unwrap_err()
                .to_string()
                .contains("odd number up to 8")
        );
    }
}

#[test]
fn the_manual_shows_what_is_printed() {
    let manual = include_str!("../../docs/reference/topology.md");
    let topology = example("one-provider");
    for shown in
        [topology.check().to_string(), Plan::new(&topology, None, None).unwrap().to_string()]
    {
        assert!(manual.contains(&shown), "{shown}");
    }
    assert!(
        graph::relays(&topology) == include_str!("../../docs/reference/topology.svg"),
        "redraw topology.svg"
    );
}

#[test]
fn the_graph_marks_the_weakest_combination_and_escapes_names() {
    let text = r#"
        relay = [{ name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }, { name = "e" }]
        group = [
            { name = "<b>R&D\u0000\uffff", relays = ["a", "b"] },
            { name = "harmless", relays = ["a"] },
        ]
    "#;
    let svg = graph::relays(&Topology::parse(text, "test").unwrap());
    let rows = svg.split("<g class=\"group weakest\"><title>").skip(1);
    let marked: Vec<&str> = rows.map(|row| row.split("</title>").next().unwrap()).collect();
    assert_eq!(marked, ["&lt;b&gt;R&amp;D\\u{0}\u{fffd}", "relay c alone"]);
    assert!(svg.contains(">harmless<") && !svg.contains("<b>"));
}
