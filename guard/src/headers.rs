//! A message's headers and idempotency key, which are its sender's words as much as its payload is.

use mirrornet_common::{Arrival, Headers, Payload, labels_mut};

const TRACEPARENT: &str = "traceparent";
/// Tracing adds these unasked, so they do not get a message rejected as any other header would.
const TRACE_CONTEXT: [&str; 2] = [TRACEPARENT, "tracestate"];

/// The headers in which a sender can say something, which is all but a well-formed `traceparent`.
pub(crate) fn free_text(headers: &Headers) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().filter(|&(name, value)| name != TRACEPARENT || !is_traceparent(value))
}

/// What a message's headers and key count towards `max_size`.
pub(crate) fn size(arrival: &Arrival) -> usize {
    let headers = free_text(arrival.headers()).map(|(name, value)| name.len() + value.len());
    headers.sum::<usize>() + arrival.key().map_or(0, |key| key.as_str().len())
}

/// Whether an agent that has contracts takes a message with these headers.
pub(crate) fn suit_contracts(headers: &Headers) -> bool {
    headers.iter().all(|(name, _)| TRACE_CONTEXT.contains(&name))
}

/// Those that the application of such an agent gets.
pub(crate) fn under_contracts(headers: &Headers) -> Headers {
    let traceparent = headers.get(TRACEPARENT).filter(|value| is_traceparent(value));
    let kept = traceparent.and_then(|value| Payload::from(()).with_header(TRACEPARENT, value).ok());
    kept.map(|mut kept| labels_mut(&mut kept).attached.headers.clone()).unwrap_or_default()
}

/// W3C Trace Context's version, trace id, parent id and flags, in lower-case hexadecimal.
fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
