//! Why a schema file cannot be used.

use std::path::{Path, PathBuf};

use mirrornet_common::Printable;

/// A schema file that is missing, changed, malformed or too costly.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema {path:?} {}", Printable(.problem))]
pub struct SchemaError {
    path: PathBuf,
    problem: String,
}

impl SchemaError {
    /// `problem` is the rest of a sentence that starts with the file's name.
    pub(super) fn new(path: &Path, problem: String) -> Self {
        Self { path: path.into(), problem }
    }
}
