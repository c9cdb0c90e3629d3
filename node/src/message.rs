//! A received message, and what can be done with one.

use std::sync::Arc;

use mirrornet::Format;
use napi::bindgen_prelude::{Buffer, External};
use napi_derive::napi;

use crate::{
    call::Call,
    convert::{duration, epoch_milliseconds, names},
    inbox::OpenInbox,
};

/// About what a message takes besides its payload, for the garbage collector to count.
const OVERHEAD: usize = 1024;

#[napi(object, object_from_js = false)]
pub(crate) struct Message {
    pub delivery: External<Delivery>,
    pub id: String,
    pub sender: String,
    pub to: String,
    pub reply_to: Option<String>,
    pub attempt: u32,
    pub format: String,
    /// The payload, if it is text or JSON.
    pub text: Option<String>,
    pub bytes: Option<Buffer>,
    pub headers: Vec<Vec<String>>,
    pub idempotency_key: Option<String>,
    pub agreed: Vec<String>,
    pub dissented: Vec<String>,
    pub sent_at: f64,
    pub expires_at: f64,
    pub tier: String,
}

impl Message {
    pub(crate) fn new(message: mirrornet::Message, inbox: Option<Arc<OpenInbox>>) -> Self {
        let payload = message.payload();
        let text = payload.as_str().filter(|_| payload.format() != Format::Bytes);
        let size = payload.bytes().len() + OVERHEAD;
        let headers = message.headers().iter();
        Self {
            id: message.id().to_string(),
            sender: message.sender().to_string(),
            to: message.to().to_string(),
            reply_to: message.reply_to().map(ToString::to_string),
            attempt: message.attempt(),
            format: payload.format().to_string(),
            text: text.map(String::from),
            bytes: text.is_none().then(|| payload.bytes().to_vec().into()),
            headers: headers.map(|(name, value)| vec![name.into(), value.into()]).collect(),
            idempotency_key: message.idempotency_key().map(|key| key.as_str().into()),
            agreed: names(message.agreed()),
            dissented: names(message.dissented()),
            sent_at: epoch_milliseconds(message.sent_at()),
            expires_at: epoch_milliseconds(message.expires_at()),
            tier: message.tier().as_str().into(),
            delivery: External::new_with_size_hint(Delivery { message, inbox }, size),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Delivery {
    pub message: mirrornet::Message,
    /// A reply has no inbox, since it was acknowledged as it came.
    inbox: Option<Arc<OpenInbox>>,
}

impl Delivery {
    fn inbox(&self) -> Option<&mirrornet::Inbox> {
        self.inbox.as_ref()?.get()
    }
}

/// Acknowledges a message, or rejects it if there is a reason. The call waits for the disk.
#[napi]
pub(crate) fn settle(delivery: &External<Delivery>, reason: Option<String>) -> Call {
    let ack = delivery.inbox().map(|inbox| match reason {
        None => inbox.ack(&delivery.message),
        Some(reason) => inbox.reject(&delivery.message, &reason),
    });
    Call::new(async {
        let Some(ack) = ack else { return Ok(()) };
        Ok(ack.await?)
    })
}

#[napi]
pub(crate) fn retry(delivery: &External<Delivery>, reason: String, after: Option<f64>) -> Call {
    let retried = duration("after", after).map(|after| {
        if let Some(inbox) = delivery.inbox() {
            inbox.retry(&delivery.message, &reason, after);
        }
    });
    Call::new(async { retried })
}

#[napi]
pub(crate) fn give_up(delivery: &External<Delivery>, reason: String) {
    if let Some(inbox) = delivery.inbox() {
        inbox.give_up(&delivery.message, &reason);
    }
}

/// Whether a message's work is no longer wanted, or its inbox has stopped.
#[napi]
pub(crate) fn is_cancelled(delivery: &External<Delivery>) -> bool {
    let has_stopped = delivery.inbox.as_ref().is_some_and(|inbox| inbox.stopped.is_cancelled());
    has_stopped || delivery.message.is_cancelled()
}

/// Waits until [`is_cancelled`] holds. A reply never is, so it has no such call.
#[napi]
pub(crate) fn cancelled(delivery: &External<Delivery>) -> Option<Call> {
    let message = delivery.message.clone();
    let stopped = delivery.inbox.as_ref()?.stopped.clone();
    Some(Call::new(async move {
        stopped.run_until_cancelled(message.cancelled()).await;
        Ok(())
    }))
}
