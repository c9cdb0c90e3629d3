//! Files that no longer hold what was written.

use tempfile::tempdir;

use super::*;

const BODY: usize = 40_000;
type Files = BTreeMap<String, Vec<u8>>;

/// The files of a store with rounds 0 to 5: as a crash would leave them, and once closed.
fn crashed_and_closed() -> [Files; 2] {
    let dir = tempdir().unwrap();
    mailboxes(dir.path()).unwrap().commit(&put_rounds(0..3, BODY)).unwrap();
    let store = mailboxes(dir.path()).unwrap();
    (3..6).for_each(|round| store.commit(&put_rounds(round..round + 1, BODY)).unwrap());
    let crashed = files(dir.path());
    drop(store);
    [crashed, files(dir.path())].map(|mut files| {
        files.remove("store.reserve");
        files
    })
}

fn restore(files: &Files) -> tempfile::TempDir {
    let dir = tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    dir
}

#[track_caller]
fn assert_refused_and_untouched(damaged: &Files) {
    let dir = restore(damaged);
    let error = mailboxes(dir.path()).unwrap_err();
    assert!(matches!(error.fault, StoreFault::Damaged(_)), "{error}");
    assert!(error.to_string().contains(dir.path().to_str().unwrap()));
    let after = files(dir.path());
    assert!(damaged.iter().all(|(name, bytes)| after.get(name) == Some(bytes)));
}

#[test]
fn truncated_or_missing_database_is_refused_and_left_alone() {
    for mut files in crashed_and_closed() {
        assert_eq!(rounds(&mailboxes(restore(&files).path()).unwrap(), BODY).unwrap().len(), 6);
        let len = files["store.db"].len();
        for len in [len - 1, len - 32_768, len / 2, 4096, 1, 0] {
            files.get_mut("store.db").unwrap().truncate(len);
            assert_refused_and_untouched(&files);
        }
        files.remove("store.db");
        assert_refused_and_untouched(&files);
    }
}

#[test]
fn keys_that_are_missing_cut_or_from_another_time_are_refused_and_left_alone() {
    let [others, _] = crashed_and_closed();
    for mut files in crashed_and_closed() {
        files.get_mut("store.keys").unwrap()[40] ^= 1;
        assert_refused_and_untouched(&files);
        files.insert("store.keys".into(), others["store.keys"].clone());
        assert_refused_and_untouched(&files);
        files.get_mut("store.keys").unwrap().truncate(31);
        assert_refused_and_untouched(&files);
        files.remove("store.keys");
        assert_refused_and_untouched(&files);
    }
}

#[test]
fn commits_lost_from_the_log_are_noticed() {
    let [mut files, _] = crashed_and_closed();
    let middle = files["store.db-wal"].len() / 2;
    files.get_mut("store.db-wal").unwrap()[middle] ^= 1;
    assert_refused_and_untouched(&files);
    files.get_mut("store.db-wal").unwrap().truncate(middle);
    assert_refused_and_untouched(&files);
    files.remove("store.db-wal");
    assert_refused_and_untouched(&files);
}

#[test]
fn flipped_bit_in_a_body_fails_that_body_alone() {
    let [_, mut files] = crashed_and_closed();
    let database = files.get_mut("store.db").unwrap();
    let needle = value(5, 500);
    let at = database.windows(500).position(|window| window == needle).unwrap();
    database[at] ^= 1;
    let dir = restore(&files);
    let store = mailboxes(dir.path()).unwrap();
    let get = |round: u64| store.get(Table::Bodies, &round.to_be_bytes());
    assert!(matches!(get(5), Err(StoreError { fault: StoreFault::Damaged(_), .. })));
    assert_eq!(get(4), Ok(Some(value(4, BODY))));
    store.commit(&delete_rounds(5..6)).unwrap();
    assert_eq!(rounds(&store, BODY).unwrap(), [0, 1, 2, 3, 4]);
}

#[test]
fn flipped_bit_anywhere_is_reported_or_harmless() {
    let [_, files] = crashed_and_closed();
    let len = files["store.db"].len();
    // The file's header, the schema, the start of every page, and a spread of the rest.
    let page_starts = (32_768..len).step_by(32_768).flat_map(|page| page..page + 16);
    let places = (0..112).chain(32_500..32_768).chain(page_starts).chain((0..len).step_by(4999));
    let mut reported = 0;
    for at in places {
        let mut files = files.clone();
        files.get_mut("store.db").unwrap()[at] ^= 1 << (at % 3);
        let dir = restore(&files);
        match mailboxes(dir.path()).and_then(|store| rounds(&store, BODY)) {
            Ok(rounds) => assert_eq!(rounds, [0, 1, 2, 3, 4, 5], "byte {at}"),
            Err(StoreError { fault: StoreFault::Damaged(_), .. }) => reported += 1,
            Err(error) => panic!("byte {at}: {error}"),
        }
    }
    assert!(reported > 100, "{reported}");
}

#[test]
fn record_that_the_visitor_rejects_is_damage() {
    let dir = tempdir().unwrap();
    let store = mailboxes(dir.path()).unwrap();
    store.commit(&put_rounds(0..1, 10)).unwrap();
    let error = store.scan(Table::Records, |_, _| Err("not a vote")).unwrap_err();
    assert_eq!(error.fault, StoreFault::Damaged("not a vote".into()));
}
