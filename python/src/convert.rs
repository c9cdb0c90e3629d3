//! Converts the small values that many classes take from Python or give to it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mirrornet::{Context, Finding, Kind, Name, Payload, Tier};
use pyo3::{call::PyCallArgs, exceptions::PyValueError, prelude::*};

/// A payload's kind, context and sources.
pub(crate) type Labels = (Option<String>, Option<String>, Vec<(String, &'static str, bool)>);
/// The check and the reason of each finding.
pub(crate) type Findings = Vec<(String, String)>;

/// An instance of a class that the Python half defines.
pub(crate) fn instance<'py>(
    py: Python<'py>,
    class: &str,
    args: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("mirrornet")?.getattr(class)?.call1(args)
}

pub(crate) fn type_name(value: &Bound<'_, PyAny>) -> String {
    value.get_type().name().map(|name| name.to_string()).unwrap_or_default()
}

pub(crate) fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// A timeout from Python, where `None` and infinity are no limit.
pub(crate) fn time_limit(name: &str, value: Option<f64>) -> PyResult<Duration> {
    seconds(name, value.unwrap_or(f64::INFINITY))
}

/// A number of seconds from Python. Infinity is a century, which every clock can still add.
pub(crate) fn seconds(name: &str, value: f64) -> PyResult<Duration> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    if value.is_nan() || value < 0.0 {
        return Err(value_error(format!("{name} must be 0 or more seconds, not {value}")));
    }
    Ok(Duration::from_secs_f64(value.min(CENTURY)))
}

pub(crate) fn names(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

pub(crate) fn timestamp(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub(crate) fn labels(payload: &Payload) -> Labels {
    let sources = payload.sources().iter();
    (
        payload.kind().map(Kind::to_string),
        payload.context().as_ref().map(Context::to_string),
        sources.map(|one| (one.name().into(), one.tier().as_str(), one.is_agent())).collect(),
    )
}

pub(crate) fn findings(findings: &[Finding]) -> Findings {
    findings.iter().map(|one| (one.check.clone(), one.reason.clone())).collect()
}

pub(crate) fn tier(text: &str) -> PyResult<Tier> {
    text.parse().map_err(value_error)
}
