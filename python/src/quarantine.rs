//! The native half of `mirrornet.Quarantine`.

use std::path::PathBuf;

use mirrornet::Held;
use pyo3::prelude::*;

use crate::{
    convert::{Findings, findings, timestamp},
    error::Error,
    payload::{self, PayloadParts},
};

#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Quarantine(pub mirrornet::Quarantine);

/// The id, the address, the tier, the size, the time, the findings, and whether it is released.
type Summary = (String, String, &'static str, u64, f64, Findings, bool);

#[pymethods]
impl Quarantine {
    #[new]
    fn new(state: PathBuf) -> PyResult<Self> {
        let state = mirrornet_topology::path::resolve(&state)
            .map_err(|error| Error::new("ConfigError", format!("the state directory: {error}")))?;
        Ok(Self(mirrornet::Quarantine::open(state)))
    }

    fn all(&self, py: Python<'_>) -> PyResult<Vec<Summary>> {
        Ok(py.detach(|| self.0.list()).map_err(Error::from)?.iter().map(summary).collect())
    }

    fn show<'py>(&self, py: Python<'py>, id: &str) -> PyResult<(Summary, PayloadParts<'py>)> {
        let (held, payload) = py.detach(|| self.0.show(id)).map_err(Error::from)?;
        Ok((summary(&held), payload::to_python(py, &payload)))
    }

    fn release(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.release(id)).map_err(Error::from)?)
    }

    fn discard(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.discard(id)).map_err(Error::from)?)
    }
}

fn summary(held: &Held) -> Summary {
    let Held { id, to, tier, size, held_at, released, .. } = held;
    let at = timestamp(*held_at);
    let findings = findings(&held.findings);
    (id.to_string(), to.to_string(), tier.as_str(), *size, at, findings, *released)
}
