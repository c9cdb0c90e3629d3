//! The native half of `Stream`.

use std::{cell::Cell, rc::Rc};

use mirrornet::ReplyStream;
use napi_derive::napi;

use crate::{call::Call, message::Message, running_agent::AgentHandle};

/// The chunks of one reply. A call for the next holds them, so cancelling it gives the stream up.
#[napi]
pub(crate) struct Stream {
    replies: Rc<Cell<Option<(ReplyStream, AgentHandle)>>>,
}

impl Stream {
    pub(crate) fn new(replies: ReplyStream, keeps_open: AgentHandle) -> Self {
        Self { replies: Rc::new(Cell::new(Some((replies, keeps_open)))) }
    }
}

#[napi]
impl Stream {
    /// The call's result is null after the last chunk.
    #[napi]
    pub fn next(&self) -> Call {
        let shared = self.replies.clone();
        Call::new(async move {
            let Some((mut replies, keeps_open)) = shared.take() else { return Ok(None) };
            let chunk = replies.next().await?;
            shared.set(Some((replies, keeps_open)));
            Ok(chunk.map(|chunk| Message::new(chunk, None)))
        })
    }

    /// Gives the call up, unless it has ended.
    #[napi]
    pub fn close(&self) {
        self.replies.set(None);
    }
}
