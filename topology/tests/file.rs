//! What the file accepts, refuses and warns about.

use std::time::Duration;

use mirrornet_common::Protection;
use mirrornet_common::{Cloak, Limits};
use mirrornet_topology::{Topology, keyfile};

const ONE: &str = "[[relay]]\nname = 'r1'\n";

fn parse(text: &str) -> Topology {
    Topology::parse(text, "t.toml").unwrap()
}

#[track_caller]
fn refused(text: &str, line: impl Into<Option<usize>>, says: &str) {
    let error = Topology::parse(text, "t.toml").unwrap_err();
    assert!(error.to_string().contains(says), "{error}");
    assert_eq!(error.line(), line.into(), "{error}");
    assert!(!error.is_unsafe());
}

fn key(n: usize) -> String {
    format!("key = 'ed25519:{n:064x}'\n")
}

/// Relays `r1` onwards, of four lines each.
fn relays(addresses: &[&str]) -> String {
    let entry =
        |(address, n)| format!("[[relay]]\nname = 'r{n}'\naddress = '{address}'\n{}", key(n));
    addresses.iter().zip(1..).map(entry).collect()
}

fn three() -> String {
    relays(&["127.0.0.1:1", "[::1]:1", "r3.example.com:1"])
}

#[test]
fn an_error_shows_the_line_and_the_nearest_name() {
    let error = Topology::parse("[[relay]]\nname = 'r1'\nadress = 'a:1'", "t.toml").unwrap_err();
    assert_eq!(
        error.to_string(),
        "t.toml, line 3: unknown key \"adress\" here; the nearest valid one is `address`\n    \
         3 | adress = 'a:1'"
    );
    let group = "[[group]]\nname = 'g'\nrelays = [\n'r1',\n'R2',\n]";
    refused(&(three() + group), 17, "unknown relay \"R2\"; the nearest name is \"r2\"");
    refused("[[groups]]\nname = 'g'", 1, "did you mean `group`");
}

#[test]
fn a_key_in_the_wrong_table_is_told_where_it_goes() {
    refused("ttl = '1h'", 1, "belongs in [limits]");
    refused(&format!("{ONE}max_message = 1"), 3, "belongs in [limits]");
    refused("[limits]\ncrashes = 1", 2, "belongs in [tolerate]");
    refused(&format!("{ONE}protection = 'sealed'"), 3, "belongs at the top");
}

#[test]
fn malformed_entries_are_refused() {
    refused("\n[[relay]\n", 2, "not valid TOML");
    refused("version = 2\nnovelty = true", 1, "only `version = 1`");
    refused("[relay]\nname = 'r1'", 1, "[[relay]]");
    refused("\n[[relay]]\naddress = 'a:1'", 2, "needs `name`");
    refused("[[relay]]\nname = '../r1'", 2, "not a valid name");
    refused(&format!("{ONE}standby = 'yes'"), 3, "true or false");
    refused(&format!("{ONE}key = 'ed25519:00'"), 3, "64 hex digits");
    refused(&format!("{ONE}[[group]]\nname = 'g'"), 3, "needs `relays`");
    refused(&format!("{ONE}[[group]]\nname = 'g'\nrelays = ['r1', 'r1']"), 5, "twice");
    refused("protection = 'none'", 1, "\"sealed\"");
    refused("network = ' '", 1, "not blank");
    refused("[tolerate]\ngroups = -1", 2, "from 0 to 31");
    refused(&format!("a = {}", "[".repeat(100_000)), 1, "not valid TOML");
}

#[test]
fn an_unknown_tier_or_recipient_is_refused() {
    refused("[[agent]]\nname = 'a'\ntier = 'trusted'", 3, "is not a tier");
    refused("[[agent]]\nname = 'a'\nmay_send_to = ['b']", 3, "unknown agent");
}

#[test]
fn the_voting_relays_are_an_odd_number_up_to_31() {
    let many = |n| (0..n).map(|n| format!("[[relay]]\nname = 'r{n}'\n")).collect::<String>();
    refused("", None, "no relay votes");
    refused(&many(4), None, "mark one `standby = true`");
    refused(&many(33), None, "at most 31");
    refused(&many(65), 129, "at most 64 relays");
    assert_eq!(parse(&(many(32) + "standby = true")).check().k, 31);
}

