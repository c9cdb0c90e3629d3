//! Makes a Python exception of an error.

use std::fmt::Display;

use mirrornet_agent::Classified;
use mirrornet_common::secret;
use pyo3::prelude::*;

use crate::convert::instance;

/// An exception of `mirrornet`, in a form that needs no GIL.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    class: &'static str,
    message: String,
    /// The name and the value, for the classes that have a `reason` or an `id`.
    attribute: Option<(&'static str, String)>,
}

impl Error {
    pub(crate) fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: secret::redact(&message.to_string()), attribute: None }
    }

    pub(crate) fn closed(message: &str) -> Self {
        Self::new("Closed", message)
    }
}

impl<'py> IntoPyObject<'py> for Error {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let exception = instance(py, self.class, (self.message,))?;
        if let Some((name, value)) = self.attribute {
            exception.setattr(name, value)?;
        }
        Ok(exception)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        Python::attach(|py| error.into_pyobject(py).map_or_else(|failed| failed, PyErr::from_value))
    }
}

impl<E: Classified> From<E> for Error {
    fn from(error: E) -> Self {
        let class = error.class();
        let mut message = error.to_string();
        if class == "UnsafeTopology" {
            let advice = "To run it as it is, pass allow_unsafe_topology=True.";
            message = format!("{}\n{advice}", message.trim_end());
        }
        Self { attribute: error.attribute(), ..Self::new(class, message) }
    }
}
