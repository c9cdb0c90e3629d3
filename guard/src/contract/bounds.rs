//! Keeps the work of validation within a payload's size times a schema's weight.
//!
//! A schema without references is a tree, and each of its rules is applied at most once to each
//! value. References can make that exponential, so they are counted as if written out in full.

use serde_json::Value;

/// The most values in a schema with its references written out.
const MAX_WEIGHT: usize = 20_000;
/// The deepest nesting, references included. It bounds the stack.
const MAX_DEPTH: usize = 64;
/// What a pattern counts for, since each is compiled into an automaton of up to 10 MB.
const PATTERN_WEIGHT: usize = 100;
/// The validator compares numbers as doubles, which tell integers apart only below this.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;
/// The keywords whose own keys are names, rather than keywords.
const MAPS: [&str; 6] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];

#[derive(Debug, Default)]
pub(super) struct Extent {
    pub weight: usize,
    /// Whether rounding a payload's large numbers could change the verdict.
    pub needs_exact_numbers: bool,
}

/// The error follows the schema's name.
pub(super) fn measure(schema: &Value) -> Result<Extent, String> {
    let mut extent = Extent { weight: 0, needs_exact_numbers: has_inexact_number(schema) };
    extent.add(schema, schema, 0)?;
    Ok(extent)
}

impl Extent {
    /// Takes every object for a schema, even in an `enum`, since a reference can point anywhere.
    fn add(&mut self, root: &Value, value: &Value, depth: usize) -> Result<(), String> {
        self.weight += 1;
        if self.weight > MAX_WEIGHT {
            return Err(format!("has more than {MAX_WEIGHT} values with each $ref written out"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("refers to itself, or is nested more than {MAX_DEPTH} deep"));
        }
        for item in value.as_array().into_iter().flatten() {
            self.add(root, item, depth + 1)?;
        }
        for (key, member) in value.as_object().into_iter().flatten() {
            match (key.as_str(), member) {
                ("$ref", Value::String(to)) => self.add(root, target(root, to)?, depth + 1)?,
                ("$dynamicRef" | "$recursiveRef", Value::String(_)) => {
                    return Err(format!("uses {key}, and only $ref is allowed"));
                }
                ("$id", Value::String(_)) if depth > 0 => {
                    return Err("has an $id below its top, which would redirect a $ref".into());
                }
                ("$schema", Value::String(draft)) if draft.contains("draft-04") => {
                    return Err("is of draft 4; use draft 6 or later".into());
                }
                (_, Value::Object(named)) if MAPS.contains(&key.as_str()) => {
                    if key == "patternProperties" {
                        self.weight += named.len() * PATTERN_WEIGHT;
                    }
                    named.values().try_for_each(|member| self.add(root, member, depth + 1))?;
                }
                _ => {
                    if key == "pattern" {
                        self.weight += PATTERN_WEIGHT;
                    }
                    self.needs_exact_numbers |= key == "multipleOf";
                    self.add(root, member, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}

fn target<'a>(root: &'a Value, reference: &str) -> Result<&'a Value, String> {
    let pointer = reference.strip_prefix('#');
    let pointer =
        pointer.and_then(|text| percent_encoding::percent_decode_str(text).decode_utf8().ok());
    pointer.and_then(|pointer| root.pointer(&pointer)).ok_or_else(|| {
        format!(
            "refers to {reference:?}. Nothing is fetched, so a $ref must point into the same file, \
             as \"#/$defs/name\" does"
        )
    })
}

pub(super) fn has_inexact_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64().is_none_or(|number| number.abs() >= EXACT_BELOW),
        Value::Array(items) => items.iter().any(has_inexact_number),
        Value::Object(members) => members.values().any(has_inexact_number),
        _ => false,
    }
}

/// How many values JSON text holds, without parsing it. An empty array or object counts twice.
pub(super) fn count_values(text: &str) -> usize {
    let (mut count, mut quoted, mut bytes) = (1, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}
