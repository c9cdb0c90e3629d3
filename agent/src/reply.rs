//! Answering a request.

use std::time::{Duration, SystemTime};

use mirrornet_common::{Content, Payload, wire::clip_to};
use mirrornet_receiver::Message;
use mirrornet_sender::{Lane, LaneOptions, SendError, Sent};

use crate::{Agent, request::AbandonOnDrop, switch::Switch};

/// The least time that a reply lives, since the caller's clock may be behind the replier's.
const MIN_TTL: Duration = Duration::from_secs(10);
/// The most bytes of a handler's failure that its caller is told.
const MAX_FAILURE: usize = 2000;

impl Agent {
    /// Answers a message that has a [`reply_to`](Message::reply_to), waits until the answer is
    /// stored, and then acknowledges the request.
    ///
    /// The caller takes the first reply. One that comes after that, or after the caller has given
    /// up, is dropped without an error. A reply inherits its request's sources and context.
    pub async fn reply(
        &self,
        request: &Message,
        payload: impl Into<Payload>,
    ) -> Result<Sent, SendError> {
        self.answer(request, payload.into().into()).await
    }

    /// Like [`reply`](Self::reply), but the caller gets [`Failed`](crate::RequestError::Failed)
    /// with `reason`.
    pub async fn reply_error(&self, request: &Message, reason: &str) -> Result<Sent, SendError> {
        self.answer(request, error(reason)).await
    }

    async fn answer(&self, request: &Message, reply: Content) -> Result<Sent, SendError> {
        let lane = lane(&self.switch, request, LaneOptions::default())?;
        let sent = lane.send_content(addressed(request, reply)).await?;
        self.consumers.acknowledge(request);
        Ok(sent)
    }
}

/// Sends the reply of a handler that has returned. Dropping the future gives it up, which loses
/// nothing, since its request is not acknowledged yet.
pub(crate) async fn send(
    switch: &Switch,
    request: &Message,
    reply: Content,
) -> Result<Sent, SendError> {
    let lane = AbandonOnDrop(lane(switch, request, LaneOptions::default().supervised())?);
    lane.0.send_content(addressed(request, reply)).await
}

/// The reply to a request whose handler failed.
pub(crate) fn failure(reason: &str) -> Content {
    error(clip_to(reason, MAX_FAILURE))
}

fn error(reason: &str) -> Content {
    Content { error: true, ..Payload::from(reason).into() }
}

/// A reply has a lane to itself, and keeps trying for as long as its caller waits.
fn lane(switch: &Switch, request: &Message, options: LaneOptions) -> Result<Lane, SendError> {
    let to = request.reply_to().ok_or(SendError::NotARequest)?;
    let left = request.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
    let ttl = left.max(MIN_TTL);
    switch.lane_for_one(to.clone(), options.timeout(ttl).permit(request.permit()), ttl)
}

fn addressed(request: &Message, reply: Content) -> Content {
    let payload = reply.payload.derived_from(request);
    let payload = request.payload().context().into_iter().fold(payload, Payload::with_context);
    Content { payload, in_reply_to: Some(request.id()), ..reply }
}
