//! The relays' answers to an operator, which reach `_inspection.py` as the JSON that `mirror` prints.

use std::sync::Arc;

use mirrornet_agent::to_json;
use pyo3::prelude::*;

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct PurgePreview(pub Arc<mirrornet::PurgePreview>);

#[pymethods]
impl PurgePreview {
    fn json(&self) -> String {
        to_json(&*self.0)
    }
}
