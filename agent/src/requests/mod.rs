//! Asking another agent: sends each request, and waits for its reply.

mod error;
mod replies;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use mirrornet_common::{Address, Content, Name, Payload};
use mirrornet_guard::Guard;
use mirrornet_sender::{LaneExt, LaneOptions, LaneOptionsExt, SendError, Wait};
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

pub use self::error::RequestError;
use self::{error::MAX_REQUESTS, replies::Replies};
use crate::{
    deadline,
    lanes::{self, AbandonOnDrop},
    links::Links,
    message::Message,
};

/// How long a request outlives its caller's timeout, so that the caller reports that timeout and
/// not an expiry.
const REQUEST_MARGIN: Duration = Duration::from_millis(50);

/// The part of an agent that makes requests.
pub(crate) struct Requests {
    links: Arc<Links>,
    guard: Arc<Guard>,
    closed: CancellationToken,
    /// The first request opens the inbox for replies.
    replies: OnceCell<Replies>,
    room: Semaphore,
}

impl Requests {
    /// Every request fails once `closed` is cancelled.
    pub(crate) fn new(links: Arc<Links>, guard: Arc<Guard>, closed: CancellationToken) -> Self {
        Self { links, guard, closed, replies: OnceCell::new(), room: Semaphore::new(MAX_REQUESTS) }
    }

    pub(crate) async fn request(
        &self,
        to: &str,
        payload: Payload,
        options: &RequestOptions,
    ) -> Result<Message, RequestError> {
        let to: Address = to.parse().map_err(SendError::from)?;
        let _room = self.room.try_acquire().map_err(|_| RequestError::TooMany)?;
        let timeout = options.timeout;
        let mut stage = RequestStage::Connecting;
        let exchange = deadline::within(timeout, self.exchange(&to, payload, timeout, &mut stage));
        let reply = tokio::select! {
            biased;
            () = self.closed.cancelled() => return Err(SendError::Closed.into()),
            reply = exchange => reply,
        };
        let reply = reply.ok_or_else(|| self.explain_timeout(&to.agent, timeout, stage))??;
        if reply.is_error() {
            let reason = String::from_utf8_lossy(reply.payload().bytes());
            return Err(RequestError::Failed(reason.into_owned()));
        }
        Ok(reply)
    }

    /// Sends a request and waits for its reply, noting in `stage` how far it has got.
    async fn exchange(
        &self,
        to: &Address,
        payload: Payload,
        timeout: Duration,
        stage: &mut RequestStage,
    ) -> Result<Message, RequestError> {
        let began = Instant::now();
        let roles = &self.links.roles;
        let replies = self.replies.get_or_try_init(|| Replies::open(roles, &self.guard));
        let replies = replies.await.map_err(RequestError::Inbox)?;
        let reply_to = Some(replies.address().clone());
        let context = payload.context();
        // If relays refuse, the lane says so.
        self.links.settled().await;
        *stage = RequestStage::Sent;
        let ttl = timeout.saturating_sub(began.elapsed()).saturating_add(REQUEST_MARGIN);
        let options = LaneOptions::default().wait(Wait::Delivered).timeout(Duration::MAX);
        let options = options.supervised().ttl_from_submit();
        let lane = AbandonOnDrop(lanes::single_use(roles, to.clone(), options, ttl)?);
        let mut expected = replies.expect(lane.0.first_id(), to.agent.clone());
        let pending = lane.0.submit_content(Content { reply_to, ..payload.into() }).await?;
        // The reply does not wait for the request's receipt, which waits for a disk.
        let reply = tokio::select! {
            biased;
            reply = expected.reply() => reply,
            delivered = pending => {
                match delivered {
                    Ok(_) => *stage = RequestStage::Acknowledged,
                    // After a pause that outlasted the timeout, a reply may still be waiting.
                    Err(SendError::Expired) if began.elapsed() >= timeout => {}
                    Err(error) => return Err(error.into()),
                }
                expected.reply().await
            }
        };
        *stage = RequestStage::Answered;
        replies.take(reply.ok_or(SendError::Closed)?, context).await
    }

    /// Blames the links if too few are up, of this agent's home or of the one that has the request.
    fn explain_timeout(
        &self,
        asked: &Name,
        timeout: Duration,
        stage: RequestStage,
    ) -> RequestError {
        let their_outage =
            || self.links.outage(Some(asked)).filter(|_| stage == RequestStage::Sent);
        match (stage, self.links.outage(None).or_else(their_outage)) {
            (RequestStage::Answered, _) => {
                RequestError::Blocked("the time ran out during its checks".into())
            }
            (_, Some(relays)) => RequestError::NoQuorum(relays),
            _ => RequestError::TimedOut {
                timeout,
                acknowledged: stage == RequestStage::Acknowledged,
            },
        }
    }
}

/// How a request is made.
#[derive(Clone, Debug)]
pub struct RequestOptions {
    timeout: Duration,
}

impl Default for RequestOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30) }
    }
}

impl RequestOptions {
    /// How long to wait for the reply, connecting included. The request expires then too, so that
    /// it is not handled for nobody. The default is 30 seconds. With [`Duration::MAX`] there is no
    /// limit, and the request waits for its receiver for the topology's `max_ttl`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout }
    }
}

/// How far a request had got when its time ran out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestStage {
    Connecting,
    Sent,
    Acknowledged,
    /// The reply is with the guard.
    Answered,
}
