//! Reading, writing, ownership and space on a healthy disk.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::tempdir;

use super::*;

#[test]
fn changes_apply_in_order_and_survive_reopening() {
    let dir = tempdir().unwrap();
    let mut batch = Batch::default();
    batch.put(Table::Records, b"b", "old".into());
    batch.put(Table::Records, b"b", "new".into());
    batch.put(Table::Records, &[0xff; 100], "last".into());
    batch.put(Table::Records, b"", Bytes::new());
    batch.put(Table::Records, b"gone", "soon".into());
    batch.delete(Table::Records, b"gone");
    batch.delete(Table::Records, b"absent");
    batch.put(Table::Bodies, b"b", "body".into());
    Store::open(dir.path(), StoreKind::Ledger, OWNER).unwrap().commit(&batch).unwrap();

    let store = Store::open(dir.path(), StoreKind::Ledger, OWNER).unwrap();
    assert_eq!(
        contents(&store, Table::Records).unwrap(),
        [(vec![], vec![]), ("b".into(), "new".into()), (vec![0xff; 100], "last".into())]
    );
    assert_eq!(store.get(Table::Bodies, b"b"), Ok(Some("body".into())));
    assert_eq!(store.get(Table::Records, b"gone"), Ok(None));
}

#[test]
fn mailbox_keys_sort_as_unsigned_numbers() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    for round in [u64::MAX - 1, 0, 1 << 63, 256] {
        store.commit(&put_rounds(round..round + 1, 10)).unwrap();
    }
    assert_eq!(rounds(&store, 10).unwrap(), [0, 256, 1 << 63, u64::MAX - 1]);
}

#[test]
fn invalid_key_fails_its_whole_batch() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    let mut batch = put_rounds(0..3, 10);
    batch.put(Table::Records, b"short", Bytes::new());
    assert_eq!(store.commit(&batch).unwrap_err().fault, StoreFault::InvalidKey(5));
    store.commit(&put_rounds(7..8, 10)).unwrap();
    assert_eq!(rounds(&store, 10).unwrap(), [7]);
}

#[test]
fn new_store_is_private_even_after_an_interrupted_creation() {
    let root = tempdir().unwrap();
    let dir = root.path().join("a/b");
    drop(mailboxes(&dir).unwrap());
    fs::rename(dir.join("store.db"), dir.join("store.new")).unwrap();
    let store = mailboxes(&dir).unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&dir), mode(&dir.join("store.db"))), (0o700, 0o600));
    store.commit(&put_rounds(0..2, 10)).unwrap();
    assert_eq!(mode(&dir.join("store.keys")), 0o600);
}

#[test]
fn second_opener_is_refused_until_the_first_lets_go() {
    let dir = tempdir().unwrap();
    assert!(!Store::is_locked(dir.path()));
    let first = mailboxes(dir.path()).unwrap();
    assert!(Store::is_locked(dir.path()));
    assert!(matches!(mailboxes(dir.path()), Err(StoreError { fault: StoreFault::Locked, .. })));
    drop(first);
    assert!(!Store::is_locked(dir.path()));
    mailboxes(dir.path()).unwrap();
}

#[test]
fn store_of_another_owner_or_kind_is_refused_naming_both() {
    let dir = tempdir().unwrap();
    drop(mailboxes(dir.path()).unwrap());
    for (kind, owner, named) in
        [(StoreKind::Mailboxes, "r2", "r2"), (StoreKind::Ledger, OWNER, "ledger")]
    {
        let error = Store::open(dir.path(), kind, owner).unwrap_err();
        assert!(matches!(error.fault, StoreFault::Incompatible(_)));
        assert!(error.to_string().contains(OWNER) && error.to_string().contains(named), "{error}");
    }
    mailboxes(dir.path()).unwrap();
}

#[test]
fn newer_format_or_record_version_is_refused() {
    for (version, format, named) in [(1, 2, "format 2"), (3, 1, "version 3")] {
        let dir = tempdir().unwrap();
        drop(mailboxes(dir.path()).unwrap());
        let key = &[0xff; 102][..];
        let identity = [&[format, 1], OWNER.as_bytes()].concat();
        let checksum = crc32fast::hash(&[&[version, 0, 102], key, &identity].concat());
        let update = "UPDATE records SET version = ?, checksum = ?, value = ? WHERE key = ?";
        let db = rusqlite::Connection::open(dir.path().join("store.db")).unwrap();
        db.execute(update, (version, checksum, identity, key)).unwrap();
        drop(db);
        let error = mailboxes(dir.path()).unwrap_err();
        assert!(matches!(error.fault, StoreFault::Incompatible(_)), "{error}");
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn space_comes_back_as_the_backlog_drains() {
    const BODY: usize = 263_000;
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    for first in (0..240).step_by(10) {
        store.commit(&put_rounds(first..first + 10, BODY)).unwrap();
    }
    let full = disk_bytes(dir.path());
    for first in (0..235).step_by(5) {
        store.commit(&delete_rounds(first..first + 5)).unwrap();
    }
    assert!(disk_bytes(dir.path()) < full / 2);
    assert_eq!(rounds(&store, BODY).unwrap(), Vec::from_iter(235..240));
    store.commit(&delete_rounds(235..240)).unwrap();
    assert!(disk_bytes(dir.path()) < 3 << 20, "{}", disk_bytes(dir.path()));
}

#[test]
fn busy_readers_see_whole_values_and_do_not_let_the_log_grow() {
    const BODY: usize = 263_000;
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    store.commit(&put_rounds(0..1, BODY)).unwrap();
    let done = AtomicBool::new(false);
    let read = || {
        while !done.load(Ordering::Relaxed) {
            assert!(store.get(Table::Bodies, &[0; 8]).unwrap().unwrap() == value(0, BODY));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(read);
        scope.spawn(read);
        let written = (0..50).try_for_each(|_| store.commit(&put_rounds(0..4, BODY)));
        done.store(true, Ordering::Relaxed);
        written.unwrap();
    });
    assert!(disk_bytes(dir.path()) < 24 << 20);
}
