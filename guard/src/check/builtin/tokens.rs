//! Puts together the text that a stream carries in JSON, as in `{"delta":"to"}`, `{"delta":"ken"}`.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::bytes::Regex;

/// A JSON array with one string for each key in canonical `json`: all the strings under that key,
/// end to end.
pub(super) fn join(json: &[u8]) -> Vec<u8> {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"([^"\\]|\\.)*":?"#).expect("the pattern is valid"));
    let mut by_key = BTreeMap::<&[u8], Vec<u8>>::new();
    let mut key = &b""[..];
    for string in STRING.find_iter(json) {
        match string.as_bytes() {
            [name @ .., b':'] => key = name,
            quoted => by_key.entry(key).or_default().extend(&quoted[1..quoted.len() - 1]),
        }
    }
    let strings: Vec<Vec<u8>> = by_key.into_values().collect();
    [&b"[\""[..], &strings.join(&b"\",\""[..]), b"\"]"].concat()
}
