//! Which topologies a node accepts, from its file and from other nodes, across restarts.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use mirrornet_common::{Revision, SecretKey, Timestamp};
use mirrornet_registry::{Options, Registry, RevisionStore};
use mirrornet_topology::{Draft, Topology, TopologyError, scaffold};
use tempfile::TempDir;

const OPERATOR: u8 = 1;
const OTHER: u8 = 2;
const NONE: [u8; 0] = [];

fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed([seed; 32])
}

fn tomorrow() -> Timestamp {
    Timestamp::from(SystemTime::now()) + Duration::from_secs(86_400)
}

/// Alice's directory.
struct Node {
    dir: TempDir,
    unsigned: String,
}

impl Node {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let relay = |n| (format!("r{n}").parse().unwrap(), format!("127.0.0.1:{n}"));
        scaffold(&dir, "lab", &[1, 2, 3].map(relay), 1, &["alice".parse().unwrap()], "").unwrap();
        let unsigned = fs::read_to_string(dir.path().join("topology.toml")).unwrap();
        Self { dir, unsigned }
    }

    fn file(&self) -> PathBuf {
        self.dir.path().join("topology.toml")
    }

    fn revision(&self, revision: u64) -> String {
        self.signed(revision, OPERATOR, tomorrow(), "")
    }

    fn signed(&self, revision: u64, by: u8, expires: Timestamp, more: &str) -> String {
        let path = self.dir.path().join("draft.toml");
        fs::write(&path, format!("revision = {}\n{}{more}", revision - 1, self.unsigned)).unwrap();
        let mut draft = Draft::open(&path).unwrap();
        draft.sign(&key(by), expires).unwrap();
        draft.save(true).unwrap();
        fs::read_to_string(path).unwrap()
    }

    fn start(&self, text: &str, pins: &[u8]) -> Result<Arc<Registry>, TopologyError> {
        fs::write(self.file(), text).unwrap();
        let options = Options {
            file: Some(self.file()),
            name: "alice".parse().unwrap(),
            state: None,
            pins: pins.iter().map(|&seed| key(seed).public()).collect(),
            allow_unsafe: false,
        };
        Registry::open(options, |_| Ok(())).map(|(registry, ())| registry)
    }

    #[track_caller]
    fn refuses(&self, text: &str, pins: &[u8], words: &str) {
        let error = self.start(text, pins).err().expect("it was accepted").to_string();
        assert!(error.contains(words), "{error}");
    }
}

fn parse_signed(text: &str) -> Revision {
    Topology::parse(text, "t").unwrap().signed_revision().unwrap().clone()
}

fn revision(registry: &Registry) -> u64 {
    registry.current().topology.revision().unwrap()
}

#[test]
fn pins_are_remembered_and_refuse_every_bad_file() {
    let node = Node::new();
    let second = node.revision(2);
    node.start(&second, &[OPERATOR]).unwrap();
    node.refuses(&node.unsigned, &NONE, "not signed");
    node.refuses(&format!("{second}[[agent]]\nname = 'eve'"), &NONE, "changed since");
    node.refuses(&node.signed(3, OTHER, tomorrow(), ""), &NONE, "not a pinned key");
    node.refuses(&node.signed(3, OPERATOR, Timestamp(1000), ""), &NONE, "expired");
    node.refuses(&node.revision(1), &NONE, "older than revision 2");
    node.refuses(&node.revision(1), &[OPERATOR, OTHER], "older than revision 2");
    let rival = node.signed(2, OPERATOR, tomorrow(), "[[group]]\nname = 'rival'\nrelays = ['r1']");
    node.refuses(&rival, &NONE, "a different revision 2");
    assert_eq!(revision(&node.start(&second, &NONE).unwrap()), 2);
}

#[test]
fn a_mistyped_pin_changes_nothing() {
    let node = Node::new();
    let first = node.revision(1);
    node.start(&first, &[OPERATOR]).unwrap();
    node.refuses(&first, &[OTHER], "not a pinned key");
    node.start(&first, &NONE).unwrap();
}

#[test]
fn a_node_without_pins_runs_any_file_and_takes_nothing() {
    let node = Node::new();
    let registry = node.start(&node.signed(1, OPERATOR, Timestamp(1000), ""), &NONE).unwrap();
    registry.install(parse_signed(&node.revision(2)));
    assert_eq!(revision(&registry), 1);
    assert!(registry.current().admission_rules(&"r1".parse().unwrap()).expired.is_none());
    assert!(!node.dir.path().join("state").exists());
}

