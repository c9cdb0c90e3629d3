//! W3C trace context. A message has it in headers, and a process in environment variables, which
//! is OpenTelemetry's convention. What is not valid is ignored, as the standard requires.

use std::env;

use crate::Headers;

const PARENT_HEADER: &str = "traceparent";
const STATE_HEADER: &str = "tracestate";
const PARENT_VARIABLE: &str = "TRACEPARENT";
const STATE_VARIABLE: &str = "TRACESTATE";

/// The most entries that the standard allows in a `tracestate`.
const MAX_STATE_ENTRIES: usize = 32;

/// Whether the header with this name is part of a trace context.
pub(crate) fn has_header(name: &str) -> bool {
    name == PARENT_HEADER || name == STATE_HEADER
}

/// The headers for this process's own trace context, the parent first.
pub(crate) fn headers() -> Vec<(&'static str, String)> {
    let Some(parent) = env::var(PARENT_VARIABLE).ok().filter(|it| is_parent(it)) else {
        return Vec::new();
    };
    let state = env::var(STATE_VARIABLE).ok().filter(|it| is_state(it));
    [(PARENT_HEADER, parent)].into_iter().chain(state.map(|it| (STATE_HEADER, it))).collect()
}

/// The variables for a process that handles a message. One with no value must be unset.
pub(crate) fn variables(headers: &Headers) -> [(&'static str, Option<&str>); 2] {
    let parent = headers.get(PARENT_HEADER).filter(|it| is_parent(it));
    let state = headers.get(STATE_HEADER).filter(|it| parent.is_some() && is_state(it));
    [(PARENT_VARIABLE, parent), (STATE_VARIABLE, state)]
}

fn is_parent(text: &str) -> bool {
    let is_hex = |field: &str, length: usize| {
        field.len() == length && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, length: usize| is_hex(field, length) && field != "0".repeat(length);
    let fields: Vec<&str> = text.split('-').collect();
    let [version, trace, span, flags, ref later @ ..] = fields[..] else { return false };
    text.bytes().all(|it| it.is_ascii_graphic())
        && is_hex(version, 2)
        && version != "ff"
        && is_id(trace, 32)
        && is_id(span, 16)
        && is_hex(flags, 2)
        && (later.is_empty() || version != "00")
}

fn is_state(text: &str) -> bool {
    let is_in_key =
        |it: u8| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'*' | b'/' | b'@');
    let is_in_value = |it: u8| matches!(it, b' '..=b'~') && it != b'=';
    let is_made_of = |part: &str, is_allowed: fn(u8) -> bool| {
        (1..=256).contains(&part.len()) && part.bytes().all(is_allowed)
    };
    let entries = text.split(',').map(|entry| entry.trim_matches([' ', '\t']));
    let entries: Vec<&str> = entries.filter(|entry| !entry.is_empty()).collect();
    (1..=MAX_STATE_ENTRIES).contains(&entries.len())
        && entries.iter().all(|entry| {
            let (key, value) = entry.split_once('=').unwrap_or_default();
            is_made_of(key, is_in_key) && is_made_of(value, is_in_value)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

    #[test]
    fn only_a_later_version_of_traceparent_may_have_more_fields() {
        assert!(is_parent(PARENT));
        assert!(is_parent(&format!("01{}-more", &PARENT[2..])));
        for bad in [
            String::new(),
            format!("{PARENT}-more"),
            format!("01{}-\0", &PARENT[2..]),
            format!("ff{}", &PARENT[2..]),
            PARENT.to_uppercase(),
            PARENT.replace("00f067aa0ba902b7", "0000000000000000"),
        ] {
            assert!(!is_parent(&bad), "{bad:?}");
        }
    }

    #[test]
    fn tracestate_is_a_short_list_of_printable_entries() {
        assert!(is_state("a=1, ,b@c=x y"));
        for bad in ["", "a", "a=", "A=1", "a=1\n", "a=\0", "a=b=c", &"a=1,".repeat(33)] {
            assert!(!is_state(bad), "{bad:?}");
        }
    }
}
