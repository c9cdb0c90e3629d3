//! The relays' answers to an operator, which reach `_inspection.py` as the JSON that `mirror` prints.

use std::sync::Arc;

use pyo3::prelude::*;
use serde::Serialize;

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct PurgePreview(pub Arc<mirrornet::PurgePreview>);

#[pymethods]
impl PurgePreview {
    fn json(&self) -> String {
        to_json(&*self.0)
    }
}

pub(crate) fn to_json(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("every key in an answer is a string")
}
