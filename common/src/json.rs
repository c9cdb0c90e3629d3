//! Canonical JSON (RFC 8785).

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("json")]
pub struct JsonError;

pub fn canonicalize(_text: &str) -> Result<String, JsonError> {
    Err(JsonError)
}
