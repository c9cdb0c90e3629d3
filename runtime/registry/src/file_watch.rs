//! Notices when a node's topology file has become a later signed revision.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc, time::Duration};

use mirrornet_topology::Topology;
use tokio::{task::spawn_blocking, time::sleep};

use crate::registry::Registry;

/// The time between two looks at the file. A look is one `stat` unless the file has changed.
pub const FILE_CHECK: Duration = Duration::from_millis(250);

/// What changes when a file is written or replaced, or a link on the way to it is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: (u64, u64),
    len: u64,
    changed: (i64, i64),
}

/// Reloads the registry at each later revision in `file`. It never returns.
pub(crate) async fn follow(registry: Arc<Registry>, file: Arc<Path>) {
    // The first look reads the file, which may have changed while the node started.
    let mut last = None;
    loop {
        sleep(FILE_CHECK).await;
        let registry = registry.clone();
        let file = file.clone();
        last = spawn_blocking(move || look(&registry, &file, last)).await.unwrap_or(last);
    }
}

/// A file that is half written or has been edited by hand is no revision, and is passed over.
fn look(registry: &Registry, file: &Path, last: Option<Stamp>) -> Option<Stamp> {
    let metadata = fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let stamp = Some(Stamp {
        inode: (metadata.dev(), metadata.ino()),
        len: metadata.len(),
        changed: (metadata.ctime(), metadata.ctime_nsec()),
    });
    if stamp != last
        && let Ok(topology) = Topology::load(file)
    {
        registry.take_if_later(topology);
    }
    stamp
}
