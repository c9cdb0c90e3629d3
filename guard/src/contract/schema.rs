//! One JSON Schema: its file, its digest, and holding a payload to it.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use mirrornet_common::{Digest, Printable, json::canonicalize};
use serde_json::{Value, json};

use super::bounds::{self, Extent};

/// The largest schema file.
const MAX_FILE: u64 = 256 << 10;
/// The most values in a payload under a contract. Parsed, each takes up to about 700 bytes.
const MAX_VALUES: usize = 100_000;
/// Finding where a payload is wrong takes memory for each rule that it breaks. Past this product
/// of its values and its schema's weight, the sender is told only that it is wrong.
const MAX_EXPLAINED: usize = 1_000_000;
/// The names that the schema and its yes-or-no form are compiled under.
const OWN: &str = "mirror://contract/schema";
const QUICK: &str = "mirror://contract/quick";

pub(super) struct Schema {
    compiled: Schemas,
    own: SchemaIndex,
    /// The same, stopping at the first fault.
    quick: SchemaIndex,
    extent: Extent,
}

/// A schema file that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema {path:?} {}", Printable(.problem))]
pub struct SchemaError {
    path: PathBuf,
    problem: String,
}

/// The digest that pins the schema in `path`, if it is one that a contract can use. It is that of
/// the canonical JSON, so spacing, line endings and a byte-order mark make no difference.
pub fn schema_digest(path: &Path) -> Result<Digest, SchemaError> {
    let digest =
        read(path).and_then(|text| Schema::compile(&text).map(|_| Digest::of(text.as_bytes())));
    digest.map_err(|problem| SchemaError { path: path.into(), problem })
}

impl Schema {
    pub fn load(path: &Path, pinned: Digest) -> Result<Self, SchemaError> {
        let schema = read(path).and_then(|text| match Digest::of(text.as_bytes()) {
            found if found == pinned => Self::compile(&text),
            found => Err(format!(
                "is not the one that the topology pins: its digest is blake3:{found}. Restore the \
                 file, or pin that digest if the change is meant"
            )),
        });
        schema.map_err(|problem| SchemaError { path: path.into(), problem })
    }

    /// The error holds nothing of `text`.
    pub fn validate(&self, text: &str) -> Result<(), String> {
        let values = bounds::count_values(text);
        if values > MAX_VALUES {
            return Err(format!("it has more than {MAX_VALUES} values"));
        }
        let value = parse_exactly(text).ok_or(
            "it is not canonical JSON (a key may be repeated), or has an integer beyond 64 bits",
        )?;
        if self.extent.needs_exact_numbers && bounds::has_inexact_number(&value) {
            return Err("it has a number of 2^53 or more, which this schema cannot judge".into());
        }
        if self.compiled.validate(&value, self.quick).is_ok() {
            return Ok(());
        }
        let affordable = values * self.extent.weight <= MAX_EXPLAINED;
        let fault = affordable.then(|| self.compiled.validate(&value, self.own).err()).flatten();
        Err(fault.map_or_else(|| "it breaks the schema".into(), |fault| explain(&fault)))
    }

    fn compile(text: &str) -> Result<Self, String> {
        let value: Value =
            serde_json::from_str(text).map_err(|error| format!("cannot be read: {error}"))?;
        let extent = bounds::measure(&value)?;
        let (mut compiler, mut compiled) = (Compiler::new(), Schemas::new());
        // With no scheme registered, it can load nothing.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let invalid = |error: boon::CompileError| {
            let error = format!("{error:#}").replace(OWN, "").replace('\n', " ");
            format!("is not valid: {}", error.chars().take(500).collect::<String>())
        };
        let wrapper = json!({ "if": { "$ref": OWN }, "else": false });
        compiler.add_resource(OWN, value).map_err(invalid)?;
        compiler.add_resource(QUICK, wrapper).map_err(invalid)?;
        let own = compiler.compile(OWN, &mut compiled).map_err(invalid)?;
        let quick = compiler.compile(QUICK, &mut compiled).map_err(invalid)?;
        Ok(Self { compiled, own, quick, extent })
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").finish_non_exhaustive()
    }
}

/// The canonical form of a schema file.
fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err("is larger than 256 KiB".into());
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    canonicalize(text.ok_or("must be saved as UTF-8")?).map_err(|error| format!("has {error}"))
}

/// Parses text that every reader takes to mean the same. A sender is trusted neither to have made
/// it canonical nor to have left repeated keys out, so it must be what its own value is written as.
fn parse_exactly(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    (canonicalize(&value.to_string()).ok()? == text).then_some(value)
}

/// Names the first broken rule by its place in the schema. Its place in the payload is left out,
/// since keys are the sender's text too.
fn explain(mut fault: &ValidationError<'_, '_>) -> String {
    while let (ErrorKind::Schema { .. }, [first, ..])
    | (ErrorKind::Group | ErrorKind::Reference { .. } | ErrorKind::AllOf, [first, ..]) =
        (&fault.kind, &fault.causes[..])
    {
        fault = first;
    }
    let place = fault.schema_url.split_once('#').map_or("", |(_, pointer)| pointer);
    match (&fault.kind, fault.kind.keyword_path()) {
        (ErrorKind::Required { want }, _) => {
            format!("it lacks {}, which #{place} requires", want.join(", "))
        }
        (_, Some(path)) => format!("it breaks #{place}/{}", path.keyword),
        (_, None) => format!("it breaks #{place}"),
    }
}
