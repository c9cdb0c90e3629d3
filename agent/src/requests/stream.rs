//! A call as the application has it: it takes each reply through the guard, within the timeout.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use mirrornet_common::{Arrival, labels::Context};
use mirrornet_guard::{Decision, Incoming, StreamHistory};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::TaskTracker;

use super::{
    call::{Call, CallEnd},
    error::RequestError,
    inbox::ReplyInbox,
};
use crate::{
    calls::{Break, Part},
    deadline,
    links::Links,
    message::{Message, MessageExt},
};

/// The chunks of a streamed reply. Dropping it before its end gives the call up, which stops the
/// handler. See [`Agent::stream`](crate::Agent::stream).
pub struct ReplyStream {
    call: Arc<Call>,
    /// The context of the request, which every reply must have too.
    context: Option<Context>,
    links: Arc<Links>,
    /// The inbox that has the call, unless it has a key.
    shared: Option<Arc<ReplyInbox>>,
    sending: TaskTracker,
    stage: Stage,
    /// What the guard remembers of the chunks so far, once there is one.
    history: Option<Box<StreamHistory>>,
    _room: OwnedSemaphorePermit,
}

enum Stage {
    /// Nothing has come yet.
    Asked,
    Streaming,
    /// This part is with the guard, and is still there if the wait for that is dropped.
    Checking(Part),
    /// The application has the result as a last chunk.
    LastChunk,
    Ended,
}

impl ReplyStream {
    /// Waits for the next chunk. After the last one, or after an error, it is `None`. Cancelling
    /// the wait loses no chunk.
    ///
    /// If the request has an idempotency key, this acknowledges the chunk before.
    pub async fn next(&mut self) -> Result<Option<Message>, RequestError> {
        if matches!(self.stage, Stage::LastChunk | Stage::Ended) {
            self.end(CallEnd::Finished);
            return Ok(None);
        }
        self.next_reply().await
    }

    pub(super) fn new(
        call: Arc<Call>,
        context: Option<Context>,
        links: Arc<Links>,
        shared: Option<Arc<ReplyInbox>>,
        sending: TaskTracker,
        room: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            call,
            context,
            links,
            shared,
            sending,
            stage: Stage::Asked,
            history: None,
            _room: room,
        }
    }

    /// Waits for the one reply to a request that is not streamed.
    pub(super) async fn only_reply(&mut self) -> Result<Message, RequestError> {
        let reply = self.next_reply().await?.filter(|_| matches!(self.stage, Stage::LastChunk));
        self.end(if reply.is_some() { CallEnd::Finished } else { CallEnd::Left });
        reply.ok_or(RequestError::Broken("its key's first request asked for a stream"))
    }

    async fn next_reply(&mut self) -> Result<Option<Message>, RequestError> {
        let settings = &self.call.settings;
        let is_first = matches!(self.stage, Stage::Asked);
        let spent = if is_first { settings.began.elapsed() } else { Duration::ZERO };
        let timeout = settings.timeout.saturating_sub(spent);
        let taken = deadline::within(timeout, pin!(self.take())).await;
        let taken = taken.unwrap_or_else(|| Err((self.explain_timeout(), CallEnd::Left)));
        taken.map_err(|(error, ending)| {
            self.end(ending);
            error
        })
    }

    /// An error comes with how it ends the call.
    async fn take(&mut self) -> Result<Option<Message>, (RequestError, CallEnd)> {
        let (reply, is_end) = loop {
            match &self.stage {
                Stage::Checking(Part::Chunk(reply)) => break (reply.clone(), false),
                Stage::Checking(Part::End(reply)) => break (reply.clone(), true),
                Stage::Checking(Part::Broken(why)) => return Err(broken(*why)),
                _ => match self.call.poll_part().map_err(|error| (error, CallEnd::Left))? {
                    Some(part) => self.stage = Stage::Checking(part),
                    None => self.call.arrived.notified().await,
                },
            }
        };
        let is_empty = reply.payload().bytes().is_empty() && !reply.is_error();
        if is_end && is_empty && self.call.settings.is_streamed {
            self.end(CallEnd::Finished);
            return Ok(None);
        }
        let ending = if is_end { CallEnd::Finished } else { CallEnd::GivenUp };
        let reply = self.check(reply).await.map_err(|error| (error, ending))?;
        if reply.is_error() {
            let reason = String::from_utf8_lossy(reply.payload().bytes());
            return Err((RequestError::Failed(reason.into_owned()), ending));
        }
        self.stage = if is_end { Stage::LastChunk } else { Stage::Streaming };
        Ok(Some(reply))
    }

    /// Takes a reply through the guard. Each caller does that for itself, so that a slow check
    /// holds up no other.
    async fn check(&mut self, reply: Arrival) -> Result<Message, RequestError> {
        let inbox = self.call.state.lock().inbox.clone();
        let mut reply = Message::new(Incoming::awaited_reply(reply));
        let is_streamed = self.call.settings.is_streamed;
        let history = is_streamed.then(|| &mut **self.history.get_or_insert_default());
        let decision = inbox.check_reply(&mut reply, self.context, history).await;
        match decision.map_err(RequestError::Inbox)? {
            Decision::Deliver => {
                if self.shared.is_some() && !is_streamed {
                    inbox.inbox.ack(reply.arrival());
                }
                Ok(reply)
            }
            Decision::Held | Decision::AlreadyHeld | Decision::Withdrawn => {
                Err(RequestError::Held(reply.id()))
            }
            Decision::Reject(refusal) => Err(RequestError::Blocked(refusal.reason)),
            Decision::ReturnToDeadLetters(why) | Decision::Defer(why) => {
                Err(RequestError::Blocked(why))
            }
        }
    }

    /// Blames the links if too few are up, of this agent's home or of the one that has the request.
    fn explain_timeout(&self) -> RequestError {
        if matches!(self.stage, Stage::Checking(_)) {
            return RequestError::Blocked("the time ran out during its checks".into());
        }
        let acknowledged = self.call.state.lock().is_acknowledged;
        let asked = &self.call.settings.to.agent;
        let theirs = || self.links.outage(Some(asked)).filter(|_| !acknowledged);
        match self.links.outage(None).or_else(theirs) {
            Some(relays) => RequestError::NoQuorum(relays),
            None => RequestError::TimedOut { timeout: self.call.settings.timeout, acknowledged },
        }
    }

    fn end(&mut self, ending: CallEnd) {
        if matches!(std::mem::replace(&mut self.stage, Stage::Ended), Stage::Ended) {
            return;
        }
        match &self.shared {
            Some(inbox) => inbox.end(&self.call, ending, &self.sending),
            None => {
                self.call.state.lock().ending = Some(ending);
                self.call.changed.notify_one();
            }
        }
    }
}

impl Drop for ReplyStream {
    fn drop(&mut self) {
        self.end(if std::thread::panicking() { CallEnd::Left } else { CallEnd::GivenUp });
    }
}

impl fmt::Debug for ReplyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReplyStream").field(&self.call.settings.to).finish()
    }
}

fn broken(why: Break) -> (RequestError, CallEnd) {
    let why = match why {
        Break::Taken => return (RequestError::AlreadyEnded, CallEnd::Finished),
        Break::Restarted => "its handler was lost in mid-stream, and would have begun again",
        Break::Overrun => "its handler sent far more than it had been given room for",
    };
    (RequestError::Broken(why), CallEnd::GivenUp)
}
