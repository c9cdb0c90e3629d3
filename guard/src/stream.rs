//! What the guard remembers of a streamed reply, so that cutting it into chunks hides nothing.

use std::{collections::VecDeque, mem};

use mirrornet_common::{CallHeader, Format, Payload, labels_mut};

use crate::{decision::Finding, incoming::Incoming};

/// Checks see at least this much of the text before a chunk.
const RECENT_TEXT: usize = 4 << 10;
/// They see up to about this much more, so that it does not start in the middle of a word.
const LONGEST_WORD: usize = 256;
/// Checks see as many of the JSON chunks before one as fit this. Each wraps its token in fields.
const RECENT_JSON: usize = 16 << 10;

/// The chunks of one stream that the application has been given. Unless the agent has rules for
/// them, it only counts their bytes.
#[derive(Clone, Debug, Default)]
pub struct StreamHistory {
    size: u64,
    /// The end of its text and bytes.
    text: Vec<u8>,
    /// Its latest JSON chunks, each with a comma after it, and their lengths.
    json: Vec<u8>,
    json_lens: VecDeque<usize>,
    /// It has no bytes, and the sources of every chunk that was followed.
    sources: Option<Payload>,
    /// What checks had against the last chunk of text, and against the last of JSON.
    text_findings: Vec<Finding>,
    json_findings: Vec<Finding>,
    /// The checks whose flags are in the audit log, once the stream has a line there.
    recorded: Option<Vec<String>>,
}

impl StreamHistory {
    /// Adds a chunk that is being delivered, and takes off it the flags that the one before had
    /// too, since checks go on seeing their cause for a while.
    pub fn push(&mut self, chunk: &mut Incoming) {
        self.size += chunk.size();
        if chunk.earlier.take().is_none() {
            return;
        }
        let recorded = self.recorded.get_or_insert_default();
        for finding in &chunk.findings {
            if !recorded.contains(&finding.check) {
                recorded.push(finding.check.clone());
            }
        }
        let payload = chunk.arrival.payload();
        let sources = self.sources.take().unwrap_or_else(|| ().into());
        self.sources = Some(sources.derived_from(payload));
        let findings = if payload.format() == Format::Json {
            self.push_json(payload.bytes());
            &mut self.json_findings
        } else {
            self.push_text(payload.bytes());
            &mut self.text_findings
        };
        let reported = mem::replace(findings, chunk.findings.clone());
        chunk.findings.retain(|finding| !reported.contains(finding));
    }

    /// What its chunks count towards `max_size`.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Whether the audit log has all that it needs of a chunk with these flags. A stream gets one
    /// line for its first chunk, and one for each check's first flag.
    pub(crate) fn is_recorded(&self, flags: &[Finding]) -> bool {
        let has_all = |checks: &Vec<String>| flags.iter().all(|flag| checks.contains(&flag.check));
        self.recorded.as_ref().is_some_and(has_all)
    }

    /// A chunk after the latest of its sort, joined as they would be for a caller that wants one
    /// reply: text and bytes end to end, and JSON as an array. An error stands alone, and so does a
    /// result that no chunk came before.
    pub(crate) fn join(&self, chunk: &Incoming) -> Option<Payload> {
        let arrival = chunk.arrival();
        let is_piece = match arrival.call()? {
            CallHeader::End(at) => at.index > 0 && !arrival.is_error(),
            _ => true,
        };
        if !is_piece {
            return None;
        }
        let mut own = arrival.payload().clone();
        let bytes = bytes::Bytes::from(match own.format() {
            Format::Json => [&b"["[..], &self.json, own.bytes(), b"]"].concat(),
            _ => [&self.text[..], own.bytes()].concat(),
        });
        let mut joined = Payload::new(own.format(), bytes.clone()).unwrap_or_else(|_| bytes.into());
        *labels_mut(&mut joined) = labels_mut(&mut own).clone();
        Some(self.sources.iter().fold(joined, Payload::derived_from))
    }

    fn push_text(&mut self, bytes: &[u8]) {
        let all = [&self.text[..], bytes].concat();
        self.text = all[start_of_recent(&all)..].to_vec();
    }

    fn push_json(&mut self, value: &[u8]) {
        if value.len() >= RECENT_JSON {
            self.json.clear();
            return self.json_lens.clear();
        }
        self.json.extend_from_slice(value);
        self.json.push(b',');
        self.json_lens.push_back(value.len() + 1);
        while self.json.len() > RECENT_JSON
            && let Some(oldest) = self.json_lens.pop_front()
        {
            self.json.drain(..oldest);
        }
    }
}

/// Where the part of `text` that is kept begins. Half a word or half a character could look like
/// something that the whole is not. A very long word is cut at a multiple of four, as base64 needs.
fn start_of_recent(text: &[u8]) -> usize {
    let latest = text.len().saturating_sub(RECENT_TEXT);
    let ends_word = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    let before_word = text[..latest].iter().rposition(|it| ends_word(it) && !b"+/_".contains(it));
    let word = before_word.map_or(0, |at| at + 1);
    let start = latest - (latest - word) % LONGEST_WORD;
    let starts_char = |at: &usize| text.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    (start.saturating_sub(3)..=start).rfind(starts_char).unwrap_or(start)
}