#[test]
fn a_fetched_revision_outlives_the_process_and_its_file() {
    let node = Node::new();
    let first = node.revision(1);
    let third = node.revision(3);
    node.start(&first, &[OPERATOR]).unwrap().install(parse_signed(&third));
    assert_eq!(revision(&node.start(&first, &NONE).unwrap()), 3);
    assert_eq!(revision(&node.start(&node.revision(2), &NONE).unwrap()), 3);
    node.refuses(&first, &NONE, "older than revision 3");
    let current = node.start(&third, &NONE).unwrap().current();
    assert!(current.topology.key_path(&"alice".parse().unwrap()).exists());
}

#[test]
fn an_offer_must_be_newer_pinned_unexpired_safe_and_of_this_network() {
    let node = Node::new();
    let mut elsewhere = Node::new();
    elsewhere.unsigned = node.unsigned.replace("\"lab\"", "\"other\"");
    let registry = node.start(&node.revision(2), &[OPERATOR]).unwrap();
    let mut forged = parse_signed(&node.revision(3));
    forged.text = parse_signed(&node.revision(4)).text;
    let unsafe_group = "[[group]]\nname = 'all'\nrelays = ['r1', 'r2']";
    for offer in [
        parse_signed(&node.revision(1)),
        parse_signed(&node.signed(
            2,
            OPERATOR,
            tomorrow(),
            "[[group]]\nname = 'rival'\nrelays = ['r1']",
        )),
        parse_signed(&node.signed(3, OTHER, tomorrow(), "")),
        parse_signed(&node.signed(3, OPERATOR, Timestamp(1000), "")),
        parse_signed(&node.signed(3, OPERATOR, tomorrow(), unsafe_group)),
        parse_signed(&elsewhere.revision(3)),
        forged,
    ] {
        let before = registry.current();
        registry.install(offer.clone());
        assert!(Arc::ptr_eq(&before, &registry.current()) && !registry.wants(&offer.manifest));
    }
    registry.install(parse_signed(&node.revision(5)));
    assert_eq!(revision(&registry), 5);
}

#[test]
fn one_process_cannot_set_another_back() {
    let node = Node::new();
    let first = node.revision(1);
    let [one, other] = [(); 2].map(|()| node.start(&first, &[OPERATOR]).unwrap());
    one.install(parse_signed(&node.revision(3)));
    other.install(parse_signed(&node.revision(2)));
    assert_eq!(revision(&other), 3);
    assert_eq!(revision(&node.start(&first, &NONE).unwrap()), 3);
}

#[test]
fn an_operator_key_is_replaced_with_an_overlap_and_the_file_untouched() {
    let node = Node::new();
    let first = node.revision(1);
    let both = node.start(&first, &[OPERATOR, OTHER]).unwrap();
    both.install(parse_signed(&node.signed(2, OTHER, tomorrow(), "")));
    let registry = node.start(&first, &[OTHER]).unwrap();
    registry.install(parse_signed(&node.revision(3)));
    assert_eq!(revision(&registry), 2);
}

#[test]
fn unpinning_a_stolen_key_undoes_what_it_signed() {
    let node = Node::new();
    let stolen = node.start(&node.revision(1), &[OPERATOR]).unwrap();
    stolen.install(parse_signed(&node.revision(i64::MAX as u64)));
    let registry = node.start(&node.signed(2, OTHER, tomorrow(), ""), &[OTHER]).unwrap();
    assert_eq!(revision(&registry), 2);
}

#[test]
fn a_bad_reload_keeps_the_topology_in_force() {
    let node = Node::new();
    let registry = node.start(&node.revision(2), &[OPERATOR]).unwrap();
    for text in ["relay = ", &node.unsigned, &node.revision(1)] {
        fs::write(node.file(), text).unwrap();
        assert!(registry.reload().is_err());
        assert_eq!(revision(&registry), 2);
    }
    fs::write(node.file(), node.revision(3)).unwrap();
    registry.reload().unwrap();
    node.refuses(&node.revision(2), &NONE, "older than revision 3");
}

#[test]
fn a_damaged_record_is_not_taken_for_none() {
    let node = Node::new();
    node.start(&node.revision(1), &[OPERATOR]).unwrap();
    let path = node.dir.path().join("state/alice/registry.toml");
    let whole = fs::read_to_string(&path).unwrap();
    for damaged in ["", &whole[..whole.len() / 2], &whole.replace("127.0.0.1:2", "127.0.0.1:9")] {
        fs::write(&path, damaged).unwrap();
        node.refuses(&node.unsigned, &NONE, "damaged");
    }
    fs::write(&path, "version = 2").unwrap();
    node.refuses(&node.unsigned, &NONE, "newer release");
}
