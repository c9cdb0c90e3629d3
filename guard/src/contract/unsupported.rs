//! Takes the place of `schema/` in a build without the `contracts` feature. No schema loads, so
//! no message can meet a contract.

use std::path::Path;

use mirrornet_common::Digest;

use super::error::SchemaError;

pub(super) enum Schema {}

/// Always fails, because this build cannot tell whether a schema is usable.
pub fn schema_digest(path: &Path) -> Result<Digest, SchemaError> {
    Err(unsupported(path))
}

impl Schema {
    pub(super) fn load(path: &Path, _pinned: Digest) -> Result<Self, SchemaError> {
        Err(unsupported(path))
    }

    pub(super) fn objection(&self, _text: &str) -> Result<Option<String>, SchemaError> {
        match *self {}
    }
}

fn unsupported(path: &Path) -> SchemaError {
    let problem = "cannot be used, because this program was built without the `contracts` feature";
    SchemaError::new(path, problem.into())
}
