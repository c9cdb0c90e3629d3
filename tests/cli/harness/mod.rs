//! What the stories share: a network in a directory, its processes, and ways to wait for them.

mod clock;
mod net;
mod process;
mod proxy;

use std::{
    fs,
    io::{Write, stderr},
    ops::Range,
    path::Path,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng};

pub use clock::FakeClock;
pub use net::{Net, RECV, SEND};
pub use process::{Mirror, Process, mirror};
pub use proxy::Proxy;

/// How long anything may take before its test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5));
    }
}

/// Unlike `eprintln!`, this shows for a test that passes. `scripts/test` looks for it.
pub fn skipped_for_want_of(tool: &str) {
    let test = thread::current().name().unwrap().to_owned();
    stderr().write_all(format!("SKIPPED {test}, which needs {tool}\n").as_bytes()).unwrap();
}

/// A line for each number.
pub fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("message {number}\n")).collect()
}

/// Bytes of every value, the same on each run.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(len as u64).fill_bytes(&mut bytes);
    bytes
}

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
