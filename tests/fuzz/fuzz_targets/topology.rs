//! Topology files, names, addresses and keys. Nothing here opens a file or resolves a host.

#![cfg_attr(not(test), no_main)]

use mirrornet_common::{Address, AddressExt, Name, PublicKey, SecretKey};
use mirrornet_topology::Topology;

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    if let Ok(name) = text.parse::<Name>() {
        assert_eq!(name, text);
    }
    if let Ok(address) = text.parse::<Address>() {
        assert_eq!(address.to_string(), text);
        let file = address.file_name();
        assert!(!file.contains('/') && !file.starts_with('.') && file.len() < 256);
    }
    if let Ok(key) = text.parse::<PublicKey>() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    if let Ok(key) = text.parse::<SecretKey>() {
        assert_eq!(key.to_file_text().parse::<SecretKey>().unwrap().seed(), key.seed());
    }
    let shown = match Topology::parse(text, "fuzz") {
        Ok(topology) => {
            let report = topology.check();
            assert_eq!(report.k, 2 * report.t + 1);
            assert!(report.worst_case <= report.k);
            assert!(!report.safe || report.worst_case <= report.t);
            report.to_string()
        }
        Err(error) => error.to_string(),
    };
    // The file may be somebody else's, and what is said of it goes to a terminal.
    assert!(!shown.chars().any(|c| c.is_control() && c != '\n'), "{shown:?}");
}
