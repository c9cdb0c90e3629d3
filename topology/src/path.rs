//! What a path that a user gave stands for.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use mirrornet_common::secret;

/// Text that cannot be used as a path. It never quotes a secret key.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PathError {
    /// It is the empty string.
    #[error("the path is empty")]
    Empty,
    /// A secret key was given in its place.
    #[error("this is a secret key itself, and not a path: give the name of a file")]
    Secret,
    /// It starts with `~`, which stands for nothing here.
    #[error("it starts with `~`, and there is no home directory: set HOME, or write it in full")]
    NoHome,
    /// It starts with another user's home directory.
    #[error("`~NAME` is not expanded: write that user's directory in full")]
    OtherHome,
    /// It exists under a directory named `~`, and not under the home directory.
    #[error(
        "{literal:?} is in a directory named `~`, as release 0.1 made it: move it to {meant:?}"
    )]
    Misplaced {
        /// What is there.
        literal: PathBuf,
        /// Where it belongs.
        meant: PathBuf,
    },
    /// It is relative to a directory that is gone or cannot be read.
    #[error("the working directory cannot be found: {0}")]
    NoWorkingDirectory(io::ErrorKind),
}

/// `given`, with the home directory in place of a leading `~`. No shell has done that for a path
/// from a program, a unit file or `--state=~/bob`.
pub fn expand(given: &Path) -> Result<PathBuf, PathError> {
    let text = given.to_string_lossy();
    if text.is_empty() {
        return Err(PathError::Empty);
    }
    if secret::is_in(&text) {
        return Err(PathError::Secret);
    }
    let Ok(rest) = given.strip_prefix("~") else {
        let names_a_home = text.starts_with('~') && text.contains('/') && !given.exists();
        return if names_a_home { Err(PathError::OtherHome) } else { Ok(given.to_owned()) };
    };
    let meant = env::home_dir().ok_or(PathError::NoHome)?.join(rest);
    // Starting afresh would leave behind the pins and the held mail that are there.
    if given.exists() && !meant.exists() {
        return Err(PathError::Misplaced { literal: Path::new(".").join(given), meant });
    }
    Ok(meant)
}

/// Like [`expand`], and absolute, so that it means the same after the working directory changes.
pub fn resolve(given: &Path) -> Result<PathBuf, PathError> {
    std::path::absolute(expand(given)?).map_err(|error| PathError::NoWorkingDirectory(error.kind()))
}

/// The directory that has the keys, state and schemas of the topology at `file`. One that comes
/// through a descriptor is in no directory, and has the working one.
pub fn dir_of(file: &Path) -> PathBuf {
    match is_descriptor(file) {
        true => env::current_dir().unwrap_or_default(),
        false => file.parent().unwrap_or(file).to_owned(),
    }
}

/// Whether `path` can be read only once. A second reading would find nothing, wait for ever, or
/// find whatever has its descriptor's number by then.
pub fn is_stream(path: &Path) -> bool {
    is_descriptor(path) || fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir())
}

fn is_descriptor(path: &Path) -> bool {
    let is_in_proc =
        path.starts_with("/proc") && path.parent().is_some_and(|it| it.ends_with("fd"));
    path == Path::new("/dev/stdin") || path.starts_with("/dev/fd") || is_in_proc
}
