//! The file that an inbox keeps its [`DissentRecord`] in. It is replaced whole, so it can be read
//! without the inbox's lock.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use mirrornet_common::NetworkId;

use super::{DissentRecord, MAX_ENCODED_LEN};

/// Where the file is, in an inbox's directory.
pub fn path(dir: &Path) -> PathBuf {
    dir.join("dissent")
}

/// Reads the record in an inbox's directory, if it has one.
pub fn read(dir: &Path) -> io::Result<Option<DissentRecord>> {
    let mut bytes = Vec::new();
    match File::open(path(dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?.take(MAX_ENCODED_LEN).read_to_end(&mut bytes)?,
    };
    DissentRecord::decode(&bytes).map(Some).map_err(|malformed| io::Error::other(malformed.0))
}

/// Reads an inbox's record for its consumer. One that cannot be used is set aside, since mail does
/// not depend on it.
pub(crate) fn open(dir: &Path, network: NetworkId) -> DissentRecord {
    let problem = match read(dir) {
        Ok(None) => return DissentRecord::new(network),
        Ok(Some(record)) if record.network() == network => return record,
        Ok(Some(_)) => "it is another network's".to_owned(),
        Err(error) => error.to_string(),
    };
    let path = path(dir);
    let aside = path.with_extension("unreadable");
    tracing::warn!("cannot use {path:?} ({problem}); moving it to {aside:?} and starting anew");
    fs::rename(path, aside).ok();
    DissentRecord::new(network)
}

/// Replaces the file with an encoded record. The caller holds the inbox's lock.
pub(crate) fn write(dir: &Path, encoded: &[u8]) -> io::Result<()> {
    let unfinished = path(dir).with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    file.write_all(encoded)?;
    file.sync_data()?;
    fs::rename(unfinished, path(dir))?;
    File::open(dir)?.sync_all()
}
