//! The options that give an outgoing message headers and an idempotency key.

use mirrornet_common::labels_mut;

use crate::cli::{
    failure::{Failure, Result},
    trace_context,
};
use crate::{Headers, IdempotencyKey, Payload};

#[derive(clap::Args)]
#[command(next_help_heading = "Headers")]
pub(crate) struct HeaderOptions {
    /// Give the message a header, which is sealed with it. Repeat it for each name
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Make the command safe to repeat: the receiver takes one message with this key, and a
    /// repeated request rejoins its call. With --lines, line N has the key KEY:N
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<IdempotencyKey>,
}

/// What [`HeaderOptions`] and the process's trace context put on each message.
pub(crate) struct OutgoingHeaders {
    headers: Headers,
    key: Option<IdempotencyKey>,
    /// Whether each line of the input is a message, and so needs a key of its own.
    lines: bool,
}

impl HeaderOptions {
    pub(crate) fn checked(&self, lines: bool) -> Result<OutgoingHeaders> {
        let mut sample = Payload::from(());
        for (name, value) in &self.headers {
            let added = sample.with_header(name, value);
            sample = added.map_err(|error| Failure::usage(error).at("--header"))?;
        }
        if !self.headers.iter().any(|(name, _)| trace_context::has_header(name)) {
            for (name, value) in trace_context::headers() {
                // Tracing must not fail a message whose own headers leave no room for it.
                let Ok(traced) = sample.clone().with_header(name, &value) else { break };
                sample = traced;
            }
        }
        let key = self.idempotency_key.clone();
        if lines && key.as_ref().is_some_and(|key| key_of_line(key, u64::MAX).is_none()) {
            return Err(Failure::usage(
                "--idempotency-key: with --lines, a key can have at most 234 bytes",
            ));
        }
        let headers = labels_mut(&mut sample).attached.headers.clone();
        Ok(OutgoingHeaders { headers, key, lines })
    }
}

impl OutgoingHeaders {
    pub(crate) fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// `line` is the line of the input on which the payload starts.
    pub(crate) fn apply(&self, mut payload: Payload, line: u64) -> Payload {
        if !self.headers.is_empty() {
            labels_mut(&mut payload).attached.headers = self.headers.clone();
        }
        let key = self.key.as_ref().map(|key| match self.lines {
            true => key_of_line(key, line).expect("the key leaves room for any number"),
            false => key.clone(),
        });
        key.into_iter().fold(payload, Payload::with_idempotency_key)
    }
}

/// `None` if that would be too long.
fn key_of_line(key: &IdempotencyKey, line: u64) -> Option<IdempotencyKey> {
    format!("{}:{line}", key.as_str()).parse().ok()
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("write a name, an equals sign and a value, as in tenant=a")?;
    Ok((name.into(), value.into()))
}
