//! Stored records: whatever is accepted is written back with the same meaning.

#![cfg_attr(not(test), no_main)]

use mirrornet_receiver::{dissent::DissentRecord, record::Record};
use mirrornet_sender::anchors;

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    if let Ok(vote) = mirrornet_relay::record::decode(data) {
        assert_eq!(mirrornet_relay::record::encode(&vote), data);
    }
    // The second form gets past the checksum, which mutation alone would not.
    let summed = [data, &crc32fast::hash(data).to_be_bytes()].concat();
    for file in [data, &summed] {
        if let Ok(anchor) = anchors::decode(file) {
            assert_eq!(anchors::encode(anchor), file);
        }
        if let Ok(record) = DissentRecord::decode(file) {
            assert_eq!(DissentRecord::decode(&record.encode()), Ok(record));
        }
    }
    ledger(data);
}

/// The input is the key's length, the key and the value.
fn ledger(data: &[u8]) -> Option<()> {
    let (&len, rest) = data.split_first()?;
    let (key, value) = rest.split_at_checked(len.into())?;
    let record = Record::decode(key, value).ok()?;
    // Neighbouring ranges with one mark are joined, so the value may shrink.
    let (new_key, new_value) = record.encode();
    assert_eq!(new_key, key);
    assert!(new_value.len() <= value.len());
    assert_eq!(Record::decode(&new_key, &new_value), Ok(record));
    Some(())
}
