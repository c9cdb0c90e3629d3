//! Files that the first release with signed topologies wrote, which every later one must open.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mirrornet_common::{Name, SecretKey};
use mirrornet_registry::{Keys, Options, Registry};
use mirrornet_topology::{SignatureStatus, Topology, TopologyError, keyfile};

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/registry-v1").join(path)
}

#[test]
fn a_signature_still_verifies() {
    let signature = Topology::load(fixture("topology.toml")).unwrap().signature();
    assert_eq!(signature, SignatureStatus::Intact(SecretKey::from_seed([1; 32]).public()));
}

#[test]
fn a_node_still_has_its_pins_its_revision_and_its_keys() {
    let dir = tempfile::tempdir().unwrap();
    let alice: Name = "alice".parse().unwrap();
    fs::copy(fixture("state/alice/registry.toml"), dir.path().join("registry.toml")).unwrap();
    // A checkout does not keep a key file's mode.
    for file in ["alice.key", "alice.key.earlier-1"] {
        let key = fs::read_to_string(fixture("keys").join(file)).unwrap().parse().unwrap();
        keyfile::create(dir.path().join(file), &key).unwrap();
    }
    let options = Options {
        file: Some(fixture("topology.toml")),
        name: alice.clone(),
        state: Some(dir.path().into()),
        pins: [].into(),
        allow_unsafe: false,
    };
    let (registry, ()) = Registry::open(options, |_| Ok::<_, TopologyError>(())).unwrap();
    let current = registry.current();
    assert!(current.is_pinned);
    assert_eq!(current.topology.revision(), Some(2));
    assert_eq!(
        current.admission_rules(&"r1".parse().unwrap()).cards[&alice].version.as_deref(),
        Some("2.0")
    );

    let held = keyfile::read_all(dir.path().join("alice.key")).unwrap();
    let ring = Keys::choose(&current, &alice, &held).unwrap().ring;
    let listed = &current.deployment.network().keys[&alice];
    assert!(ring.iter().map(SecretKey::public).eq(listed.iter().copied()));
}
