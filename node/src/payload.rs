//! Makes a payload of what `lib/payload.ts` has encoded.

use mirrornet::Payload;
use napi::bindgen_prelude::{Buffer, ExternalRef};
use napi_derive::napi;

use crate::{
    error::{Failure, Fallible},
    message::Delivery,
};

/// It has one of the first four fields, or else the payload is empty.
#[napi(object, object_to_js = false)]
pub(crate) struct Outgoing {
    pub text: Option<String>,
    pub json: Option<String>,
    pub bytes: Option<Buffer>,
    /// A message to send on, with its labels.
    pub forward: Option<ExternalRef<Delivery>>,
    pub headers: Option<Vec<(String, String)>>,
    pub idempotency_key: Option<String>,
}

impl Outgoing {
    pub(crate) fn parse(self) -> Fallible<Payload> {
        let mut payload = if let Some(text) = self.text {
            Payload::from(text)
        } else if let Some(json) = self.json {
            Payload::json(&json)?
        } else if let Some(forward) = self.forward {
            Payload::from(&forward.message)
        } else {
            Payload::from(self.bytes.as_deref().unwrap_or_default())
        };
        for (name, value) in self.headers.into_iter().flatten() {
            payload = payload.with_header(&name, &value).map_err(Failure::bad_payload)?;
        }
        if let Some(key) = self.idempotency_key {
            payload = payload.with_idempotency_key(key.parse().map_err(Failure::bad_payload)?);
        }
        Ok(payload)
    }
}
