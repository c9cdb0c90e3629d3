//! Keeps a node's state from other users, where an earlier release or `mkdir` left it open.
//!
//! The state directory may be one that is used for other things too, such as a home directory.
//! So only what a node writes is touched, and a directory only if it holds nothing else.

use std::{
    fs::{self, DirEntry, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{self, Path},
};

/// The directories that a node makes in its own.
const DIRECTORIES: [&str; 4] = ["mailboxes", "inboxes", "sent", "quarantine"];
/// How the names of its files start and end.
const FILES: [(&str, &str); 4] =
    [("registry.toml", ""), ("grants.db", ""), ("audit", ".jsonl"), ("status-history.jsonl", "")];
/// How deep to look into directories that are private already. The quarantine's files lie
/// deeper, and may be many.
const DEPTH: usize = 2;

const OTHERS: u32 = 0o077;
/// Marks a directory that is for everyone, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// Takes other users' access away from `state`, and from the directory above it if `state` is the
/// `default`. A node goes on if it cannot, since its new files are private in any case.
pub(crate) fn make_private(state: &Path, default: &Path) {
    let is_default = path::absolute(state).ok() == path::absolute(default).ok();
    let entries = list(state);
    for entry in entries.iter().filter(|entry| is_state(entry)) {
        if let Err(error) = restrict_tree(entry, DEPTH) {
            tracing::warn!("cannot keep {:?} from other users: {error}", entry.path());
        }
    }
    if is_default || entries.iter().all(is_state) {
        restrict_unless_shared(state);
    }
    let holds_only_states = |dir: &&Path| list(dir).iter().all(|entry| entry.path().is_dir());
    if let Some(all_states) = state.parent().filter(|_| is_default).filter(holds_only_states) {
        restrict_unless_shared(all_states);
    }
}

fn is_state(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let name = name.to_string_lossy();
    DIRECTORIES.contains(&&*name)
        || FILES.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end))
}

/// It follows no link, and takes no notice of what another process removes meanwhile.
fn restrict_tree(entry: &DirEntry, depth: usize) -> io::Result<()> {
    let attempt = || {
        let metadata = entry.metadata()?;
        if metadata.is_symlink() {
            return Ok(());
        }
        let was_open = restrict(&entry.path(), &metadata)?;
        if metadata.is_dir() && (was_open || depth > 0) {
            let depth = depth.saturating_sub(1);
            fs::read_dir(entry.path())?.try_for_each(|inner| restrict_tree(&inner?, depth))?;
        }
        Ok(())
    };
    attempt().or_else(|error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    })
}

/// A directory in which several users keep something stays as it is, and so does a volume that
/// belongs to another.
fn restrict_unless_shared(dir: &Path) {
    let Ok(metadata) = fs::metadata(dir) else { return };
    let is_owners = |entry: &DirEntry| entry.metadata().is_ok_and(|it| it.uid() == metadata.uid());
    if metadata.is_dir() && metadata.mode() & STICKY == 0 && list(dir).iter().all(is_owners) {
        restrict(dir, &metadata).ok();
    }
}

/// Takes other users' access away, and says whether they had any.
fn restrict(path: &Path, metadata: &Metadata) -> io::Result<bool> {
    let is_open = metadata.mode() & OTHERS != 0;
    if is_open {
        fs::set_permissions(path, Permissions::from_mode(metadata.mode() & !OTHERS))?;
    }
    Ok(is_open)
}

fn list(dir: &Path) -> Vec<DirEntry> {
    fs::read_dir(dir).into_iter().flatten().flatten().collect()
}
