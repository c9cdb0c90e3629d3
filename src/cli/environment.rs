//! The variables that tell a served command about its message or its connection. Each is set or
//! unset every time, so that none is left over from the environment of the server itself.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use mirrornet_tunnel::Caller;
use tokio::process::Command;

use crate::cli::{options::guard::DERIVED_FROM_VARIABLE, output::json::HeadersJson, trace_context};
use crate::{Headers, IdempotencyKey, Kind, Message};

/// The variables that a message has, and a connection does not.
const OF_MESSAGE: [&str; 7] = [
    "MIRROR_ID",
    "MIRROR_ATTEMPT",
    "MIRROR_FORMAT",
    "MIRROR_HEADERS",
    "MIRROR_IDEMPOTENCY_KEY",
    "MIRROR_KIND",
    "MIRROR_FLAGS",
];

pub(crate) fn describe_caller(Caller { name, tier, to }: &Caller, command: &mut Command) {
    command
        .env("MIRROR_FROM", name.as_str())
        .env("MIRROR_TO", to.to_string())
        .env("MIRROR_TIER", tier.as_str())
        .env(DERIVED_FROM_VARIABLE, format!("{tier}:connection from {name}"));
    let of_trace = trace_context::variables(&Headers::default()).map(|(name, _)| name);
    for name in OF_MESSAGE.into_iter().chain(of_trace) {
        command.env_remove(name);
    }
}

pub(crate) fn describe(message: &Message, command: &mut Command) {
    let tier = message.tier();
    let payload = message.payload();
    let flags: Vec<&str> = message.flags().iter().map(|flag| flag.check.as_str()).collect();
    let source =
        (!payload.sources().is_empty()).then(|| format!("{tier}:message {}", message.id()));
    let headers = serde_json::to_string(&HeadersJson(message.headers()));
    command
        .env("MIRROR_FROM", message.sender().as_str())
        .env("MIRROR_TO", message.to().to_string())
        .env("MIRROR_ID", message.id().to_string())
        .env("MIRROR_ATTEMPT", message.attempt().to_string())
        .env("MIRROR_FORMAT", payload.format().to_string())
        .env("MIRROR_HEADERS", headers.expect("headers are JSON"))
        .env(
            "MIRROR_IDEMPOTENCY_KEY",
            message.idempotency_key().map(without_nul).unwrap_or_default(),
        )
        .env("MIRROR_TIER", tier.as_str())
        .env("MIRROR_KIND", payload.kind().map(Kind::to_string).unwrap_or_default())
        .env("MIRROR_FLAGS", flags.join(","))
        .env(DERIVED_FROM_VARIABLE, source.unwrap_or_default());
    for (name, value) in trace_context::variables(message.headers()) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// No variable can hold a NUL. It becomes the byte 0xFF, which is in no key, so keys stay distinct.
fn without_nul(key: &IdempotencyKey) -> OsString {
    OsString::from_vec(key.as_str().bytes().map(|it| if it == 0 { 0xff } else { it }).collect())
}
