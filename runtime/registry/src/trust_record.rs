//! What a node that pins operators keeps in its state directory.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use mirrornet_common::{Digest, Manifest, PublicKey};
use mirrornet_topology::{Topology, TopologyError, disk, file_error};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const HEADING: &str = "# The operators that this node trusts, and the latest topology that they \
                       signed.\n# Without this file the node accepts any topology.\n";

/// The pins, and the highest revision that the node has accepted.
#[derive(Clone, Debug)]
pub struct TrustRecord {
    /// The keys of the operators that the node trusts.
    pub pins: BTreeSet<PublicKey>,
    /// The revision that the node last read from its file, which may lag behind `topology`.
    pub(crate) file_revision: u64,
    pub(crate) file_digest: Digest,
    /// The highest revision that was accepted. Its signature is intact.
    pub topology: Arc<Topology>,
}

#[derive(Serialize, Deserialize)]
struct RecordFile {
    version: u64,
    pins: Vec<String>,
    file_revision: u64,
    file_digest: String,
    topology: String,
}

impl TrustRecord {
    /// Reads the record in a state directory. A node that never pinned a key has none.
    pub fn read(state: &Path) -> Result<Option<Self>, TopologyError> {
        if !Self::exists(state)? {
            return Ok(None);
        }
        let path = path(state);
        let origin = path.to_string_lossy();
        let bytes = fs::read(&path).map_err(|error| read_error(state, &error))?;
        let text = String::from_utf8_lossy(&bytes);
        if let Some(record) = decode(&text, &origin) {
            return Ok(Some(record));
        }
        let version = text.parse::<toml::Table>().ok().and_then(|t| t.get("version")?.as_integer());
        let problem = match version {
            Some(version) if version > VERSION as i64 => "a newer release of mirror wrote this",
            _ => "this is damaged: delete it, and start with --pin and the latest topology",
        };
        Err(file_error(&path, problem))
    }

    /// A directory that cannot be looked into is an error, since it may hold pins. So is a link
    /// to nothing on the way to it, as there is to a volume that is not mounted.
    pub(crate) fn exists(state: &Path) -> Result<bool, TopologyError> {
        let path = path(state);
        let leads_nowhere = |at: &Path| at.is_symlink() && !at.exists();
        match fs::metadata(&path) {
            Ok(_) => Ok(true),
            Err(error) if path.ancestors().any(leads_nowhere) => Err(read_error(state, &error)),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(false),
                _ => Err(read_error(state, &error)),
            },
        }
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.topology.signed_revision().expect("its signature is intact").manifest
    }

    /// Whether the two would be written the same.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.pins, self.file_digest, self.manifest())
            == (&other.pins, other.file_digest, other.manifest())
    }

    /// Waits until no other process of the node is reading the record in order to write it.
    pub(crate) fn lock(state: &Path) -> Result<disk::Lock, TopologyError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(state);
        made.and_then(|()| disk::lock(&path(state))).map_err(|error| {
            let advice = "set MIRROR_STATE to a directory that can be written";
            file_error(&path(state), format!("cannot write: {error}; {advice}"))
        })
    }

    pub(crate) fn write(&self, state: &Path) -> Result<(), TopologyError> {
        let file = RecordFile {
            version: VERSION,
            pins: self.pins.iter().map(ToString::to_string).collect(),
            file_revision: self.file_revision,
            file_digest: self.file_digest.to_string(),
            topology: self.topology.signed_text().expect("its signature is intact"),
        };
        let text = toml::to_string(&file).expect("a revision fits a TOML integer");
        disk::replace(&path(state), &format!("{HEADING}{text}"))
            .map_err(|error| write_error(state, &error))
    }
}

fn decode(text: &str, origin: &str) -> Option<TrustRecord> {
    let file = toml::from_str(text).ok().filter(|file: &RecordFile| file.version == VERSION)?;
    let topology = Topology::parse(&file.topology, origin).ok()?;
    let pins = file.pins.iter().map(|pin| pin.parse().ok()).collect::<Option<BTreeSet<_>>>()?;
    let mut file_digest = Digest([0; 32]);
    hex::decode_to_slice(&file.file_digest, &mut file_digest.0).ok()?;
    pins.contains(&topology.signed_revision()?.manifest.operator).then(|| TrustRecord {
        pins,
        file_revision: file.file_revision,
        file_digest,
        topology: topology.into(),
    })
}

fn path(state: &Path) -> PathBuf {
    state.join("registry.toml")
}

fn read_error(state: &Path, error: &io::Error) -> TopologyError {
    file_error(&path(state), format!("cannot read the node's pins: {error}"))
}

fn write_error(state: &Path, error: &io::Error) -> TopologyError {
    file_error(&path(state), format!("cannot write: {error}"))
}
