//! Answering requests. Each that an inbox gives out is a `running` call, which sends its chunks
//! and its end, and which the inbox's `control` finds when its caller has something to say.

mod control;
mod joined;
mod running;

use mirrornet_common::{Content, Payload, wire::clip_to};

pub(crate) use self::{
    control::Control,
    running::{RunningCall, STOPPED},
};

/// The most bytes of a handler's failure that its caller is told.
const MAX_FAILURE: usize = 2000;

/// The reply to a request whose handler failed.
pub(crate) fn failure(reason: &str) -> Content {
    error(clip_to(reason, MAX_FAILURE))
}

/// A reply that says why its request failed.
pub(crate) fn error(reason: &str) -> Content {
    Content { error: true, ..Payload::from(reason).into() }
}
