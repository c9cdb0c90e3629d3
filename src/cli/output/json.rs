//! The fields that the JSON output of several commands has in common.

use std::{
    fmt::Display,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{display::Base64Display, engine::GeneralPurpose, prelude::BASE64_STANDARD};
use humantime::Rfc3339Timestamp;
use serde::{Serialize, Serializer};

use crate::{Context, Finding, Format, Headers, IdempotencyKey, Kind, Payload, Tier};

/// Serializes a value as the string that it displays as.
pub(crate) struct AsString<T>(pub T);

impl<T: Display> Serialize for AsString<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A time in RFC 3339. That ends with the year 9999, and a sender's clock need not.
pub(crate) fn time(time: SystemTime) -> AsString<Rfc3339Timestamp> {
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    AsString(humantime::format_rfc3339_millis(time.min(last)))
}

/// The exact payload: as a string if it is UTF-8, and otherwise in base64.
#[derive(Serialize)]
pub(crate) enum PayloadField<'a> {
    #[serde(rename = "payload")]
    Text(&'a str),
    #[serde(rename = "payload_base64")]
    Base64(AsString<Base64Display<'a, 'static, GeneralPurpose>>),
}

impl<'a> PayloadField<'a> {
    pub(crate) fn of(payload: &'a Payload) -> Self {
        match payload.as_str() {
            Some(text) => Self::Text(text),
            None => Self::Base64(AsString(Base64Display::new(payload.bytes(), &BASE64_STANDARD))),
        }
    }
}

/// Serializes headers as an object.
pub(crate) struct HeadersJson<'a>(pub &'a Headers);

impl Serialize for HeadersJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter())
    }
}

/// A message's headers, and its idempotency key if it has one.
#[derive(Serialize)]
pub(crate) struct HeaderFields<'a> {
    headers: HeadersJson<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
}

impl<'a> HeaderFields<'a> {
    pub(crate) fn new(headers: &'a Headers, key: Option<&'a IdempotencyKey>) -> Self {
        Self { headers: HeadersJson(headers), idempotency_key: key.map(IdempotencyKey::as_str) }
    }
}

/// The payload with its format and headers, for objects that have all of them or none.
#[derive(Serialize)]
pub(crate) struct ContentFields<'a> {
    format: AsString<Format>,
    #[serde(flatten)]
    headers: HeaderFields<'a>,
    #[serde(flatten)]
    payload: PayloadField<'a>,
}

impl<'a> ContentFields<'a> {
    pub(crate) fn new(payload: &'a Payload, headers: HeaderFields<'a>) -> Self {
        Self { format: AsString(payload.format()), headers, payload: PayloadField::of(payload) }
    }
}

/// A message's labels and flags. Those that it lacks are left out, so on a network with no guard
/// this adds no key.
#[derive(Serialize)]
pub(crate) struct GuardFields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<AsString<&'a Kind>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<AsString<Context>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<SourceJson<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    flags: Vec<FlagJson<'a>>,
}

#[derive(Serialize)]
struct SourceJson<'a> {
    name: &'a str,
    tier: &'static str,
    agent: bool,
}

#[derive(Serialize)]
struct FlagJson<'a> {
    check: &'a str,
    reason: &'a str,
}

impl<'a> GuardFields<'a> {
    pub(crate) fn new(
        tier: Option<Tier>,
        payload: Option<&'a Payload>,
        flags: &'a [Finding],
    ) -> Self {
        let sources =
            payload.iter().flat_map(|payload| payload.sources()).map(|source| SourceJson {
                name: source.name(),
                tier: source.tier().as_str(),
                agent: source.is_agent(),
            });
        let flags = flags.iter().map(|flag| FlagJson { check: &flag.check, reason: &flag.reason });
        Self {
            tier: tier.map(Tier::as_str),
            kind: payload.and_then(Payload::kind).map(AsString),
            context: payload.and_then(Payload::context).map(AsString),
            sources: sources.collect(),
            flags: flags.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_can_be_written() {
        let at = |millis| time(UNIX_EPOCH + Duration::from_millis(millis)).0.to_string();
        assert_eq!(at(1_500), "1970-01-01T00:00:01.500Z");
        assert_eq!(at(u64::MAX), "9999-12-31T23:59:59.000Z");
    }
}
