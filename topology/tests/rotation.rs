//! The previous route set in the file, and the choice of standbys.

use std::fs;

use mirrornet_common::{Name, Timestamp};
use mirrornet_topology::{Draft, Plan, Rotation, Topology};

const UNTIL: Timestamp = Timestamp(4_102_444_800_000);
const PREVIOUS: &str = "[previous]\nrelays = ['r1', 'r2', 'r3']\nuntil = 2100-01-01T00:00:00Z\n";

#[test]
fn a_deployment_has_both_sets_until_the_deadline() {
    let topology = parse(&(pool("rvvvs") + PREVIOUS));
    let deployment = topology.deploy_at(false, Timestamp(UNTIL.0 - 1)).unwrap();
    let network = deployment.network();
    let sets: Vec<_> = network.sets().iter().map(|set| network.names(set.members())).collect();
    assert_eq!(sets, [["r2", "r3", "r4"], ["r2", "r3", "r1"]]);
    assert_eq!(deployment.sets()[0].routes()[3].address, "127.0.0.1:1");
    assert_eq!(topology.deploy_at(false, UNTIL).unwrap().sets()[0].routes().len(), 3);
}

#[test]
fn the_previous_set_must_pass_the_check_by_itself() {
    let topology = parse(&(pool("rvvv") + &group("old", "'r1', 'r2'") + PREVIOUS));
    let report = topology.check();
    assert!(!report.safe && report.worst_case == 1);
    assert_eq!(report.previous.as_ref().unwrap().report.worst_case, 2);
    assert!(report.to_string().contains("until 2100-01-01T00:00:00Z, is unsafe"), "{report}");
    assert!(topology.deploy(false).unwrap_err().is_unsafe());
}

#[test]
fn a_previous_set_that_makes_no_sense_is_refused() {
    let cases = [
        ("'r3']", "'r9']", "unknown relay \"r9\""),
        ("'r3']", "'r2']", "lists r2 twice"),
        (", 'r3']", "]", "lists 2 relays"),
        ("until", "#", "needs `until`"),
        ("until", "untill", "`until`"),
        ("retired = true", "retired = true\nstandby = true", "both a standby and retired"),
    ];
    for (good, bad, words) in cases {
        let text = (pool("rvvv") + PREVIOUS).replace(good, bad);
        let error = Topology::parse(&text, "test").unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_standby_comes_from_outside_every_group_of_the_retired_relay() {
    let groups = group("cloud", "'r1', 'r4'") + &group("region", "'r1', 'r5'");
    assert_eq!(choose(&(pool("vvvsss") + &groups), &["r1"]).unwrap().promoted, ["r6"]);
    let error = choose(&(pool("vvvss") + &groups), &["r1"]).unwrap_err();
    assert!(error.contains("r5 shares the group \"region\" with r1"), "{error}");
}

#[test]
fn the_standbys_that_pass_the_check_together_are_chosen() {
    let groups = group("a", "'r3', 'r4'") + &group("b", "'r5', 'r6'");
    let rotation = choose(&(pool("vvvssss") + &groups), &["r1", "r2"]).unwrap();
    assert_eq!(rotation.promoted, ["r5", "r7"]);
    assert!(rotation.report.safe);
    assert!(!choose(&(pool("vvvs") + &group("a", "'r3', 'r4'")), &["r1"]).unwrap().report.safe);
}

#[test]
fn a_retired_relay_is_never_picked_again() {
    assert!(choose(&pool("rvvv"), &["r2"]).unwrap_err().contains("the topology has 0"));
    assert!(choose(&pool("rvvvs"), &["r1"]).unwrap_err().contains("retired already"));
    let topology = parse(&(pool("rvvv") + &group("a", "'r2', 'r3'")));
    assert_eq!(Plan::new(&topology, None, None).unwrap().voting, ["r2", "r3", "r4"]);
}

#[test]
fn writing_a_rotation_keeps_the_comments() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("topology.toml");
    let text = pool("vvvs");
    fs::write(&path, text.replace("name = 'r1'", "name = 'r1' # in the cellar")).unwrap();
    let mut draft = Draft::open(&path).unwrap();
    draft.rotate(&choose(&text, &["r1"]).unwrap(), Some(UNTIL)).unwrap();
    let saved = draft.save(false).unwrap();
    assert_eq!(saved.relays(), parse(&pool("rvvv")).relays());
    assert_eq!(saved.check(), parse(&(pool("rvvv") + PREVIOUS)).check());
    assert!(fs::read_to_string(path).unwrap().contains("# in the cellar"));
}

/// Relays from `r1` on, each voting, standby or retired by its letter.
fn pool(roles: &str) -> String {
    let relay = |(n, role): (usize, char)| {
        let role = match role {
            's' => "standby = true\n",
            'r' => "retired = true\n",
            _ => "",
        };
        let key = format!("ed25519:{n:064}");
        format!("[[relay]]\nname = 'r{n}'\naddress = '127.0.0.1:{n}'\nkey = '{key}'\n{role}")
    };
    "network = 'test'\n".to_owned() + &(1..).zip(roles.chars()).map(relay).collect::<String>()
}

fn group(name: &str, relays: &str) -> String {
    format!("[[group]]\nname = '{name}'\nrelays = [{relays}]\n")
}

fn parse(text: &str) -> Topology {
    Topology::parse(text, "test").unwrap()
}

fn choose(text: &str, retire: &[&str]) -> Result<Rotation, String> {
    let retire: Vec<Name> = retire.iter().map(|name| name.parse().unwrap()).collect();
    Rotation::choose(&parse(text), &retire, |_| None).map_err(|error| error.to_string())
}