#[test]
fn a_name_or_a_key_is_used_once() {
    let groups = |a, b| {
        format!("{ONE}[[group]]\nname = '{a}'\nrelays = []\n[[group]]\nname = '{b}'\nrelays = []")
    };
    refused(&ONE.repeat(2), 4, "already used on line 2");
    refused(&format!("{ONE}[[relay]]\nname = 'R1'"), 4, "only in letter case");
    refused(&format!("{ONE}[[agent]]\nname = 'r1'"), 4, "already used");
    refused(&groups("Zürich", "ZÜRICH"), 7, "only in letter case");
    refused(&groups("cloud a", "cloud  a "), 7, "spacing");
    for second in ["relay", "agent"] {
        let text = format!("{ONE}{0}[[{second}]]\nname = 'x'\n{0}", key(7));
        refused(&text, 6, "x has the same key as r1 on line 3");
    }
}

#[test]
fn one_address_is_found_under_any_spelling() {
    for pair in [
        ["a.example.com:1", "A.Example.COM.:01"],
        ["[2001:db8::1]:1", "[2001:DB8:0:0:0:0:0:1]:1"],
        ["192.0.2.1:1", "[::ffff:192.0.2.1]:1"],
        ["localhost:1", "127.0.0.1:1"],
        ["[::1]:1", "localhost:1"],
    ] {
        refused(&relays(&pair), 7, "r2 has the same address as r1");
    }
    for bad in ["a", "a:", ":1", "a:0", "a:65536", "::1:1", "quic://a:1", "0.0.0.0:1", "127.1:1"] {
        refused(&relays(&[bad]), 3, "is not a relay's address");
    }
}

