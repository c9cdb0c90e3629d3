//! Topologies and keys as files.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use mirrornet_common::Name;
use mirrornet_topology::{Topology, TopologyError, keyfile, scaffold};
use tempfile::tempdir;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn init(dir: &Path, k: usize, extra: &str) -> Result<Topology, TopologyError> {
    let relay = |n| (name(&format!("r{n}")), format!("127.0.0.1:{n}"));
    let relays: Vec<_> = (1..=k).map(relay).collect();
    scaffold(dir, "it's a \"test\"", &relays, 1, &[name("alice"), name("bob")], extra)
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_new_topology_deploys_without_warnings_and_its_keys_match() {
    for k in [1, 3, 5] {
        let dir = tempdir().unwrap();
        init(&dir.path().join("a/b"), k, "protection = 'quorum'\n[limits]\nrate = 7").unwrap();
        let topology = Topology::load(dir.path().join("a/b/topology.toml")).unwrap();
        assert!(topology.warnings().is_empty());
        assert_eq!(
            (topology.limits().rate, topology.check().tolerate.groups),
            (7, usize::from(k > 1))
        );
        assert_eq!(topology.state_dir(&name("bob")), dir.path().join("a/b/state/bob"));

        let deployment = topology.deploy(false).unwrap();
        let relays = deployment.sets()[0].routes().iter().map(|route| (&route.key, &route.name));
        for (key, name) in relays.chain(deployment.agent_keys()) {
            let path = topology.key_path(name);
            assert_eq!(keyfile::read(&path).unwrap().public(), *key);
            assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
        }
    }
}

#[test]
fn a_refused_scaffold_changes_nothing() {
    let dir = tempdir().unwrap();
    assert!(init(&dir.path().join("even"), 4, "").unwrap_err().to_string().contains("odd"));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

    let key = keyfile::generate();
    let path = dir.path().join("keys/bob.key");
    keyfile::create(&path, &key).unwrap();
    assert!(init(dir.path(), 3, "").unwrap_err().to_string().contains("bob.key: the file exists"));
    assert!(keyfile::create(&path, &keyfile::generate()).is_err());
    assert_eq!(keyfile::read(&path).unwrap().public(), key.public());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(fs::read_dir(dir.path().join("keys")).unwrap().count(), 1);
}

#[test]
fn files_saved_on_windows_load_unless_they_are_utf16() {
    let dir = tempdir().unwrap();
    let clean = init(dir.path(), 3, "").unwrap();
    let paths = [dir.path().join("topology.toml"), clean.key_path(&name("r1"))];
    let texts = paths.each_ref().map(|path| fs::read_to_string(path).unwrap());
    let save = |encode: &dyn Fn(&str) -> Vec<u8>| {
        paths.iter().zip(&texts).for_each(|(path, text)| fs::write(path, encode(text)).unwrap());
        (Topology::load(&paths[0]), keyfile::read(&paths[1]))
    };

    let (topology, key) = save(&|text| format!("\u{feff}{text}\n\n").replace('\n', "\r\n").into());
    assert_eq!(topology.unwrap().relays(), clean.relays());
    assert_eq!(Some(key.unwrap().public()), clean.relays()[0].key);

    for mark in ["\u{feff}", ""] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let (topology, key) =
                save(&|text| [mark, text].concat().encode_utf16().flat_map(order).collect());
            for error in [topology.unwrap_err().to_string(), key.unwrap_err().to_string()] {
                assert!(error.contains("UTF-16, and it must be UTF-8"), "{error}");
            }
        }
    }
}

#[test]
fn a_key_that_others_can_read_is_refused() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("a.key");
    keyfile::create(&path, &keyfile::generate()).unwrap();
    for mode in [0o640, 0o604] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        assert!(keyfile::read(&path).unwrap_err().to_string().contains("chmod 600"));
    }
}

#[test]
fn a_huge_or_missing_file_is_refused() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("huge");
    assert!(Topology::load(&path).unwrap_err().to_string().contains("`mirror init`"));
    fs::File::create(&path).unwrap().set_len(1 << 32).unwrap();
    assert!(Topology::load(&path).unwrap_err().to_string().contains("limit of 16.0 MiB"));
    assert!(keyfile::read(&path).unwrap_err().to_string().contains("limit of 4.0 KiB"));
}
