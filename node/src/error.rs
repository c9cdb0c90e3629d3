//! An error on its way to becoming one of the classes in `lib/errors.ts`.

use std::fmt::Display;

use mirrornet_agent::Classified;
use mirrornet_common::secret;
use napi_derive::napi;

pub(crate) type Fallible<T> = Result<T, Failure>;

#[napi(object, object_from_js = false)]
#[derive(Clone)]
pub(crate) struct Failure {
    pub name: String,
    pub message: String,
    /// The `reason` or the `id`, for the classes that have one.
    pub detail: Option<String>,
}

impl Failure {
    pub(crate) fn new(class: &str, message: impl Display) -> Self {
        Self { name: class.into(), message: secret::redact(&message.to_string()), detail: None }
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new("Closed", format!("the {what} is closed"))
    }

    pub(crate) fn bad_option(message: impl Display) -> Self {
        Self::new("ConfigError", message)
    }

    pub(crate) fn bad_payload(message: impl Display) -> Self {
        Self::new("BadPayload", message)
    }
}

impl<E: Classified> From<E> for Failure {
    fn from(error: E) -> Self {
        let detail = error.attribute().map(|(_, value)| value);
        Self { detail, ..Self::new(error.class(), &error) }
    }
}
