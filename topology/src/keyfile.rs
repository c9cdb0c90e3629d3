//! Secret keys on disk.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use mirrornet_common::{KeyError, Printable, SecretKey, secret};
use rustix::fs::{StatVfsMountFlags, fstatfs, fstatvfs};
use zeroize::Zeroizing;

use crate::{
    disk::{self, parent},
    path::is_stream,
};

/// The largest key file, in bytes. A real one has under a hundred.
const MAX_KEY_FILE: usize = 4096;
/// What comes between a key file's name and the number of a key that it held before.
const EARLIER: &str = ".earlier-";
/// The most earlier keys beside one key file.
const MAX_EARLIER: usize = 64;

/// Where Docker mounts secrets, whatever file system they come from.
const DOCKER_SECRETS: &str = "/run/secrets";

/// Where a node's secret keys come from.
#[derive(Clone, Debug)]
pub enum KeySource {
    /// A key file, and the earlier ones beside it.
    File(PathBuf),
    /// The key itself.
    Given {
        /// What messages call the place that it came from.
        origin: &'static str,
        /// The key.
        key: SecretKey,
    },
}

impl KeySource {
    /// The latest key.
    pub fn read(&self) -> Result<SecretKey, KeyFileError> {
        match self {
            Self::File(path) => read(path),
            Self::Given { key, .. } => Ok(key.clone()),
        }
    }

    /// Every key, the latest first.
    pub fn read_all(&self) -> Result<Vec<SecretKey>, KeyFileError> {
        match self {
            Self::File(path) => read_all(path),
            Self::Given { key, .. } => Ok(vec![key.clone()]),
        }
    }

    /// Brings the keys that [`read_all`](Self::read_all) gave up to date. They stay as they are
    /// after an error, and if they came through a pipe.
    pub fn reread(&self, keys: &mut Vec<SecretKey>) -> Result<(), KeyFileError> {
        if !matches!(self, Self::File(path) if is_stream(path)) {
            *keys = self.read_all()?;
        }
        Ok(())
    }

    /// The file, or the name of what stands in for one.
    pub fn origin(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Given { origin, .. } => Path::new(origin),
        }
    }
}

/// A new random key.
pub fn generate() -> SecretKey {
    SecretKey::from_seed(rand::random())
}

/// Reads a key, from a file that only its owner has access to, or that is mounted as a secret.
pub fn read(path: impl AsRef<Path>) -> Result<SecretKey, KeyFileError> {
    let path = path.as_ref();
    let refuse = |problem| KeyFileError::new(path, problem);
    let unopened = |error| refuse(format!("cannot open the key file: {error}"));
    let file = File::open(path).map_err(unopened)?;
    let metadata = file.metadata().map_err(unopened)?;
    // With room for all of it, the buffer never moves and leaves no copy behind.
    let mut buffer = Zeroizing::new(Vec::with_capacity(2 * MAX_KEY_FILE));
    let text = disk::read_text(&file, MAX_KEY_FILE, &mut buffer).map_err(refuse)?;
    let key = text.parse().map_err(|error: KeyError| refuse(error.to_string()))?;
    let mode = metadata.permissions().mode() & 0o777;
    if mode & 0o077 == 0 {
        return Ok(key);
    }
    let is_read_only =
        fstatvfs(&file).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    let advice = match is_read_only {
        true if is_secret_mount(&file, path) => return Ok(key),
        true => "run `chmod 600` on it where it can be written, or mount it under /run/secrets",
        false => "run `chmod 600` on it",
    };
    Err(refuse(format!("other users have access to this secret key (mode {mode:o}): {advice}")))
}

/// Whether a read-only file is where Kubernetes, Docker and systemd put the secrets of one
/// container or service. Being read-only is not enough, since a hardened service sees all of `/etc`
/// that way, and other users still read it.
fn is_secret_mount(file: &File, path: &Path) -> bool {
    // Linux's TMPFS_MAGIC.
    let is_in_memory = fstatfs(file).is_ok_and(|it| it.f_type == 0x0102_1994);
    is_in_memory || fs::canonicalize(path).is_ok_and(|real| real.starts_with(DOCKER_SECRETS))
}

/// Writes a key durably to a new file of mode 0600, making any missing directory with mode 0700.
/// It never overwrites.
pub fn create(path: impl AsRef<Path>, key: &SecretKey) -> Result<(), KeyFileError> {
    let path = path.as_ref();
    let refuse = |problem| KeyFileError::new(path, problem);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(parent(path))
        .map_err(|error| refuse(format!("cannot make the key's directory: {error}")))?;
    disk::write_new(path, 0o600, &key.to_file_text()).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            refuse("the file exists, and a key is never overwritten: move it away first".to_owned())
        }
        _ => refuse(format!("cannot write the key file: {error}")),
    })
}

/// Reads the key at `path` and those that [`renew`] moved aside, the latest first.
pub fn read_all(path: impl AsRef<Path>) -> Result<Vec<SecretKey>, KeyFileError> {
    let path = path.as_ref();
    // Read first: a renewal in between then shows its old key twice, rather than not at all.
    let latest = read(path);
    let earlier = earlier(path).into_iter().take(MAX_EARLIER).map(|(_, path)| read(path));
    [latest].into_iter().chain(earlier).collect()
}

/// Puts `key` at `path`, and keeps the key that was there in a numbered file, which it returns.
pub fn renew(path: impl AsRef<Path>, key: &SecretKey) -> Result<PathBuf, KeyFileError> {
    let path = path.as_ref();
    let refuse = |problem| KeyFileError::new(path, problem);
    let old = read(path)?;
    let earlier = earlier(path);
    if earlier.len() >= MAX_EARLIER {
        return Err(refuse(format!(
            "{MAX_EARLIER} earlier keys lie beside it: delete those whose mail has expired"
        )));
    }
    let number = earlier.first().map_or(1, |&(latest, _)| latest.saturating_add(1));
    let mut aside = path.as_os_str().to_owned();
    aside.push(format!("{EARLIER}{number}"));
    create(&aside, &old)?;
    disk::replace(path, &key.to_file_text())
        .map_err(|error| refuse(format!("cannot write the key file: {error}")))?;
    Ok(aside.into())
}

/// A key file that cannot be read or written. It names the file, and never quotes it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {problem}", Printable(path))]
pub struct KeyFileError {
    path: String,
    problem: String,
}

impl KeyFileError {
    fn new(path: &Path, problem: String) -> Self {
        let text = path.to_string_lossy();
        let digits = text.trim_end().bytes().rev().take_while(u8::is_ascii_hexdigit).count();
        // A key may have been given without its prefix.
        let path = match digits >= 64 && !path.exists() {
            true => "<what looks like a key, and not a path>".to_owned(),
            false => secret::redact(&text),
        };
        Self { path, problem }
    }
}

/// The earlier keys' files beside `path` with their numbers, the latest first.
fn earlier(path: &Path) -> Vec<(u64, PathBuf)> {
    let prefix = format!("{}{EARLIER}", path.file_name().unwrap_or_default().to_string_lossy());
    let numbered = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        Some((entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok()?, entry.path()))
    };
    let mut files: Vec<_> =
        fs::read_dir(parent(path)).into_iter().flatten().filter_map(numbered).collect();
    files.sort_by(|one, other| other.cmp(one));
    files
}
