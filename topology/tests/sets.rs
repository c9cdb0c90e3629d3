//! Files with several route sets.

use std::path::Path;

use mirrornet_common::{Name, Timestamp};
use mirrornet_topology::{CheckReport, RouteSet, SignatureStatus, Topology};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

const SETS: &str = r#"
    set = [{ name = "a", relays = ["r0", "r1", "r2"] }, { name = "b", relays = ["r3", "r4", "r5"] }]
"#;

fn relays(numbers: impl IntoIterator<Item = usize>, is_standby: impl Fn(usize) -> bool) -> String {
    let entry = |n| {
        let address = format!("r{n}.example.com:1");
        let standby = is_standby(n);
        format!(
            "[[relay]]\nname='r{n}'\naddress='{address}'\nkey='ed25519:{n:064x}'\nstandby={standby}\n"
        )
    };
    numbers.into_iter().map(entry).collect()
}

fn listed(kind: &str, name: usize, members: impl IntoIterator<Item = usize>) -> String {
    let members: Vec<_> = members.into_iter().map(|n| format!("r{n}")).collect();
    format!("[[{kind}]]\nname = '{kind}{name}'\nrelays = {members:?}\n")
}

/// Six voting relays and the spare r6, after `top`.
fn parse(top: &str) -> Result<Topology, String> {
    let text = format!("network = 'n'\nprotection = 'quorum'\n{top}\n{}", relays(0..7, |n| n == 6));
    Topology::parse(&text, "test").map_err(|error| error.to_string())
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// The current route set, then any previous one.
fn voting(set: &RouteSet) -> Vec<String> {
    let network = set.network();
    let names = |relays| network.names(relays).iter().map(Name::to_string).collect::<Vec<_>>();
    network.sets().iter().map(|set| names(set.members()).join(" ")).collect()
}

#[test]
fn each_set_gets_the_verdict_that_it_would_get_as_a_file_of_its_own() {
    let mut safe = 0;
    for seed in 0..300 {
        let mut rng = StdRng::seed_from_u64(seed);
        let sizes: Vec<usize> =
            (0..rng.random_range(1..10)).map(|_| rng.random_range(3..14)).collect();
        let mut all: Vec<usize> = (0..sizes.iter().sum()).collect();
        all.shuffle(&mut rng);
        let mut rest = &all[..];
        let sets: Vec<_> = sizes.iter().map(|&size| rest.split_off(..size).unwrap()).collect();
        let is_standby = |n| sets.iter().any(|set| set.len() % 2 == 0 && set[0] == n);
        let groups: Vec<Vec<usize>> = (0..rng.random_range(0..8))
            .map(|_| (0..all.len()).filter(|_| rng.random_bool(0.12)).collect())
            .collect();
        let top = format!("network = 'n'\n[tolerate]\ngroups = {}\n", rng.random_range(1..=2));
        let file = |keeps: &dyn Fn(&usize) -> bool| {
            let groups = groups.iter().enumerate();
            let groups =
                groups.map(|(n, all)| listed("group", n, all.iter().copied().filter(keeps)));
            top.clone()
                + &relays((0..all.len()).filter(keeps), is_standby)
                + &groups.collect::<String>()
        };
        let entries = sets.iter().enumerate().map(|(n, set)| listed("set", n, set.iter().copied()));
        let whole =
            Topology::parse(&(file(&|_| true) + &entries.collect::<String>()), "test").unwrap();

        let facts = |report: &CheckReport| {
            let mut report = report.clone();
            (report.set, report.sets, report.warnings) = Default::default();
            report
        };
        let report = whole.check();
        assert_eq!(report.sets.len(), sets.len());
        for (set, verdict) in sets.iter().zip(&report.sets) {
            let alone = Topology::parse(&file(&|n| set.contains(n)), "test").unwrap();
            assert_eq!(facts(verdict), facts(&alone.check()), "seed {seed}");
            assert!(
                (report.safe, report.groups_to_break) <= (verdict.safe, verdict.groups_to_break)
            );
        }
        assert_eq!(report.safe, report.sets.iter().all(|set| set.safe), "seed {seed}");
        assert_eq!(report.safe, whole.deploy(false).is_ok(), "seed {seed}");
        safe += usize::from(report.safe);
    }
    assert!((30..270).contains(&safe), "{safe} were safe");
}

#[test]
fn what_could_misplace_a_relay_or_an_agent_is_refused() {
    let agent = |more: &str| format!("{SETS}agent = [{{ name = 'bob', {more} }}]");
    let rotated = "previous = { relays = ['r0', 'r1', 'r2'], until = 2030-01-01 }";
    let moved = agent("home = 'a', previous_home = { set = 'b', until = 2030-01-01 }");
    let cases = [
        (SETS.replace("\"r3\"", "\"r2\""), "r2 is in set a too"),
        (SETS.replace("\"r1\"", "\"r0\""), "set a lists r0 twice"),
        (SETS.replace("\"r3\"", "\"r33\""), "the nearest name is \"r3\""),
        (SETS.replace(", \"r4\", \"r5\"", ""), "relay r4 is in no set"),
        (SETS.replace("\"b\"", "\"A\""), "differs only in letter case"),
        (
            SETS.replace(
                "\"r2\"] }, { name = \"b\", relays = [",
                "] }, { name = 'b', relays = ['r2', ",
            ),
            "in set a, 2 relays vote",
        ),
        (SETS.replace("}]", "}, { name = 'c', relays = ['r6'] }]"), "in set c, no relay votes"),
        (format!("{SETS}{rotated}"), "belongs in the set"),
        (SETS.replace("\"b\",", &format!("'b', {rotated},")), "r0 is in this set's `previous`"),
        (agent("tier = 'internal'"), "add `home = \"a\"`"),
        (agent("home = 'aa'"), "unknown set \"aa\"; the nearest name is \"a\""),
        (agent("set = 'a'"), "an agent names its `home`"),
        (moved.replace("set = 'b'", "set = 'a'"), "previous home is its home"),
        (moved.replace(", until = 2030-01-01", ""), "needs `until`"),
        (moved.replace("\"a\",", &format!("'a', {rotated},")), "while a is being rotated"),
    ];
    for (top, why) in cases {
        let error = parse(&top).unwrap_err();
        assert!(error.contains(why) && error.contains("line"), "{top}\n{error}");
    }
    let unsharded = "relay = [{ name = 'r' }]\nagent = [{ name = 'bob', home = 'a' }]";
    assert!(Topology::parse(unsharded, "test").unwrap_err().to_string().contains("no [[set]]"));
}

#[test]
fn sets_and_their_relays_have_limits() {
    let file = |sets: usize, k: usize, spares: usize| {
        let entries = (0..sets).map(|n| listed("set", n, n * k..(n + 1) * k));
        let text = relays(0..sets * k + spares, |n| n >= sets * k) + &entries.collect::<String>();
        Topology::parse(&format!("network = 'n'\n{text}"), "test").map_err(|it| it.to_string())
    };
    let largest = file(32, 31, 8).unwrap().deploy(false).unwrap();
    assert_eq!(largest.sets()[31].routes()[30].name, *"r991");
    assert!(file(64, 3, 61).is_ok());
    assert!(file(32, 31, 9).unwrap_err().contains("at most 1000 relays"));
    assert!(file(65, 3, 0).unwrap_err().contains("at most 64 sets"));
    assert!(file(2, 33, 0).unwrap_err().contains("at most 31"));
    assert!(file(2, 3, 62).unwrap_err().contains("spares included"));

    let moves = |count| {
        let pairs =
            (0..9).flat_map(|to| (0..9).map(move |from| (to, from))).filter(|(a, b)| a != b);
        let agents = pairs.take(count).map(|(to, from)| {
            let left = format!("{{ set = 'set{from}', until = 2030-01-01 }}");
            format!("[[agent]]\nname = 'a{to}{from}'\nhome = 'set{to}'\nprevious_home = {left}\n")
        });
        let text: String = (0..9).map(|n| listed("set", n, [n])).chain(agents).collect();
        Topology::parse(&(text + &relays(0..9, |_| false)), "test")
    };
    assert!(moves(64).is_ok());
    assert!(moves(65).unwrap_err().to_string().contains("64 pairs"));
}

#[test]
fn each_move_ends_at_its_own_deadline() {
    let moving = |name, day| {
        format!(
            "{{ name = '{name}', home = 'b', previous_home = {{ set = 'a', until = 1970-01-0{day} }} }}"
        )
    };
    let topology =
        parse(&format!("{SETS}agent = [{}, {}]", moving("x", 2), moving("y", 3))).unwrap();
    let x = name("x");
    let y = name("y");
    let day = 86_400_000;
    let at = |ms| topology.deploy_at(false, Timestamp(ms)).unwrap();
    let serves = |ms, relay, agent| at(ms).network_for(&name(relay)).misrouted(agent).is_none();
    assert_eq!(voting(at(day - 1).home_of(&x)), ["r3 r4 r5", "r0 r1 r2"]);
    assert_eq!(voting(at(day).home_of(&x)), ["r3 r4 r5"]);
    assert_eq!(voting(at(day).home_of(&y)), ["r3 r4 r5", "r0 r1 r2"]);
    assert!(serves(day - 1, "r0", &x) && !serves(day, "r0", &x) && serves(day, "r0", &y));
    assert!(serves(0, "r3", &x) && serves(day, "r3", &x) && serves(day, "r6", &x));
}

#[test]
fn the_first_file_with_route_sets_still_means_the_same_and_its_signature_holds() {
    let path = "../tests/fixtures/sharding-v1/topology.toml";
    let file = Topology::load(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    assert!(matches!(file.signature(), SignatureStatus::Intact(_)));
    let handed = Topology::from_revision(file.signed_revision().unwrap(), "handed").unwrap();
    for topology in [file, handed] {
        let deployment = topology.deploy_at(false, Timestamp(0)).unwrap();
        let home = |agent| voting(deployment.home_of(&name(agent)));
        assert_eq!(home("alice"), ["r1 r2 r3"]);
        assert_eq!(home("bob"), ["r1 r2 r3", "r4 r5 r6"]);
        assert_eq!(home("carol"), ["r8 r9 r10", "r8 r9 r7"]);
        assert!(deployment.set_of(&name("r11")).is_none());
    }
}
