//! Payloads to send, and copies of stored files.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

/// The line `message N` for each number.
pub fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("message {number}\n")).collect()
}

/// Bytes of every value, which are the same on each call with this length.
pub fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(len as u64).fill_bytes(&mut bytes);
    bytes
}

/// A path under `tests/fixtures`, which no test may write to.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(name)
}

/// A copy of a folder of `tests/fixtures`, which a test may change.
pub fn copy_fixture(name: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    copy_dir(&fixture(name), dir.path());
    dir
}

/// Copies all that is under `from` into `to`, which need not exist.
pub fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_dir(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}
