//! `mirror topology audit`, on recorded histories.

use std::fs;

use mirrornet_harness::{copy_fixture, mirror};
use serde_json::json;

/// Alice's history, in which r3 and r4 fail together.
const HISTORY: &str = "history-v1";

#[test]
fn the_first_format_of_history_is_audited_and_the_group_that_is_offered_can_be_pasted() {
    let dir = copy_fixture(HISTORY);
    let audit = |more| mirror(dir.path(), "topology audit").args(more);
    let found = audit("--json").exits(4).says("damaged").json().remove(0);
    assert_eq!(found["groups"][0]["relays"], json!(["r3", "r4"]));
    assert_eq!((&found["watchers"], &found["safe"]), (&json!(2), &json!(true)));
    assert!(found["cut_off_seconds"].as_u64().unwrap() > 0);
    audit("state/alice --since 1h").exits(3).prints("nothing is on record");
    assert!(!audit("--since 1h --json").exits(3).text().contains("-0.0"));

    let text = audit("").exits(4).text();
    let group = text[text.find("[[group]]").unwrap()..].split("\n\n").next().unwrap();
    let topology = dir.path().join("topology.toml");
    let first = fs::read_to_string(&topology).unwrap();
    fs::write(&topology, format!("{first}\n{group}\n")).unwrap();
    audit("").exits(0).prints("Nothing found").prints("no proof of independence");
    fs::write(&topology, format!("{first}\n[tolerate]\ncrashes = 1\n")).unwrap();
    audit("").exits(4).prints("unsafe");
    assert_eq!(audit("--json").exits(4).json()[0]["safe"], false);
    fs::write(&topology, first.replace("example", "other")).unwrap();
    audit("").exits(2).says("another network");
}

#[test]
fn a_useless_history_stops_the_audit_only_if_it_was_named_or_there_is_no_other() {
    let dir = copy_fixture(HISTORY);
    let audit = |more| mirror(dir.path(), "topology audit").args(more);
    let topology = dir.path().join("topology.toml");
    let listed = fs::read_to_string(&topology).unwrap();
    fs::write(&topology, listed.replace("agent = [", "agent = [{ name = 'zoe' }, ")).unwrap();
    let [ours, theirs] =
        ["alice", "zoe"].map(|name| dir.path().join(format!("state/{name}/status-history.jsonl")));
    fs::create_dir_all(&theirs).unwrap();
    audit("").exits(4).says("zoe");
    fs::remove_dir(&theirs).unwrap();

    let foreign = fs::read_to_string(&ours).unwrap().replace("example", "other");
    for useless in [&foreign[..], r#"{"version":1,"netw"#] {
        fs::write(&theirs, useless).unwrap();
        audit("").exits(4).says("zoe").prints("r3 and r4 fail together");
        audit("state/alice state/zoe").exits(2).says("zoe");
    }
    fs::remove_file(&ours).unwrap();
    audit("").exits(2).says("zoe");
}
