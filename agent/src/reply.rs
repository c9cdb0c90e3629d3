//! Answering a request.

use std::time::{Duration, SystemTime};

use mirrornet_common::{Content, Payload, wire::clip_to};
use mirrornet_sender::{Lane, LaneExt, LaneOptions, LaneOptionsExt, SendError, Sent};

use crate::{
    lanes::{self, AbandonOnDrop},
    links::Roles,
    message::{Message, MessageExt},
};

/// The least time that a reply lives, since the caller's clock may be behind the replier's.
const MIN_TTL: Duration = Duration::from_secs(10);
/// The most bytes of a handler's failure that its caller is told.
const MAX_FAILURE: usize = 2000;

/// Sends a reply that the application gave by itself. It goes on even if the future is dropped.
pub(crate) async fn send(
    roles: &Roles,
    request: &Message,
    reply: Content,
) -> Result<Sent, SendError> {
    lane(roles, request, LaneOptions::default())?.send_content(addressed(request, reply)).await
}

/// Sends the reply of a handler that has returned. Dropping the future gives it up, which loses
/// nothing, since its request is not acknowledged yet.
pub(crate) async fn send_for_handler(
    roles: &Roles,
    request: &Message,
    reply: Content,
) -> Result<Sent, SendError> {
    let lane = AbandonOnDrop(lane(roles, request, LaneOptions::default().supervised())?);
    lane.0.send_content(addressed(request, reply)).await
}

/// The reply to a request whose handler failed.
pub(crate) fn failure(reason: &str) -> Content {
    error(clip_to(reason, MAX_FAILURE))
}

/// A reply that says why its request failed.
pub(crate) fn error(reason: &str) -> Content {
    Content { error: true, ..Payload::from(reason).into() }
}

/// A reply has a lane to itself, and keeps trying for as long as its caller waits.
fn lane(roles: &Roles, request: &Message, options: LaneOptions) -> Result<Lane, SendError> {
    let to = request.reply_to().ok_or(SendError::NotARequest)?;
    let left = request.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
    let ttl = left.max(MIN_TTL);
    let options = options.timeout(ttl).permit(request.arrival().permit());
    lanes::single_use(roles, to.clone(), options, ttl)
}

fn addressed(request: &Message, reply: Content) -> Content {
    let payload = reply.payload.derived_from(request);
    let payload = request.payload().context().into_iter().fold(payload, Payload::with_context);
    Content { payload, in_reply_to: Some(request.id()), ..reply }
}
