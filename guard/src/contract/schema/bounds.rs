//! The limits on a schema and on a payload that can be told before validation starts.

use std::collections::HashMap;

use serde_json::Value;

/// The most values in a schema.
const MAX_WEIGHT: usize = 20_000;
/// What a pattern counts for, since each is compiled into an automaton of up to 10 MB.
const PATTERN_WEIGHT: usize = 100;
/// The most values in a schema that is compiled once for each way to bind its dynamic anchors.
const MAX_DYNAMIC_WEIGHT: usize = 100_000;

/// Refuses a schema that would take too long to compile. The error follows the schema's name.
pub(super) fn check_size(schema: &Value) -> Result<(), String> {
    let mut size = Size::default();
    size.add(schema);
    if size.weight > MAX_WEIGHT {
        return Err(format!(
            "has more than {MAX_WEIGHT} values, where a pattern counts for {PATTERN_WEIGHT}"
        ));
    }
    let bindings = size.dynamic_anchors.values().map(|places| places + 1);
    if bindings.fold(size.weight, usize::saturating_mul) > MAX_DYNAMIC_WEIGHT {
        return Err("has too many dynamic anchors for its size".into());
    }
    Ok(())
}

#[derive(Default)]
struct Size<'a> {
    weight: usize,
    /// How many places define each name.
    dynamic_anchors: HashMap<&'a str, usize>,
}

impl<'a> Size<'a> {
    /// Takes every object for a schema, even in an `enum`, since a reference can point anywhere.
    fn add(&mut self, value: &'a Value) {
        self.weight += 1;
        value.as_array().into_iter().flatten().for_each(|item| self.add(item));
        for (key, member) in value.as_object().into_iter().flatten() {
            match (key.as_str(), member) {
                ("pattern", Value::String(_)) => self.weight += PATTERN_WEIGHT,
                ("patternProperties", Value::Object(patterns)) => {
                    self.weight += patterns.len() * PATTERN_WEIGHT;
                }
                ("$dynamicAnchor", Value::String(name)) => {
                    *self.dynamic_anchors.entry(name).or_default() += 1;
                }
                ("$recursiveAnchor", Value::Bool(true)) => {
                    *self.dynamic_anchors.entry("").or_default() += 1;
                }
                _ => {}
            }
            self.add(member);
        }
    }
}

/// Whether `value` has a number that an integer beyond 64 bits could be rounded to.
pub(super) fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64().is_none_or(|n| n.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(members) => members.values().any(has_huge_number),
        _ => false,
    }
}

/// How many values JSON text holds, without parsing it. An empty array or object counts twice.
pub(super) fn count_values(text: &str) -> usize {
    let mut count = 1;
    let mut quoted = false;
    let mut bytes = text.bytes();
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
