//! A held message or a dead letter, as the page shows it. The page escapes what cannot be seen.

use mirrornet_common::{Headers, IdempotencyKey, Payload};
use serde::Serialize;

use crate::paging::{Page, Selection};

const PAGE_SIZE: usize = 20;
/// The most bytes of a payload that are shown.
const MAX_SHOWN: usize = 64 << 10;

#[derive(Serialize)]
pub(crate) struct Mail {
    /// What the page names it by when it acts on it.
    pub key: String,
    pub id: String,
    pub from: String,
    pub to: String,
    /// When it was set aside.
    pub at: u64,
    pub size: u64,
    pub tier: String,
    pub reasons: Vec<String>,
    pub attempts: Option<u32>,
    pub is_released: bool,
}

#[derive(Clone, Serialize)]
pub(crate) struct Content {
    format: String,
    labels: Vec<(&'static str, String)>,
    /// The payload, with an escape for each byte that is not UTF-8.
    text: String,
    /// How many more bytes it has.
    omitted: usize,
}

pub(crate) fn page<'a>(all: impl Iterator<Item = &'a Mail>, wanted: &Selection) -> Page<&'a Mail> {
    wanted
        .page(all, PAGE_SIZE, |mail| format!("{} {} {}", mail.id, mail.to, mail.reasons.join(" ")))
}

impl Content {
    pub(crate) fn new(payload: &Payload, headers: &Headers, key: Option<&IdempotencyKey>) -> Self {
        let mut labels = Vec::new();
        labels.extend(payload.kind().map(|kind| ("kind", kind.to_string())));
        labels.extend(payload.context().map(|context| ("context", context.to_string())));
        labels.extend(payload.sources().iter().map(|source| ("source", source.to_string())));
        labels.extend(key.map(|key| ("key", key.as_str().to_owned())));
        labels.extend(headers.iter().map(|(name, value)| ("header", format!("{name}={value}"))));
        let bytes = payload.bytes();
        let shown = &bytes[..bytes.len().min(MAX_SHOWN)];
        let chunks = shown.utf8_chunks();
        let text = chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()));
        let format = payload.format().to_string();
        Self { format, labels, text: text.collect(), omitted: bytes.len() - shown.len() }
    }
}
