//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS's `OPEN_MAX`. Its hard limit reads as none, though there is one, and its manual says to
/// ask for this.
const OPEN_MAX: u64 = 10_240;

/// Raises the limit as far as the system allows, since each TCP connection is an open file.
pub(crate) fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.max(maximum.or(Some(OPEN_MAX)));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
}
