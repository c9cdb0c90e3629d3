//! What goes beside a payload: headers, an idempotency key and trace context.

use mirrornet::Payload;
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyMapping, PyString},
};

use crate::{convert::type_name, error::Error, payload};

/// The tuple that `mirrornet._headers.attachments` makes. The first two are as the program gave them.
#[derive(FromPyObject)]
pub(crate) struct Attachments<'py>(
    Option<Bound<'py, PyAny>>,
    Option<Bound<'py, PyAny>>,
    Option<Vec<(String, String)>>,
);

impl Attachments<'_> {
    /// Makes a payload of `value` that has them.
    pub(crate) fn attach_to(self, value: &Bound<'_, PyAny>) -> PyResult<Payload> {
        let Self(headers, key, trace_context) = self;
        let mut payload = payload::from_python(value)?;
        if let Some(headers) = headers {
            payload = with_headers(payload, &headers)?;
        }
        if let Some(key) = key {
            let key = text("idempotency_key", &key)?.parse().map_err(bad_payload)?;
            payload = payload.with_idempotency_key(key);
        }
        // Tracing must not fail a send, so what does not fit beside the program's headers stays out.
        for (name, value) in trace_context.into_iter().flatten() {
            payload = payload.clone().with_header(&name, &value).unwrap_or(payload);
        }
        Ok(payload)
    }
}

fn with_headers(mut payload: Payload, headers: &Bound<'_, PyAny>) -> PyResult<Payload> {
    let mapping = headers.cast::<PyMapping>();
    let mapping = mapping.map_err(|_| wrong_type("headers", "a dict", headers))?;
    for item in mapping.items()? {
        let (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let name = text("a header's name", &name)?;
        let value = text("a header's value", &value)?;
        payload = payload.with_header(name, value).map_err(bad_payload)?;
    }
    Ok(payload)
}

fn text<'a>(what: &str, value: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(what, "a str", value))?;
    let invalid = |_| bad_payload(format!("{what} has a lone surrogate, which UTF-8 lacks"));
    Ok(text.to_str().map_err(invalid)?)
}

fn wrong_type(what: &str, wanted: &str, given: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(format!("{what} must be {wanted}, not {}", type_name(given)))
}

fn bad_payload(error: impl std::fmt::Display) -> Error {
    Error::new("BadPayload", error)
}
