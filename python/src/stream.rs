//! The native half of `mirrornet.Stream`.

use std::{
    sync::Arc,
    task::{Poll, Wake},
};

use antidote::Mutex;
use futures_util::{
    StreamExt, TryFutureExt,
    stream::{BoxStream, try_unfold},
};
use mirrornet::{Payload, RequestOptions};
use pyo3::prelude::*;

use crate::{
    error::Error,
    handle::AgentHandle,
    message::Message,
    process::ProcessLocal,
    wakeup::{TaskWaker, Wakeup},
};

/// The chunks of one reply. Like a call it advances only while it is polled, so a chunk is finished
/// with only when Python asks for the next.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Stream(ProcessLocal<Reader>);

struct Reader {
    state: Mutex<StreamState>,
    task_waker: Arc<TaskWaker>,
}

enum StreamState {
    Open(BoxStream<'static, Result<mirrornet::Message, Error>>),
    Ended,
    /// It was closed before its end.
    GivenUp,
}

impl Stream {
    pub(crate) fn new(
        agent: AgentHandle,
        to: String,
        payload: Payload,
        options: RequestOptions,
    ) -> Self {
        let asked = async move {
            let replies = agent.open()?.stream_with(&to, payload, options).await?;
            Ok::<_, Error>(try_unfold((replies, agent), |(mut replies, keeps_open)| async move {
                let chunk = replies.next().await?;
                Ok::<_, Error>(chunk.map(|chunk| (chunk, (replies, keeps_open))))
            }))
        };
        let state = Mutex::new(StreamState::Open(asked.try_flatten_stream().boxed()));
        Self(ProcessLocal::new(Reader { state, task_waker: Arc::default() }))
    }
}

#[pymethods]
impl Stream {
    /// The next chunk, if it has come.
    fn take(&self) -> Result<Option<Message>, Error> {
        let Reader { state, task_waker } = self.0.get()?;
        let _entered = self.0.enter();
        let mut state = state.lock();
        let StreamState::Open(chunks) = &mut *state else { return Ok(None) };
        let Poll::Ready(next) = task_waker.poll(|context| chunks.poll_next_unpin(context)) else {
            return Ok(None);
        };
        if !matches!(next, Some(Ok(_))) {
            *state = StreamState::Ended;
        }
        Ok(next.transpose()?.map(|chunk| Message::new(chunk, None)))
    }

    /// Has `wakeup` woken with `token`, once, when there may be a chunk to take.
    fn watch(&self, wakeup: &Wakeup, token: u64) -> PyResult<()> {
        self.0.get()?.task_waker.watch(wakeup, token);
        Ok(())
    }

    fn is_open(&self) -> PyResult<bool> {
        Ok(matches!(*self.0.get()?.state.lock(), StreamState::Open(_)))
    }

    fn was_given_up(&self) -> PyResult<bool> {
        Ok(matches!(*self.0.get()?.state.lock(), StreamState::GivenUp))
    }

    /// Gives the call up, unless it has ended or belongs to the process that forked this one.
    fn close(&self) {
        let Ok(Reader { state, task_waker }) = self.0.get() else { return };
        let _entered = self.0.enter();
        let mut state = state.lock();
        if matches!(*state, StreamState::Open(_)) {
            *state = StreamState::GivenUp;
            task_waker.wake_by_ref();
        }
    }
}
