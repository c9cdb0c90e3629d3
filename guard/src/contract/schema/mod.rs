//! One JSON Schema: its file, its digest, and the validation of a payload against it.

mod bounds;
mod meter;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use jsonschema::{
    PatternOptions, ReferencingError, Registry, ValidationError, Validator,
    error::ValidationErrorKind,
};
use mirrornet_common::{Digest, json::canonicalize};
use serde_json::{Value, json};

use self::meter::{Exhausted, Metered, MeteredJson};
use super::error::SchemaError;

/// The largest schema file.
const MAX_FILE: u64 = 256 << 10;
/// The most values in a payload under a contract. Parsed, each takes up to about 700 bytes.
const MAX_VALUES: usize = 100_000;
/// How many times over a validation may read a payload, and the steps that it always and never has.
const MAX_READINGS: usize = 20_000;
const MIN_STEPS: usize = 1_000_000;
const MAX_STEPS: usize = 100_000_000;
/// Finding where a payload is wrong takes memory for each rule that it breaks. Past this many
/// steps, the sender is told only that it is wrong.
const MAX_EXPLAINING_STEPS: usize = 1_000_000;
/// The name under which a schema is referred to.
const OWN: &str = "json-schema:///contract.json";
/// What drafts 6 and 7 allow a validator to assert of a string. Later drafts forbid that.
const CONTENT_ENCODINGS: [&str; 5] = ["base16", "base32", "base32hex", "base64", "base64url"];

pub(super) struct Schema {
    path: PathBuf,
    validator: Validator<MeteredJson>,
    /// It has an integer beyond 64 bits, which the validator knows only as a double.
    is_rounded: bool,
}

/// The digest that pins the schema in `path`, if it is one that a contract can use. It is that of
/// the canonical JSON, so spacing, line endings and a byte-order mark make no difference.
pub fn schema_digest(path: &Path) -> Result<Digest, SchemaError> {
    let digest = read(path)
        .and_then(|text| Schema::compile(path, &text).map(|_| Digest::of(text.as_bytes())));
    digest.map_err(|problem| SchemaError::new(path, problem))
}

impl Schema {
    pub(super) fn load(path: &Path, pinned: Digest) -> Result<Self, SchemaError> {
        let schema = read(path).and_then(|text| match Digest::of(text.as_bytes()) {
            found if found == pinned => Self::compile(path, &text),
            found => Err(format!(
                "is not the one that the topology pins: its digest is blake3:{found}. Restore the \
                 file, or pin that digest if the change is meant"
            )),
        });
        schema.map_err(|problem| SchemaError::new(path, problem))
    }

    /// `Ok(Some(_))` says why `text` is not valid, and holds nothing of it.
    pub(super) fn objection(&self, text: &str) -> Result<Option<String>, SchemaError> {
        meter::on_large_stack(|| self.validate(text).err())
            .map_err(|error| SchemaError::new(&self.path, format!("cannot be applied: {error}")))
    }

    fn validate(&self, text: &str) -> Result<(), String> {
        if bounds::count_values(text) > MAX_VALUES {
            return Err(format!("it has more than {MAX_VALUES} values"));
        }
        let value = parse_exactly(text).ok_or(
            "it is not canonical JSON (a key may be repeated), or has an integer beyond 64 bits",
        )?;
        if self.is_rounded && bounds::has_huge_number(&value) {
            return Err("it has a number of 2^63 or more, which this schema cannot judge".into());
        }
        let steps = meter::steps_in(&value).saturating_mul(MAX_READINGS);
        let steps = steps.clamp(MIN_STEPS, MAX_STEPS);
        match meter::within(steps, || self.validator.is_valid(Metered(&value))) {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.explain(&value).unwrap_or("it breaks the schema".into())),
            Err(Exhausted) => Err("holding it to the schema takes too much work".into()),
        }
    }

    /// Names the first broken rule by its place in the schema. Its place in the payload is left
    /// out, since keys are the sender's text too.
    fn explain(&self, value: &Value) -> Option<String> {
        let validate = || self.validator.validate(Metered(value));
        let fault = meter::within(MAX_EXPLAINING_STEPS, validate).ok()?.err()?;
        let place = fault.schema_path().as_str();
        Some(match (fault.kind(), place.strip_suffix("/required")) {
            (ValidationErrorKind::Required { property: Value::String(name) }, Some(place)) => {
                format!("it lacks {name}, which #{place} requires")
            }
            _ => format!("it breaks #{place}"),
        })
    }

    fn compile(path: &Path, text: &str) -> Result<Self, String> {
        let value: Value =
            serde_json::from_str(text).map_err(|error| format!("cannot be read: {error}"))?;
        bounds::check_size(&value)?;
        let build = || validator_for(&value).map_err(|error| unusable(&error));
        let validator =
            meter::on_large_stack(build).map_err(|error| format!("cannot be read: {error}"))??;
        Ok(Self { path: path.into(), validator, is_rounded: parse_exactly(text).is_none() })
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

fn validator_for(schema: &Value) -> Result<Validator<MeteredJson>, ValidationError<'static>> {
    let options = || {
        let options = jsonschema::options_for::<MeteredJson>()
            .offline()
            .with_pattern_options(PatternOptions::regex())
            .without_content_media_type_support("application/json");
        CONTENT_ENCODINGS
            .into_iter()
            .fold(options, |options, name| options.without_content_encoding_support(name))
    };
    // One setting asserts formats both of the schema and of payloads. Drafts 6 and 7 need it for
    // payloads, and would then refuse a pattern with `(?i)`, which later drafts take. So the schema
    // is checked without it, and applied through a reference, whose target is not checked again.
    options().should_validate_formats(false).build(schema)?;
    let registry = Registry::new().add(OWN, schema)?.prepare()?;
    options().with_registry(&registry).build(&json!({ "$ref": OWN }))
}

/// Why a schema does not compile, in words that follow its name.
fn unusable(error: &ValidationError<'_>) -> String {
    let words: String = error.to_string().chars().take(500).collect();
    let place = error.instance_path();
    match error.kind() {
        ValidationErrorKind::Referencing(ReferencingError::Unretrievable { uri, .. }) => format!(
            "refers to {uri:?}. Nothing is fetched, so a $ref must point into the same file, as \
             \"#/$defs/name\" does"
        ),
        ValidationErrorKind::Format { format } if format == "regex" => format!(
            "is not valid at #{place}: {words}. A pattern is ECMA-262's, without look-around or \
             back-references"
        ),
        _ => format!("is not valid at #{place}: {words}"),
    }
}
