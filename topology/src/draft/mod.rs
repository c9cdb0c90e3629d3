//! Changes a topology file, keeping its comments and layout.

mod entries;
mod roster;
mod sets;

use std::{
    fs,
    path::{Path, PathBuf},
};

use mirrornet_common::{SecretKey, Timestamp};
use toml_edit::{DocumentMut, Item, TableLike, Value};

use crate::{Topology, TopologyError, disk, model, signature};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A topology file that is being changed. Other drafts in its directory wait until it is dropped,
/// and nothing is written before [`save`](Self::save).
#[derive(Debug)]
pub struct Draft {
    /// Past any symbolic link, so that saving keeps the link.
    path: PathBuf,
    opened: Topology,
    document: DocumentMut,
    has_mark: bool,
    has_crlf: bool,
    _lock: disk::Lock,
}

impl Draft {
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TopologyError> {
        let given = path.as_ref();
        if crate::path::is_stream(given) {
            let problem = "this command changes the topology, so it takes a file and not a pipe";
            return Err(TopologyError::new(&given.to_string_lossy(), problem));
        }
        let unopened = |error| model::unopened(given, &error);
        let path = fs::canonicalize(given).map_err(unopened)?;
        let lock = disk::lock(&path).map_err(unopened)?;
        let (opened, text) = Topology::load_with_text(given)?;
        let document = text.trim_start_matches(BYTE_ORDER_MARK).parse().map_err(|error| {
            let error: toml_edit::TomlError = error;
            opened.error(format!("this is not valid TOML: {}", error.message()))
        })?;
        let has_mark = text.starts_with(BYTE_ORDER_MARK);
        let has_crlf = text.contains("\r\n");
        Ok(Self { path, opened, document, has_mark, has_crlf, _lock: lock })
    }

    /// The topology as it was opened.
    pub fn topology(&self) -> &Topology {
        &self.opened
    }

    pub fn document(&mut self) -> &mut DocumentMut {
        &mut self.document
    }

    /// Makes this the next revision, and signs it. Any later change breaks the signature.
    pub fn sign(&mut self, key: &SecretKey, expires: Timestamp) -> Result<(), TopologyError> {
        let last = self.parsed()?;
        // Nobody could run what this refuses. Safety is for `save` to judge.
        last.deploy(true)?;
        let revision = i64::try_from(last.revision().unwrap_or(0) + 1)
            .map_err(|_| last.error("`revision` is as high as it can be"))?;
        set(self.document.as_table_mut(), "revision", revision);
        set(self.document.as_table_mut(), "expires", moment(expires));
        let edition = self.parsed()?.issue.edition;
        let mut endorsement = edition.expect("it has a network, revision and expiry").endorsement;
        endorsement.sign(key);
        set(self.document.as_table_mut(), "signature", signature::written(&endorsement));
        Ok(())
    }

    /// Refuses a result that is not valid, could no longer be run, or is unsafe without
    /// `allow_unsafe`.
    pub fn validate(&self, allow_unsafe: bool) -> Result<Topology, TopologyError> {
        let changed = self.parsed()?;
        if self.opened.deploy(true).is_ok() {
            changed.deploy(allow_unsafe)?;
        } else if !allow_unsafe && !changed.is_safe() {
            return Err(TopologyError::failed_check(&changed.origin, &changed.check()));
        }
        Ok(changed)
    }

    /// Replaces the file, if the result passes [`validate`](Self::validate).
    pub fn save(self, allow_unsafe: bool) -> Result<Topology, TopologyError> {
        let changed = self.validate(allow_unsafe)?;
        disk::replace(&self.path, &self.text())
            .map_err(|error| self.opened.error(format!("cannot write the topology: {error}")))?;
        Ok(changed.saved_as(self.opened.origin, self.opened.dir))
    }

    fn parsed(&self) -> Result<Topology, TopologyError> {
        let origin = format!("{} with this change (not saved)", self.opened.origin);
        Topology::parse(&self.text(), &origin)
    }

    fn text(&self) -> String {
        let mut text = self.document.to_string();
        if self.has_crlf {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if self.has_mark {
            text.insert(0, BYTE_ORDER_MARK);
        }
        text
    }
}

/// A moment as a topology writes it, to the second.
pub fn moment(at: Timestamp) -> Value {
    at.to_string().parse().expect("RFC 3339 is TOML")
}

/// Sets a key, keeping the comments around any value that it had.
pub fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}