#[test]
fn errors_neither_repeat_a_secret_nor_act_on_a_terminal() {
    let secret = keyfile::generate().to_file_text();
    let digits = secret.trim().rsplit(':').next().unwrap();
    for text in [format!("{ONE}key = '{}'", secret.trim()), secret.to_string()] {
        let error = Topology::parse(&text, "t.toml").unwrap_err().to_string();
        assert!(!error.contains(&digits[..16]), "{error}");
    }
    let error = Topology::parse("\"\\u001b[2J\" = 1 # \u{9b}", "t.toml").unwrap_err().to_string();
    assert!(!error.contains(['\x1b', '\u{9b}']), "{error:?}");
    let report = parse(&format!("{ONE}[[group]]\nname = \"\\u001b\"\nrelays = ['r1']")).check();
    assert!(report.to_string().contains(r#""\u{1b}" (r1)"#), "{report}");
}

#[test]
fn oversights_are_warned_about() {
    let shared = relays(&["a.example.com:1", "A.example.com:2", "b.example.com:1"]);
    let apart = "[[group]]\nname = 'x'\nrelays = ['r1']\n[[group]]\nname = 'y'\nrelays = ['r2']";
    let topology = parse(&format!("{shared}{apart}"));
    let [alone, host] = topology.warnings() else { panic!("{:?}", topology.warnings()) };
    assert!(alone.starts_with("r3 is in no group"));
    assert!(host.starts_with("r1 and r2 are on one host, a.example.com"));

    let together = apart.replace("'r2'", "'r1', 'r2', 'r3'");
    assert!(parse(&format!("{shared}{together}")).warnings().is_empty());
    assert_eq!(parse(&relays(&["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"])).warnings().len(), 1);
    assert!(parse(&format!("{ONE}[limits]\nconnections = 9")).warnings()[1].contains("use up"));
}

#[test]
fn every_limit_can_be_set() {
    let text = "[limits]\ngrace = '0s'\ngap_wait = '250ms'\nttl = '1h'\nmax_ttl = '2d'\n\
        max_skew = '1m 30s'\nmax_message = '1KiB'\nmailbox_rounds = 2\nmailbox_bytes = 8_000\n\
        relay_rounds = 3\nrelay_bytes = '1 MB'\nvolatile_bytes = '1.5KiB'\nrate = 4\n\
        connections = 6\nagent_connections = 5\n";
    let expected = Limits {
        grace: Duration::ZERO,
        gap_wait: Duration::from_millis(250),
        ttl: Duration::from_secs(3600),
        max_ttl: Duration::from_secs(172_800),
        max_skew: Duration::from_secs(90),
        max_message: 1024,
        mailbox_rounds: 2,
        mailbox_bytes: 8000,
        relay_rounds: 3,
        relay_bytes: 1_000_000,
        volatile_bytes: 1536,
        rate: 4,
        connections: 6,
        agent_connections: 5,
    };
    assert_eq!(*parse(&format!("{text}{ONE}")).limits(), expected);
    assert_eq!(*parse(&format!("[limits]\n{ONE}")).limits(), Limits::default());
}

#[test]
fn limits_that_cannot_work_are_refused() {
    for (limit, says) in [
        ("grace = 1", "with its unit"),
        ("ttl = '0s'", "from 1ms"),
        ("ttl = '31d'", "longer than `max_ttl`"),
        ("max_ttl = '1h'", "longer than `max_ttl`"),
        ("max_message = '2GiB'", "to 1.0 GiB"),
        ("max_message = 'lots'", "a size"),
        ("rate = 0", "from 1 to"),
        ("mailbox_rounds = 256", "raise it to 257"),
        ("mailbox_bytes = '64MiB'", "no room for one message"),
        ("relay_bytes = '64MiB'", "no room for one message"),
    ] {
        refused(&format!("[limits]\n{limit}\n{ONE}"), 2, says);
    }
}

#[test]
fn a_deployment_has_the_route_set_and_every_agent() {
    let standby =
        "network = 'n'\nprotection = 'quorum'\n[[relay]]\nname = 'spare'\nstandby = true\n";
    let agents = format!("[[agent]]\nname = 'bob'\n[[agent]]\nname = 'alice'\n{}", key(9));
    let deployment = parse(&format!("{standby}{}{agents}", three())).deploy(false).unwrap();
    let network = deployment.network();
    assert_eq!(network.names(network.quorum.members()), ["r1", "r2", "r3"]);
    assert_eq!(deployment.sets()[0].routes()[1].address, "[::1]:1");
    assert_eq!(network.agents.len(), 2);
    assert_eq!(deployment.agent_keys().values().cloned().collect::<Vec<_>>(), ["alice"]);
}

#[test]
fn allowing_an_unsafe_topology_excuses_nothing_else() {
    let group = "[[group]]\nname = 'cloud'\nrelays = ['r1', 'r3']";
    let topology = parse(&format!("network = 'n'\n{}{group}", three()));
    let error = topology.deploy(false).unwrap_err();
    assert!(error.is_unsafe() && error.to_string().contains("\"cloud\" (r1, r3)"), "{error}");
    topology.deploy(true).unwrap();

    let sealed = format!("network = 'n'\nprotection = 'sealed'\n{}", three());
    assert_eq!(parse(&sealed).deploy(true).unwrap().network().protection, Protection::Sealed);
    for (text, says) in [
        (format!("{sealed}[[agent]]\nname = 'alice'"), "agent alice needs a `key`"),
        (format!("{sealed}[[agent]]\nname = 'alice'\n{}", key(0x80)), "too weak"),
        (
            format!("network = 'n'\n{}[[agent]]\nname = 'alice'", three()),
            "add the line `protection = \"quorum\"`",
        ),
        (three(), "add `network"),
        (format!("network = 'n'\n{ONE}"), "line 3: relay r1 votes, so it needs an `address`"),
        (format!("network = 'n'\n{ONE}address = 'a:1'"), "needs a `key`"),
    ] {
        let error = parse(&text).deploy(true).unwrap_err();
        assert!(!error.is_unsafe() && error.to_string().contains(says), "{error}");
    }
}

#[test]
fn a_cloak_is_read_and_needs_sealed() {
    let cloak = |mode: &str, keys: &str| {
        format!("network = 'n'\nprotection = '{mode}'\n[cloak]\n{keys}\n{}", three())
    };
    let topology = parse(&cloak("sealed", "padding = '4KiB'\njitter = '20ms'\ncover = '1s'"));
    let jitter = Duration::from_millis(20);
    let cover = Some(Duration::from_secs(1));
    assert_eq!(
        topology.deploy(true).unwrap().network().cloak,
        Cloak { padding: 4096, jitter, cover }
    );
    let warns =
        |topology: Topology| topology.warnings().iter().any(|w| w.contains("`cover` fills"));
    assert!(!warns(topology) && warns(parse(&cloak("sealed", "padding = 256\ncover = '10ms'"))));

    refused(&cloak("signed", "jitter = '1s'"), 3, "it needs `protection = \"sealed\"`");
    refused(&cloak("sealed", "cover = '1s'"), 4, "`cover` needs `padding`");
    refused(&cloak("sealed", "padding = '1MiB'"), 4, "from 256 bytes to 256.0 KiB");
    refused(&cloak("sealed", "jitter = 5"), 4, "a duration with its unit");
    refused(&cloak("sealed", "cover = '1s'\njitter = '2s'\npadding = 256"), 4, "more than `cover`");
    refused(&cloak("sealed", "padding = 256\n[limits]\nmailbox_bytes = 67200000"), 4, "no room");
    refused(&format!("padding = 256\n{ONE}"), 1, "belongs in [cloak]");
}

#[test]
fn the_budget_for_memory_grows_with_the_agents() {
    let agent = |n| {
        let card = "card = { version = '1.4.2', expires = 2030-06-01 }";
        format!("\n[[agent]]\nname = 'a{n}'\nkey = 'ed25519:{n:064x}'\n{card}\n")
    };
    let agents: String = (0..30_000).map(agent).collect();
    assert_eq!(parse(&format!("{ONE}{agents}")).agents().len(), 30_000);
}
