//! Agents' rules in the file, and the paths that they leave open.

use mirrornet_common::labels::Tier;
use mirrornet_topology::{Exposure, Topology, graph};

fn parse(agents: &str) -> Result<Topology, String> {
    Topology::parse(&format!("[[relay]]\nname = 'r1'\n{agents}"), "t").map_err(|e| e.to_string())
}

/// Agents `a0`, `a1`, ..., each with the lines that `rules` gives for its number.
fn many(count: usize, rules: impl Fn(usize) -> String) -> Topology {
    let entries = (0..count).map(|n| format!("[[agent]]\nname = 'a{n}'\n{}\n", rules(n)));
    parse(&entries.collect::<String>()).unwrap()
}

#[test]
fn a_topology_without_rules_has_no_policy_and_reports_no_paths() {
    let topology = many(3, |_| String::new());
    assert!(topology.policy().is_empty());
    assert_eq!(Exposure::of(&topology).to_string(), "");
}

#[test]
fn an_inbox_can_only_ask_for_more_than_its_agent() {
    let inboxes = "[[agent.inbox]]\nname = 'low'\nmin_tier = 'untrusted'\n\
                   [[agent.inbox]]\nname = 'high'\nmin_tier = 'privileged'";
    let topology = many(1, |_| format!("min_tier = 'internal'\n{inboxes}"));
    let rules = topology.policy().rules(&"a0".parse().unwrap());
    let least =
        ["low", "other", "high"].map(|name| rules.min_tier_at(Some(&name.parse().unwrap())));
    assert_eq!(least, [Tier::Internal, Tier::Internal, Tier::Privileged]);
}

#[test]
fn a_rule_that_would_not_do_what_it_seems_to_is_refused() {
    let contract = "[[agent.contract]]\nkind = 'k'\nversion = 1\nschema = 's.json'\n";
    let pinned = format!("{contract}digest = 'blake3:{}'\n", "0".repeat(64));
    for (rules, why) in [
        ("may_send_to = ['alise']", "the nearest name is \"alice\""),
        ("may_send_to = ['alice/jobs']", "all of their inboxes"),
        ("may_receive_from = 'alice'", "a list"),
        ("min_tier = 'Internal'", "is not a tier"),
        ("max_size = { sandbox = 1 }", "`sandboxed`"),
        ("hold_up_to = 'internal'", "belongs in [agent.quarantine]"),
        ("[agent.quarantine]\nmax_messages = 0", "from 1 to"),
        ("[agent.contract]\nkind = 'k'", "[[agent.contract]]"),
        ("contract = []", "would let everything in"),
        (contract, "`mirror topology digest \"s.json\"`"),
        (&pinned.repeat(2), "k/1 has two contracts"),
    ] {
        let error = parse(&format!("[[agent]]\nname = 'alice'\n{rules}")).unwrap_err();
        assert!(error.contains(why), "{rules}: {error}");
    }
}

#[test]
fn a_hop_is_judged_by_its_own_senders_tier() {
    // The last holds what is untrusted, but cannot count on the second to say that something is.
    let rules = [
        "tier = 'untrusted'\nmay_send_to = ['a1']",
        "may_send_to = ['a2']",
        "tier = 'privileged'\nmay_send_to = []\nquarantine = { hold_up_to = 'untrusted' }",
    ];
    let paths = Exposure::of(&many(3, |n| rules[n].into())).exposed_paths;
    let paths: Vec<_> = paths.iter().map(|path| path.agents.join(" ")).collect();
    assert_eq!(paths, ["a0 a1", "a0 a1 a2", "a1 a2"]);
}

#[test]
fn a_large_topology_gets_a_short_report_and_a_small_drawing() {
    let topology = many(2000, |n| format!("tier = '{}'", Tier::ALL[n % 5]));
    let exposure = Exposure::of(&topology);
    assert_eq!((exposure.exposed_paths.len(), exposure.exposed_paths_complete), (100, false));
    assert!(exposure.to_string().contains("There may be more"));
    assert!(graph::agents(&topology).contains("100 of 2000 agents"));

    let tier = |n| if n == 0 { "untrusted" } else { "internal" };
    let chain = many(90, |n| format!("tier = '{}'\nmay_send_to = ['a{}']", tier(n), 89.min(n + 1)));
    assert!(Exposure::of(&chain).to_string().lines().all(|line| line.len() < 150));
}
