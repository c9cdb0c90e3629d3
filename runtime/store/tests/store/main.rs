//! The store as its callers see it, on real files.

mod child;
mod damage;
mod erasure;
mod records;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use mirrornet_store::{Batch, Store, StoreError, StoreFault, StoreKind, Table};

const OWNER: &str = "relay r1 of demo";

type KeyValue = (Vec<u8>, Vec<u8>);

fn mailboxes(dir: &Path) -> Result<Store, StoreError> {
    Store::open(dir, StoreKind::Mailboxes, OWNER)
}

/// `len` bytes that differ from round to round and from page to page.
fn value(round: u64, len: usize) -> Bytes {
    let pattern: Vec<u8> = (0..251).map(|i| round.rotate_right(i % 11) as u8 ^ i as u8).collect();
    Bytes::from(pattern.repeat(len / 251 + 1)).slice(..len)
}

/// Every other round's record is erasable.
fn put_rounds(rounds: Range<u64>, body_len: usize) -> Batch {
    let mut batch = Batch::default();
    for round in rounds {
        match round % 2 {
            0 => batch.put(Table::Records, &round.to_be_bytes(), value(round, 170)),
            _ => batch.put_erasable(&round.to_be_bytes(), value(round, 170)),
        }
        batch.put(Table::Bodies, &round.to_be_bytes(), value(round, body_len));
    }
    batch
}

fn delete_rounds(rounds: Range<u64>) -> Batch {
    let mut batch = Batch::default();
    for round in rounds {
        batch.delete(Table::Records, &round.to_be_bytes());
        batch.delete(Table::Bodies, &round.to_be_bytes());
    }
    batch
}

fn contents(store: &Store, table: Table) -> Result<Vec<KeyValue>, StoreError> {
    let mut found = Vec::new();
    store.scan(table, |key, value| {
        found.push((key.to_vec(), value.to_vec()));
        Ok(())
    })?;
    Ok(found)
}

/// The rounds held, each checked against what `put_rounds` wrote.
fn rounds(store: &Store, body_len: usize) -> Result<Vec<u64>, StoreError> {
    let records = contents(store, Table::Records)?;
    let bodies = contents(store, Table::Bodies)?;
    assert_eq!(records.len(), bodies.len());
    let check = |((key, record), (_, body)): (KeyValue, KeyValue)| {
        let round = u64::from_be_bytes(key.try_into().unwrap());
        assert!(record == value(round, 170) && body == value(round, body_len), "round {round}");
        round
    };
    Ok(records.into_iter().zip(bodies).map(check).collect())
}

fn disk_bytes(dir: &Path) -> u64 {
    fs::read_dir(dir).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

fn files(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|f| (f.file_name().into_string().unwrap(), fs::read(f.path()).unwrap())).collect()
}
