//! The native half of `mirrornet.Message`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use mirrornet::{Format, IdempotencyKey};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyString},
};

use crate::{
    call::Call,
    convert::{self, names, seconds, timestamp},
    error::Error,
    handle::InboxHandle,
};

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Message(Arc<Delivery>);

struct Delivery {
    message: mirrornet::Message,
    /// A reply has no inbox, since it was acknowledged as it came.
    inbox: Option<InboxHandle>,
    /// Whether the application has looked at the payload.
    read: AtomicBool,
}

#[pymethods]
impl Message {
    fn id(&self) -> String {
        self.inner().id().to_string()
    }

    fn attempt(&self) -> u32 {
        self.inner().attempt()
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

    /// The payload as a `str` or as `bytes`, unless it is JSON. It has then been read.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.note_read();
        Ok(match self.inner().payload().format() {
            Format::Text => Some(PyString::from_bytes(py, self.data())?.into_any()),
            Format::Json => None,
            _ => Some(PyBytes::new(py, self.data()).into_any()),
        })
    }

    fn headers(&self) -> BTreeMap<&str, &str> {
        self.inner().headers().iter().collect()
    }

    fn idempotency_key(&self) -> Option<&str> {
        self.inner().idempotency_key().map(IdempotencyKey::as_str)
    }

    fn is_cancelled(&self) -> bool {
        self.inner().is_cancelled()
    }

    fn cancelled(&self) -> Call {
        let this = self.clone();
        Call::unit(async move {
            this.inner().cancelled().await;
            Ok(())
        })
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

    fn labels(&self) -> convert::Labels {
        convert::labels(self.inner().payload())
    }

    fn flags(&self) -> convert::Findings {
        convert::findings(self.inner().flags())
    }

    fn was_held(&self) -> bool {
        self.inner().was_held()
    }

    /// Acknowledges the message, or rejects it if there is a reason. The call waits for the disk.
    fn settle(&self, reason: Option<&str>) -> PyResult<Call> {
        let ack = self.inbox()?.map(|inbox| match reason {
            None => inbox.ack(self.inner()),
            Some(reason) => inbox.reject(self.inner(), reason),
        });
        Ok(Call::unit(async {
            let Some(ack) = ack else { return Ok(()) };
            Ok(ack.await?)
        }))
    }

    fn retry(&self, reason: &str, after: Option<f64>) -> PyResult<()> {
        let after = after.map(|after| seconds("after", after)).transpose()?;
        self.inbox()?.inspect(|inbox| inbox.retry(self.inner(), reason, after));
        Ok(())
    }

    fn give_up(&self, reason: &str) -> PyResult<()> {
        self.inbox()?.inspect(|inbox| inbox.give_up(self.inner(), reason));
        Ok(())
    }

    fn note_read(&self) {
        self.0.read.store(true, Relaxed);
    }
}

impl Message {
    pub(crate) fn new(message: mirrornet::Message, inbox: Option<InboxHandle>) -> Self {
        Self(Arc::new(Delivery { message, inbox, read: AtomicBool::new(false) }))
    }

    pub(crate) fn inner(&self) -> &mirrornet::Message {
        &self.0.message
    }

    pub(crate) fn was_read(&self) -> bool {
        self.0.read.load(Relaxed)
    }

    fn inbox(&self) -> Result<Option<&mirrornet::Inbox>, Error> {
        let Some(handle) = &self.0.inbox else { return Ok(None) };
        Ok(Some(handle.get()?.inbox().expect("an inbox that gave a message has opened")))
    }
}
