//! Makes a payload of a Python value, with or without labels.

use mirrornet::{Context, Format, Kind, Payload};
use pyo3::{
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyByteArray, PyBytes, PyDict, PyList, PyMemoryView, PyString},
};

use crate::{
    convert::{self, Labels, tier, value_error},
    error::Error,
    json,
    message::Message,
};

/// A payload's bytes, format and labels.
pub(crate) type PayloadParts<'py> = (Bound<'py, PyBytes>, String, Labels);

/// A `str` is text, anything like `bytes` is bytes, and the rest is JSON. A `Message` or a
/// `Labelled` brings its own payload, with its labels.
pub(crate) fn from_python(value: &Bound<'_, PyAny>) -> PyResult<Payload> {
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(json::utf8(text).map_err(Error::from)?.into());
    }
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    if value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>() {
        return from_python(&value.py().get_type::<PyBytes>().call1((value,))?);
    }
    if !value.is_instance_of::<PyDict>()
        && !value.is_instance_of::<PyList>()
        && let Some(native) = value.getattr_opt("_native")?
    {
        if let Ok(message) = native.cast::<Message>() {
            return Ok(message.get().inner().into());
        }
        if let Ok(labelled) = native.cast::<Labelled>() {
            return Ok(labelled.get().0.clone());
        }
    }
    let json = json::encode(value).map_err(Error::from)?;
    Ok(Payload::new(Format::Json, json).map_err(Error::from)?)
}

pub(crate) fn to_python<'py>(py: Python<'py>, payload: &Payload) -> PayloadParts<'py> {
    (PyBytes::new(py, payload.bytes()), payload.format().to_string(), convert::labels(payload))
}

/// A payload that has been given labels.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Labelled(pub Payload);

#[pymethods]
impl Labelled {
    #[new]
    fn new(
        payload: &Bound<'_, PyAny>,
        kind: Option<&str>,
        sources: Vec<(String, String)>,
        derived_from: Vec<Bound<'_, Message>>,
        context: Option<PyBackedBytes>,
    ) -> PyResult<Self> {
        let kind = kind.map(str::parse::<Kind>).transpose().map_err(value_error)?;
        let mut payload = kind.into_iter().fold(from_python(payload)?, Payload::with_kind);
        for (name, text) in sources {
            payload = payload.with_source(&name, tier(&text)?);
        }
        for message in derived_from {
            payload = payload.derived_from(message.get().inner());
        }
        Ok(Self(context.map(Context::of).into_iter().fold(payload, Payload::with_context)))
    }
}
