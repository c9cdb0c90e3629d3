//! Topics in the file, and among the paths between tiers.

use mirrornet_topology::{Exposure, Topology, graph};

/// Agents `a0`, `a1`, ..., each with its `rules`, and then `topics`.
fn parse(rules: &[&str], topics: &str) -> Result<Topology, String> {
    let agents = (0..).zip(rules).map(|(n, rules)| format!("[[agent]]\nname = 'a{n}'\n{rules}\n"));
    let text = format!("[[relay]]\nname = 'r1'\n{}{topics}", agents.collect::<String>());
    Topology::parse(&text, "t").map_err(|error| error.to_string())
}

fn topic(name: &str, keys: &str) -> String {
    format!("[[topic]]\nname = '{name}'\n{keys}\n")
}

#[test]
fn a_mistaken_topic_is_refused_with_its_cause() {
    for (topics, why) in [
        (topic("t", "subscribers = ['a00']"), "in `subscribers`; the nearest name is \"a0\""),
        (topic("t", "publishers = ['r1']"), "unknown agent \"r1\" in `publishers`"),
        (topic("t", "subscribers = ['a0/t']"), "in the inbox of its name"),
        (topic("t", "subscribers = ['*']"), "leave the key out"),
        (topic("t", "subscribers = 'a0'"), "a list"),
        (topic("t", "subscriber = ['a0']"), "`subscribers`"),
        (topic("t", "") + &topic("t", ""), "is already used"),
        (topic("t", "") + &topic("T", ""), "only in letter case"),
        (topic("a/b", ""), "not a valid name"),
        (topic("dead-letters", ""), "is reserved"),
        (topic(&format!("calls.{:032x}", 7), ""), "is reserved"),
        ("[[topic]]".into(), "needs `name`"),
        ("[topic]\nname = 't'".into(), "[[topic]], in double brackets"),
        ("topics = ['t']".into(), "a [[topic]] lists its publishers"),
        ("subscribers = ['a0']".into(), "belongs in a [[topic]]"),
        ("may_send_to = ['topic:t']".into(), "list the topic's agents"),
    ] {
        let error = parse(&[""], &topics).unwrap_err();
        assert!(error.contains(why), "{topics}: {error}");
    }
    parse(&[""], &(topic("status.updates", "") + &topic("a0", ""))).unwrap();
}

#[test]
fn there_are_at_most_a_thousand_topics_of_a_thousand_subscribers() {
    let topics = |count| (0..count).map(|n| topic(&format!("t{n}"), "")).collect::<String>();
    parse(&[""; 1001], &topics(1000)).unwrap();
    assert!(parse(&[""], &topics(1001)).unwrap_err().contains("at most 1000 topics"));
    assert!(parse(&[""; 1002], &topics(1)).unwrap_err().contains("list its `subscribers`"));
    let listing = |count| {
        let names: Vec<_> = (0..count).map(|n| format!("a{n}")).collect();
        parse(&[""; 1002], &topic("t", &format!("subscribers = {names:?}")))
    };
    listing(1000).unwrap();
    assert!(listing(1001).unwrap_err().contains("has 1001 subscribers"));
}

#[test]
fn a_topic_that_does_less_than_it_seems_to_gets_a_warning() {
    let both = "publishers = ['a0']\nsubscribers = ['a1']";
    for (rules, keys, warning) in [
        (["", ""], both, None),
        (["", ""], "publishers = []", Some("has no publishers")),
        (["", ""], "subscribers = []", Some("has no subscribers")),
        (["may_send_to = []", ""], both, Some("a0 may not send to a1: the sender's")),
        (["", "may_receive_from = []"], both, Some("a0 may not send to a1: the recipient's")),
        (["may_send_to = []", ""], "publishers = ['a0']", None),
    ] {
        let topology = parse(&rules, &topic("t", keys)).unwrap();
        let found = topology.warnings().iter().find(|it| it.starts_with("the topic t "));
        assert_eq!(found.is_some(), warning.is_some(), "{keys}: {found:?}");
        assert!(found.zip(warning).is_none_or(|(found, words)| found.contains(words)), "{found:?}");
    }
}

#[test]
fn a_path_names_the_topics_that_make_it() {
    let rules = [
        "tier = 'untrusted'",
        "tier = 'supervisor'\n[[agent.inbox]]\nname = 'picky'\nmin_tier = 'internal'",
        "tier = 'supervisor'\nmay_receive_from = []",
    ];
    let topics = topic("news", "publishers = ['a0']")
        + &topic("picky", "publishers = ['a0']")
        + &topic("orders", "publishers = ['a1']\nsubscribers = ['a1']");
    let topology = parse(&rules, &topics).unwrap();
    let paths = Exposure::of(&topology).exposed_paths;
    assert_eq!(
        Vec::from_iter(paths.iter().map(ToString::to_string)),
        [
            "a0 (untrusted) -> a1 (supervisor), also by topic:news",
            "a0 (untrusted) -reply-> a2 (supervisor)"
        ]
    );
    assert_eq!(paths[0].topics, [["news"]]);
    let drawing = graph::agents(&topology);
    assert_eq!(drawing.matches("class=\"topic\"").count(), 1);
    assert!(drawing.contains("a0 to a1, also by topic:news"));
}
