//! Which Python exception each error becomes.

use std::fmt::Display;

use mirrornet::{
    CloseError, ConnectError, GrantError, InboxError, NameError, PayloadError, QuarantineError,
    RequestError, SendError, TopicError,
};
use mirrornet_common::secret;
use pyo3::prelude::*;

use crate::convert::instance;

/// An exception of `mirrornet`, in a form that needs no GIL.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    class: &'static str,
    message: String,
    /// The name and the value, for the classes that have a `reason` or an `id`.
    attribute: Option<(&'static str, String)>,
}

impl Error {
    pub(crate) fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: secret::redact(&message.to_string()), attribute: None }
    }

    pub(crate) fn closed(message: &str) -> Self {
        Self::new("Closed", message)
    }

    fn with_reason(class: &'static str, message: impl Display, reason: &str) -> Self {
        Self { attribute: Some(("reason", reason.into())), ..Self::new(class, message) }
    }
}

impl<'py> IntoPyObject<'py> for Error {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let exception = instance(py, self.class, (self.message,))?;
        if let Some((name, value)) = self.attribute {
            exception.setattr(name, value)?;
        }
        Ok(exception)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        Python::attach(|py| error.into_pyobject(py).map_or_else(|failed| failed, PyErr::from_value))
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        let class = match &error {
            ConnectError::Topology(topology) if topology.is_unsafe() => {
                let advice = "To run it as it is, pass allow_unsafe_topology=True.";
                let message = format!("{}\n{advice}", error.to_string().trim_end());
                return Self::new("UnsafeTopology", message);
            }
            ConnectError::NoQuorum(_) => "NoQuorum",
            ConnectError::Refused(_) => "Refused",
            ConnectError::Closed => "Closed",
            _ => "ConfigError",
        };
        Self::new(class, error)
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        let class = match &error {
            SendError::Rejected(reason) => return Self::with_reason("Rejected", &error, reason),
            SendError::NoQuorum(_) => "NoQuorum",
            SendError::NotAll(_) => "NotAll",
            SendError::NotDelivered(_) => "NotDelivered",
            SendError::Refused(_) => "Refused",
            SendError::Expired => "Expired",
            SendError::TooLarge { .. } | SendError::TooLargeForCover { .. } => "TooLarge",
            SendError::BadAddress(_) | SendError::NotARequest => "BadAddress",
            SendError::UnknownAgent(_) => "UnknownAgent",
            SendError::Topic(TopicError::Unknown(_)) => "UnknownTopic",
            SendError::Topic(_) => "Refused",
            SendError::MixedChunks => "BadPayload",
            SendError::BadTtl { .. } => "ConfigError",
            SendError::Closed => "Closed",
            _ => "MirrorError",
        };
        Self::new(class, error)
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Failed(ref reason) => Self::with_reason("RequestFailed", &error, reason),
            RequestError::Held(ref id) => {
                Self { attribute: Some(("id", id.to_string())), ..Self::new("ReplyHeld", &error) }
            }
            RequestError::Blocked(ref reason) => Self::with_reason("ReplyBlocked", &error, reason),
            RequestError::TimedOut { .. } => Self::new("NoReply", error),
            RequestError::Broken(_) => Self::new("ReplyBroken", error),
            RequestError::AlreadyEnded => Self::new("AlreadyEnded", error),
            RequestError::NoQuorum(_) => Self::new("NoQuorum", error),
            RequestError::Send(error) => error.into(),
            RequestError::Inbox(error) => error.into(),
            _ => Self::new("MirrorError", error),
        }
    }
}

impl From<InboxError> for Error {
    fn from(error: InboxError) -> Self {
        let class = match error {
            InboxError::InUse { .. } => "InboxInUse",
            InboxError::State(_) => "StateError",
            InboxError::Guard(_) | InboxError::UnknownAgent(_) => "ConfigError",
            InboxError::Closed => "Closed",
            _ => "MirrorError",
        };
        Self::new(class, error)
    }
}

impl From<CloseError> for Error {
    fn from(error: CloseError) -> Self {
        match error {
            CloseError::Inbox(error) => error.into(),
            CloseError::Unsent(unsent) => {
                Self { message: unsent.to_string(), ..unsent.error.into() }
            }
            _ => Self::new("MirrorError", error),
        }
    }
}

impl From<QuarantineError> for Error {
    fn from(error: QuarantineError) -> Self {
        let not_held = matches!(error, QuarantineError::NotHeld(_));
        Self::new(if not_held { "NotHeld" } else { "StateError" }, error)
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::new("BadAddress", error)
    }
}

impl From<PayloadError> for Error {
    fn from(error: PayloadError) -> Self {
        Self::new("BadPayload", error)
    }
}

impl From<GrantError> for Error {
    fn from(error: GrantError) -> Self {
        let class = match error {
            GrantError::BadArgument(_) => "ConfigError",
            GrantError::State { .. } => "StateError",
            _ => "Denied",
        };
        Self::new(class, error)
    }
}
