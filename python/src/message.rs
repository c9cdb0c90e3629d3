//! A delivered message, and its verdict.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use mirrornet::{Ack, Format, Name};
use pyo3::prelude::*;

use crate::{call::Call, failure::Failure, guard, inbox::Inbox};

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Message(Arc<Delivery>);

struct Delivery {
    message: mirrornet::Message,
    /// A reply has none: it was acknowledged as it came.
    inbox: Option<Inbox>,
    settled: AtomicBool,
}

#[pymethods]
impl Message {
    fn id(&self) -> String {
        self.inner().id().to_string()
    }

    fn sender(&self) -> &str {
        self.inner().sender().as_str()
    }

    fn to(&self) -> String {
        self.inner().to().to_string()
    }

    fn reply_to(&self) -> Option<String> {
        self.inner().reply_to().map(ToString::to_string)
    }

    fn format(&self) -> &'static str {
        match self.inner().payload().format() {
            Format::Text => "text",
            Format::Json => "json",
            _ => "bytes",
        }
    }

    fn data(&self) -> &[u8] {
        self.inner().payload().bytes()
    }

    fn sent_at(&self) -> f64 {
        timestamp(self.inner().sent_at())
    }

    fn expires_at(&self) -> f64 {
        timestamp(self.inner().expires_at())
    }

    fn digest(&self) -> String {
        self.inner().digest().to_string()
    }

    fn agreed(&self) -> Vec<String> {
        names(self.inner().agreed())
    }

    fn dissented(&self) -> Vec<String> {
        names(self.inner().dissented())
    }

    fn late(&self) -> bool {
        self.inner().is_late()
    }

    fn tier(&self) -> &'static str {
        self.inner().tier().as_str()
    }

    fn labels(&self) -> guard::Labels {
        guard::labels(self.inner().payload())
    }

    fn flags(&self) -> guard::Findings {
        guard::findings(self.inner().flags())
    }

    fn was_held(&self) -> bool {
        self.inner().was_held()
    }

    /// Acknowledges the message, or rejects it if there is a reason. The call waits for the disk.
    fn settle(&self, reason: Option<&str>) -> PyResult<Call> {
        let ack = self.give_verdict(reason)?;
        Ok(Call::unit(async {
            let Some(ack) = ack else { return Ok(()) };
            Ok(ack.await?)
        }))
    }
}

impl Message {
    pub fn new(message: mirrornet::Message, inbox: Option<Inbox>) -> Self {
        Self(Arc::new(Delivery { message, inbox, settled: AtomicBool::new(false) }))
    }

    pub fn inner(&self) -> &mirrornet::Message {
        &self.0.message
    }

    pub fn unsettled(&self) -> Option<&mirrornet::Message> {
        (!self.0.settled.load(Relaxed)).then(|| self.inner())
    }

    /// It fails only in a forked child, where the message is the parent's to settle.
    pub fn ack_if_unsettled(&self) {
        if self.unsettled().is_some() {
            self.give_verdict(None).ok();
        }
    }

    fn give_verdict(&self, reason: Option<&str>) -> Result<Option<Ack>, Failure> {
        let Some(inbox) = &self.0.inbox else { return Ok(None) };
        let inbox = inbox.inner()?;
        self.0.settled.store(true, Relaxed);
        Ok(Some(match reason {
            None => inbox.ack(self.inner()),
            Some(reason) => inbox.reject(self.inner(), reason),
        }))
    }
}

pub fn names(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

pub fn timestamp(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
