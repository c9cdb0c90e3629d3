//! The `compression` key.

use mirrornet_topology::{Topology, TopologyError, keyfile};

fn compresses(top: &str, tables: &str) -> Result<bool, TopologyError> {
    let key = keyfile::generate().public();
    let relay = format!("[[relay]]\nname = 'r1'\naddress = '127.0.0.1:4433'\nkey = '{key}'");
    let text = format!("version = 1\nnetwork = 'n'\n{top}\n{tables}\n{relay}");
    Ok(Topology::parse(&text, "topology.toml")?.deploy(true)?.network().compress)
}

#[test]
fn nothing_is_compressed_unless_the_topology_asks() {
    assert!(!compresses("", "").unwrap());
    assert!(!compresses("protection = 'sealed'", "").unwrap());
    assert!(!compresses("compression = 'none'", "").unwrap());
    assert!(compresses("compression = 'lz4'", "").unwrap());
}

#[test]
fn an_unknown_method_and_compression_beside_padding_are_refused() {
    let unknown = compresses("compression = true", "").unwrap_err().to_string();
    assert!(unknown.contains(r#""none" or "lz4""#), "{unknown}");
    let top = "protection = 'sealed'\ncompression = 'lz4'";
    let padded = compresses(top, "[cloak]\npadding = '4KiB'").unwrap_err().to_string();
    assert!(padded.contains("use one or the other"), "{padded}");
}
