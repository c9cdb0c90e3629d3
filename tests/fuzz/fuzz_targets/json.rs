//! Canonical JSON: it is idempotent, and serde_json agrees on what is JSON and what it means.

#![cfg_attr(not(test), no_main)]

use mirrornet_common::json::canonicalize;
use serde_json::Value;

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let theirs = serde_json::from_str::<Value>(text.strip_prefix('\u{feff}').unwrap_or(text));
    match (canonicalize(text), theirs) {
        (Ok(canonical), Ok(value)) => {
            assert_eq!(canonicalize(&canonical).as_ref(), Ok(&canonical));
            assert!(same(&serde_json::from_str(&canonical).unwrap(), &value), "{canonical}");
        }
        // serde_json stops one level sooner, and refuses an integer too large for a double.
        (Ok(canonical), Err(error)) => {
            assert_eq!(canonicalize(&canonical).as_ref(), Ok(&canonical));
            let error = error.to_string();
            let long_integer = data.split(|byte| !byte.is_ascii_digit()).any(|run| run.len() > 308);
            assert!(
                error.starts_with("recursion limit")
                    || (error.starts_with("number out of range") && long_integer),
                "{error}"
            );
        }
        // serde_json keeps the last value of a repeated key.
        (Err(error), Ok(_)) => assert!(error.to_string().contains("is repeated"), "{error}"),
        (Err(_), Err(_)) => {}
    }
}

/// Equality that lets `1.0` be `1`.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && same(a.1, b.1))
        }
        _ => a == b,
    }
}
