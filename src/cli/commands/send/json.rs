//! The output of `mirror send --json`.

use std::{io::Write, mem};

use mirrornet::{Address, Answer, MessageId, Name, Sent};
use serde::Serialize;
use tokio::sync::Mutex;

use crate::cli::{
    Failure,
    output::{Shown, Stdout},
};

/// How many bytes are gathered for one write, unless a wait comes first.
const BATCH: usize = 256 << 10;

/// Standard output, which the transfers take in turns. A reader that goes away does not stop the
/// sending.
pub struct Output(Option<Mutex<Stdout>>);

/// One transfer's lines, on their way there.
pub struct Lines<'a> {
    stdout: Option<&'a Mutex<Stdout>>,
    to: Option<&'a Address>,
    unwritten: Vec<u8>,
}

impl Output {
    pub fn new(wanted: bool) -> Result<Self, Failure> {
        Ok(Self(wanted.then(Stdout::new).transpose()?.map(Mutex::new)))
    }

    /// Lines that name their address, if one is given.
    pub fn lines<'a>(&'a self, to: Option<&'a Address>) -> Lines<'a> {
        Lines { stdout: self.0.as_ref(), to, unwritten: Vec::new() }
    }
}

impl Lines<'_> {
    pub fn push(&mut self, sent: &Sent) {
        if self.stdout.is_some() {
            self.push_record(&Record::of(self.to, sent));
        }
    }

    pub fn push_failure(&mut self, Failure { exit, message }: &Failure) {
        self.push_record(&Failed { to: self.to.map(Shown), error: message, exit: *exit as u8 });
    }

    pub fn is_full(&self) -> bool {
        self.unwritten.len() >= BATCH
    }

    pub async fn flush(&mut self) -> Result<(), Failure> {
        let bytes = mem::take(&mut self.unwritten);
        if let Some(stdout) = self.stdout.filter(|_| !bytes.is_empty())
            && !stdout.lock().await.write(move |out| out.write_all(&bytes)).await?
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
struct Failed<'a> {
    to: Option<Shown<&'a Address>>,
    error: &'a str,
    exit: u8,
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<Shown<&'a Address>>,
    id: Shown<&'a MessageId>,
    stored: usize,
    k: usize,
    delivered: bool,
    routes: Vec<Route<'a>>,
}

#[derive(Serialize)]
struct Route<'a> {
    relay: Shown<&'a Name>,
    role: &'static str,
    answer: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl<'a> Record<'a> {
    fn of(to: Option<&'a Address>, Sent { id, report, .. }: &'a Sent) -> Self {
        let routes = report.routes().iter().map(|route| {
            let (answer, reason) = match &route.answer {
                Answer::Stored => ("stored", None),
                Answer::Refused(reason) => ("refused", Some(reason.as_str())),
                Answer::Unreachable(reason) => ("unreachable", Some(reason.as_str())),
                _ => ("silent", None),
            };
            let role = if route.carrier { "carrier" } else { "witness" };
            Route { relay: Shown(&route.relay), role, answer, reason }
        });
        let stored = report.stored();
        let k = report.routes().len();
        let delivered = report.delivered();
        Self { to: to.map(Shown), id: Shown(id), stored, k, delivered, routes: routes.collect() }
    }
}
