//! Writes a Python value as JSON, and refuses what JSON would change.

use std::{io::Write, ops::Range};

use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};

use crate::{convert::type_name, error::Error};

/// As deep as canonical JSON goes. It also stops at a value that contains itself.
const MAX_DEPTH: usize = 128;
/// Canonical JSON writes these floats as integers of up to 17 significant digits, and Python would
/// read that as an unequal `int`. They are sent with all their digits, which an integer keeps.
const WHOLE_AND_ROUNDED: Range<f64> = (1u64 << 53) as f64..1e21;

pub(crate) fn encode(value: &Bound<'_, PyAny>) -> Result<Vec<u8>, EncodeError> {
    let mut json = Vec::new();
    write(&mut json, value, 0)?;
    Ok(json)
}

/// Why a value cannot be sent. `json.dumps` would change some of these without a word.
pub(crate) struct EncodeError {
    /// The subscripts that lead to it, innermost first.
    path: Vec<String>,
    problem: String,
}

impl EncodeError {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: Vec::new(), problem: problem.into() }
    }

    fn at_subscript(mut self, subscript: String) -> Self {
        self.path.push(subscript);
        self
    }
}

impl From<EncodeError> for Error {
    fn from(EncodeError { path, problem }: EncodeError) -> Self {
        const SHOWN: usize = 8;
        let shown: String = path.iter().rev().take(SHOWN).map(|at| format!("[{at}]")).collect();
        let more = if path.len() > SHOWN { "..." } else { "" };
        Self::new("BadPayload", format!("payload{shown}{more} {problem}"))
    }
}

fn write(json: &mut Vec<u8>, value: &Bound<'_, PyAny>, depth: usize) -> Result<(), EncodeError> {
    if let Ok(text) = value.cast::<PyString>() {
        write_string(json, text)?;
    } else if value.is_none() {
        json.extend(b"null");
    } else if let Ok(truth) = value.cast::<PyBool>() {
        write!(json, "{}", truth.is_true()).ok();
    } else if value.is_instance_of::<PyInt>() {
        write_integer(json, value)?;
    } else if let Ok(float) = value.cast::<PyFloat>() {
        if !float.value().is_finite() {
            let problem = format!("is {}, which JSON lacks: send None or a str", float.value());
            return Err(EncodeError::new(problem));
        }
        write_float(json, float.value());
    } else if let Ok(dict) = value.cast::<PyDict>() {
        write_object(json, dict, deeper(depth)?)?;
    } else if let Ok(list) = value.cast::<PyList>() {
        write_array(json, list.iter(), deeper(depth)?)?;
    } else if let Ok(tuple) = value.cast::<PyTuple>() {
        write_array(json, tuple.iter(), deeper(depth)?)?;
    } else {
        return Err(EncodeError::new(format!(
            "is of type {}, which JSON lacks: make it a dict, list, str, number, bool or None",
            type_name(value)
        )));
    }
    Ok(())
}

fn write_string(json: &mut Vec<u8>, text: &Bound<'_, PyString>) -> Result<(), EncodeError> {
    serde_json::to_writer(json, utf8(text)?).ok();
    Ok(())
}

fn write_integer(json: &mut Vec<u8>, value: &Bound<'_, PyAny>) -> Result<(), EncodeError> {
    if let Ok(small) = value.extract::<i64>() {
        write!(json, "{small}").ok();
        return Ok(());
    }
    // The method of `int` itself, since that of a subclass may print something else.
    let digits = value.py().get_type::<PyInt>().call_method1("__repr__", (value,));
    let digits =
        digits.map_err(|_| EncodeError::new("has more digits than Python reads: send a str"))?;
    write!(json, "{digits}").ok();
    Ok(())
}

fn write_float(json: &mut Vec<u8>, float: f64) {
    if WHOLE_AND_ROUNDED.contains(&float.abs()) {
        write!(json, "{float:.0}").ok();
    } else {
        write!(json, "{float:e}").ok();
    }
}

fn write_object(
    json: &mut Vec<u8>,
    dict: &Bound<'_, PyDict>,
    depth: usize,
) -> Result<(), EncodeError> {
    json.push(b'{');
    for (index, (key, value)) in dict.iter().enumerate() {
        let key = key.cast::<PyString>().map_err(|_| {
            let class = type_name(&key);
            EncodeError::new(format!("has a key of type {class}, and JSON keys are str"))
        })?;
        json.extend((index > 0).then_some(b','));
        write_string(json, key)?;
        json.push(b':');
        write(json, &value, depth).map_err(|error| error.at_subscript(format!("{key:?}")))?;
    }
    json.push(b'}');
    Ok(())
}

fn write_array<'py>(
    json: &mut Vec<u8>,
    items: impl Iterator<Item = Bound<'py, PyAny>>,
    depth: usize,
) -> Result<(), EncodeError> {
    json.push(b'[');
    for (index, item) in items.enumerate() {
        json.extend((index > 0).then_some(b','));
        write(json, &item, depth).map_err(|error| error.at_subscript(index.to_string()))?;
    }
    json.push(b']');
    Ok(())
}

fn deeper(depth: usize) -> Result<usize, EncodeError> {
    if depth == MAX_DEPTH {
        let problem = format!("is nested more than {MAX_DEPTH} deep, or contains itself");
        return Err(EncodeError::new(problem));
    }
    Ok(depth + 1)
}

pub(crate) fn utf8<'a>(text: &'a Bound<'_, PyString>) -> Result<&'a str, EncodeError> {
    text.to_str()
        .map_err(|_| EncodeError::new("has a lone surrogate, which UTF-8 lacks: send bytes"))
}
