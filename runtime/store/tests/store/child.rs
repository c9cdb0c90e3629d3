//! Stories that need a process of their own, to be killed or to run out of space.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::tempdir;

use super::*;

const CHILD_DIR: &str = "MIRROR_STORE_TEST_CHILD";
const BODY: usize = 100_000;

/// Runs `test` again in a child that survives writing past its file size limit.
fn child(test: &str, dir: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", &format!("child::{test}")]).env(CHILD_DIR, dir);
    command
}

#[test]
fn sigkill_loses_no_commit_that_returned() {
    // Each commit adds four rounds and removes the four that are forty older.
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        let store = mailboxes(dir.as_ref()).unwrap();
        let start = rounds(&store, BODY).unwrap().last().map_or(0, |last| last + 1);
        for first in (start..start + 4000).step_by(4) {
            let mut batch = put_rounds(first..first + 4, BODY);
            for old in first.saturating_sub(40)..first.saturating_sub(36) {
                batch.delete(Table::Records, &old.to_be_bytes());
                batch.delete(Table::Bodies, &old.to_be_bytes());
            }
            store.commit(&batch).unwrap();
            println!("\ncommitted {}", first + 4);
        }
        return;
    }
    let dir = tempdir().unwrap();
    for kill in 0..12 {
        let mut command = child("sigkill_loses_no_commit_that_returned", dir.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut reports = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .filter_map(|line| line.unwrap().strip_prefix("committed ")?.parse::<u64>().ok());
        let seen = reports.nth(kill).unwrap();
        // Moves the kill to a different point of the next commit.
        std::thread::sleep(std::time::Duration::from_micros(170 * kill as u64));
        child.kill().unwrap();
        child.wait().unwrap();
        let promised = reports.last().unwrap_or(seen);

        let held = rounds(&mailboxes(dir.path()).unwrap(), BODY).unwrap();
        let end = held.last().unwrap() + 1;
        assert!(end == promised || end == promised + 4, "{end} after {promised}");
        assert_eq!(held, Vec::from_iter(end.saturating_sub(40)..end));
    }
}

#[test]
fn store_that_cannot_grow_refuses_keeps_its_mail_and_recovers() {
    let Some(dir) = std::env::var_os(CHILD_DIR) else {
        let dir = tempdir().unwrap();
        let test = "store_that_cannot_grow_refuses_keeps_its_mail_and_recovers";
        let output = child(test, dir.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(dir.path().join("store.db").exists());
        return;
    };
    let unlimited = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(3 << 20), ..unlimited }).unwrap();
    let store = mailboxes(dir.as_ref()).unwrap();
    let end = fill(&store, 0);
    drop(store);

    let store = mailboxes(dir.as_ref()).unwrap();
    assert_eq!(rounds(&store, BODY).unwrap(), Vec::from_iter(0..end));
    store.commit(&delete_rounds(0..10)).unwrap();
    let later = fill(&store, end);
    setrlimit(Resource::Fsize, unlimited).unwrap();
    store.commit(&put_rounds(later..later + 50, BODY)).unwrap();
    assert_eq!(rounds(&store, BODY).unwrap(), Vec::from_iter(10..later + 50));
}

#[test]
#[ignore = "fills the file system at MIRROR_SMALL_DISK, which should hold 16 to 64 MiB"]
fn disk_with_no_free_block_still_opens_reads_and_deletes() {
    let root = tempfile::tempdir_in(std::env::var_os("MIRROR_SMALL_DISK").unwrap()).unwrap();
    let dir = root.path().join("store");
    let mut filler = fs::File::create(root.path().join("filler")).unwrap();
    let mut take_the_rest = || assert!((0..16_384).any(|_| filler.write_all(&[1; 4096]).is_err()));
    let store = mailboxes(&dir).unwrap();
    let end = fill(&store, 0);
    take_the_rest();
    for round in 0..20 {
        store.commit(&delete_rounds(round..round + 1)).unwrap();
    }
    let end = fill(&store, end);
    drop(store);

    take_the_rest();
    let store = mailboxes(&dir).unwrap();
    assert_eq!(rounds(&store, BODY).unwrap(), Vec::from_iter(20..end));
    assert!(matches!(
        store.commit(&put_rounds(end..end + 1, BODY)),
        Err(StoreError { fault: StoreFault::Full, .. })
    ));
    for round in 20..end {
        store.commit(&delete_rounds(round..round + 1)).unwrap();
    }
    assert!(disk_bytes(&dir) < 8 << 20);
    store.commit(&put_rounds(end..end + 20, BODY)).unwrap();
    assert_eq!(rounds(&store, BODY).unwrap(), Vec::from_iter(end..end + 20));
}

/// Commits at least one round from `first` on, and returns the round that was refused as full.
fn fill(store: &Store, first: u64) -> u64 {
    let refusal = |round| Some((round, store.commit(&put_rounds(round..round + 1, BODY)).err()?));
    let (refused, error) = (first..first + 1000).find_map(refusal).unwrap();
    assert!(matches!(error.fault, StoreFault::Full) && refused > first, "{refused}: {error}");
    refused
}
