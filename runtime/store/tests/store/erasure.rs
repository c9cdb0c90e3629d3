//! Erasable values, as seen by someone who has the files.

use tempfile::tempdir;

use super::*;

const SECRET: &[u8] = b"what must not outlast its record";

fn put_secrets(rounds: Range<u64>) -> Batch {
    let mut batch = Batch::default();
    rounds.for_each(|round| batch.put_erasable(&round.to_be_bytes(), SECRET.into()));
    batch
}

fn keys(dir: &Path) -> Vec<[u8; 32]> {
    fs::read(dir.join("store.keys")).unwrap().as_chunks().0.to_vec()
}

fn is_in_a_file(dir: &Path, bytes: &[u8]) -> bool {
    let mut files = files(dir);
    files.remove("store.reserve");
    files.values().any(|file| file.windows(bytes.len()).any(|window| window == bytes))
}

#[test]
fn deleting_or_replacing_a_record_overwrites_its_key_and_no_other() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    store.commit(&put_secrets(0..4)).unwrap();
    assert!(!is_in_a_file(dir.path(), SECRET));
    let before = keys(dir.path());

    let mut batch = put_secrets(0..1);
    batch.put(Table::Records, &1u64.to_be_bytes(), "plain".into());
    batch.delete(Table::Records, &2u64.to_be_bytes());
    batch.delete(Table::Bodies, &3u64.to_be_bytes());
    store.commit(&batch).unwrap();
    let kept = [0, 1, 2, 3].map(|slot| is_in_a_file(dir.path(), &before[slot]));
    assert_eq!(kept, [false, false, false, true]);
    let get = |round: u64| store.get(Table::Records, &round.to_be_bytes()).unwrap();
    let secret = Some(Bytes::from(SECRET));
    assert_eq!([0, 1, 2, 3].map(get), [secret.clone(), Some("plain".into()), None, secret]);
}

#[test]
fn opening_erases_the_key_that_a_crash_left_after_its_delete() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    store.commit(&put_secrets(0..2)).unwrap();
    let before = keys(dir.path());
    store.commit(&delete_rounds(0..1)).unwrap();
    drop(store);
    fs::write(dir.path().join("store.keys"), before.as_flattened()).unwrap();

    let store = mailboxes(dir.path()).unwrap();
    assert!(!is_in_a_file(dir.path(), &before[0]));
    assert_eq!(contents(&store, Table::Records).unwrap().len(), 1);
}

#[test]
fn a_failed_commits_key_lasts_until_another_commit_has_replaced_it() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    let mut failing = put_secrets(0..1);
    failing.delete(Table::Records, b"short");
    store.commit(&failing).unwrap_err();
    let key = keys(dir.path())[0];
    store.sync_erasures().unwrap();
    assert!(is_in_a_file(dir.path(), &key));
    store.commit(&delete_rounds(0..1)).unwrap();
    assert!(!is_in_a_file(dir.path(), &key));
}

#[test]
fn a_slot_is_used_again_only_once_its_new_key_is_synced() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    let slot_of_next_record = || {
        store.commit(&put_secrets(0..1)).unwrap();
        let before = keys(dir.path());
        store.commit(&delete_rounds(0..1)).unwrap();
        keys(dir.path()).iter().zip(before).position(|(now, before)| *now != before).unwrap()
    };
    assert_eq!([slot_of_next_record(), slot_of_next_record()], [0, 1]);
    store.sync_erasures().unwrap();
    assert_eq!(slot_of_next_record(), 0);
}

#[test]
fn the_key_file_is_steady_under_traffic_and_shrinks_when_drained() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    for _ in 0..20 {
        store.commit(&put_secrets(0..500)).unwrap();
    }
    assert_eq!(keys(dir.path()).len(), 2048);
    store.commit(&put_secrets(0..10_000)).unwrap();
    assert!((10_000..14_000).contains(&keys(dir.path()).len()));
    store.commit(&delete_rounds(0..10_000)).unwrap();
    store.sync_erasures().unwrap();
    assert_eq!(keys(dir.path()).len(), 2048);
    store.commit(&put_secrets(0..3000)).unwrap();
    drop(store);
    assert_eq!(contents(&mailboxes(dir.path()).unwrap(), Table::Records).unwrap().len(), 3000);
}

#[test]
fn a_ledger_refuses_an_erasable_value() {
    let dir = tempdir().unwrap();
    let store = Store::open(dir.path(), StoreKind::Ledger, OWNER).unwrap();
    let error = store.commit(&put_secrets(0..1)).unwrap_err();
    assert!(matches!(error.fault, StoreFault::Incompatible(_)), "{error}");
    assert!(!is_in_a_file(dir.path(), SECRET));
}
