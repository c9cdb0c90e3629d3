//! The output of `mirror send --json`.

use std::mem;

use serde::Serialize;
use tokio::sync::Mutex;

use crate::cli::{
    failure::{Failure, Result},
    output::{AsyncStdout, json::AsString},
};
use crate::{Address, Answer, MessageId, Name, Sent};

/// How many bytes are gathered for one write, unless a wait comes first.
const BATCH_BYTES: usize = 256 << 10;

/// One transfer's lines, on their way to standard output, which the transfers take in turns. A
/// reader that goes away does not stop the sending.
pub(crate) struct JsonLines<'a> {
    stdout: Option<&'a Mutex<AsyncStdout>>,
    to: Option<&'a Address>,
    unwritten: Vec<u8>,
}

impl<'a> JsonLines<'a> {
    /// Each line names the address `to`, if one is given. With no `stdout`, nothing is written.
    pub(crate) fn new(stdout: Option<&'a Mutex<AsyncStdout>>, to: Option<&'a Address>) -> Self {
        Self { stdout, to, unwritten: Vec::new() }
    }

    pub(crate) fn push(&mut self, sent: &Sent) {
        if self.stdout.is_some() {
            self.push_record(&SentJson::of(self.to, sent));
        }
    }

    pub(crate) fn push_failure(&mut self, Failure { exit, message }: &Failure) {
        let to = self.to.map(AsString);
        self.push_record(&FailureJson { to, error: message, exit: *exit as u8 });
    }

    pub(crate) fn is_full(&self) -> bool {
        self.unwritten.len() >= BATCH_BYTES
    }

    pub(crate) async fn flush(&mut self) -> Result {
        let bytes = mem::take(&mut self.unwritten);
        if let Some(stdout) = self.stdout.filter(|_| !bytes.is_empty())
            && !stdout.lock().await.write(bytes).await?
        {
            self.stdout = None;
        }
        Ok(())
    }

    fn push_record(&mut self, record: &impl Serialize) {
        serde_json::to_writer(&mut self.unwritten, record).expect("a record is JSON");
        self.unwritten.push(b'\n');
    }
}

#[derive(Serialize)]
struct FailureJson<'a> {
    to: Option<AsString<&'a Address>>,
    error: &'a str,
    exit: u8,
}

#[derive(Serialize)]
struct SentJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<AsString<&'a Address>>,
    id: AsString<&'a MessageId>,
    stored: usize,
    k: usize,
    delivered: bool,
    routes: Vec<RouteJson<'a>>,
}

#[derive(Serialize)]
struct RouteJson<'a> {
    relay: AsString<&'a Name>,
    role: &'static str,
    answer: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl<'a> SentJson<'a> {
    fn of(to: Option<&'a Address>, Sent { id, report, .. }: &'a Sent) -> Self {
        let routes = report.routes().iter().map(|route| {
            let (answer, reason) = match &route.answer {
                Answer::Stored => ("stored", None),
                Answer::Refused(reason) => ("refused", Some(reason.as_str())),
                Answer::Unreachable(reason) => ("unreachable", Some(reason.as_str())),
                _ => ("silent", None),
            };
            let role = if route.carrier { "carrier" } else { "witness" };
            RouteJson { relay: AsString(&route.relay), role, answer, reason }
        });
        Self {
            to: to.map(AsString),
            id: AsString(id),
            stored: report.stored(),
            k: report.routes().len(),
            delivered: report.delivered(),
            routes: routes.collect(),
        }
    }
}
