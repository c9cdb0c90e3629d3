//! Asking another agent.
//!
//! A request and a reply each have a lane to themselves, so none waits for another and each has
//! its own time to live.

use std::time::{Duration, Instant};

use mirrornet_common::{Address, Content, MessageId, Name, Payload, Printable};
use mirrornet_receiver::{InboxError, Message};
use mirrornet_sender::{Lane, LaneOptions, SendError, Wait};

use crate::{
    Agent, RelayStatus, builder::lines, deadline, reach::Reach, replies::MAX_REQUESTS,
    switch::Switch,
};

/// How long a request outlives its caller's patience, so that the caller reports a timeout and not
/// an expiry.
const REQUEST_MARGIN: Duration = Duration::from_millis(50);

impl Agent {
    /// Sends a request to `agent` or `agent/inbox`, and waits up to 30 seconds for that agent's
    /// reply, which needs no acknowledgement. Many tasks and processes can ask at once.
    ///
    /// The request follows the messages that were sent or submitted to its address before it, and
    /// outlasts the loss of any links until its timeout.
    ///
    /// Dropping the future gives the request up. If it has left, it may still be handled until its
    /// timeout has passed.
    pub async fn request(
        &self,
        to: &str,
        payload: impl Into<Payload>,
    ) -> Result<Message, RequestError> {
        self.request_with(to, payload, RequestOptions::default()).await
    }

    /// Like [`request`](Self::request), on other terms.
    pub async fn request_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: RequestOptions,
    ) -> Result<Message, RequestError> {
        let to: Address = to.parse().map_err(SendError::from)?;
        let payload = payload.into();
        let _room = self.replies.admit()?;
        let timeout = options.timeout;
        let mut stage = Stage::Connecting;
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
        stage: &mut Stage,
    ) -> Result<Message, RequestError> {
        let began = Instant::now();
        let gate = self.replies.gate(self).await?;
        let reply_to = Some(gate.inbox.address().clone());
        let context = payload.context();
        // If relays refuse, the lane says so.
        self.connected().await.ok();
        *stage = Stage::Sent;
        let ttl = timeout.saturating_sub(began.elapsed()).saturating_add(REQUEST_MARGIN);
        let options = LaneOptions::default().wait(Wait::Delivered).timeout(Duration::MAX);
        let options = options.supervised().ttl_from_submit();
        let lane = AbandonOnDrop(self.switch.lane_for_one(to.clone(), options, ttl)?);
        let mut expected = self.replies.expect(lane.0.first_id(), to.agent.clone());
        let pending = lane.0.submit_content(Content { reply_to, ..payload.into() }).await?;
        // The reply does not wait for the request's receipt, which waits for a disk.
        let reply = tokio::select! {
            biased;
            reply = &mut expected.reply => reply,
            delivered = pending => {
                match delivered {
                    Ok(_) => *stage = Stage::Acknowledged,
                    // After a pause that outlasted the timeout, a reply may still be waiting.
                    Err(SendError::Expired) if began.elapsed() >= timeout => {}
                    Err(error) => return Err(error.into()),
                }
                (&mut expected.reply).await
            }
        };
        *stage = Stage::Answered;
        gate.take_reply(reply.map_err(|_| SendError::Closed)?, context).await
    }

    /// Blames the links if too few are up, of this agent's home or of the one that has the request.
    fn explain_timeout(&self, asked: &Name, timeout: Duration, stage: Stage) -> RequestError {
        let far_outage = || {
            let far = self.wiring.far(asked).filter(|_| stage == Stage::Sent)?;
            Reach { links: &far.links, logbook: far.logbook() }.outage()
        };
        match (stage, self.reach().outage().or_else(far_outage)) {
            (Stage::Answered, _) => {
                RequestError::Blocked("the time ran out during its checks".into())
            }
            (_, Some(relays)) => RequestError::NoQuorum(relays),
            _ => RequestError::TimedOut { timeout, acknowledged: stage == Stage::Acknowledged },
        }
    }
}

impl Switch {
    /// A lane for one message, which no other follows.
    pub fn lane_for_one(
        &self,
        to: Address,
        options: LaneOptions,
        ttl: Duration,
    ) -> Result<Lane, SendError> {
        let ttl = ttl.min(self.network().limits.max_ttl);
        self.sender.lane(to, options.ttl(ttl).unfollowed())
    }
}

/// The terms on which a request is made.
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

/// Why a request got no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The agent that was asked replied with this error.
    #[error("the receiver replied with an error: {}", Printable(.0))]
    Failed(String),
    /// No reply came in time. The request may have been handled all the same.
    #[error("no reply within {timeout:?}: {}", if *.acknowledged {
        "the receiver acknowledged the request without replying"
    } else {
        "nobody is receiving at that address, or the receiver has not finished"
    })]
    #[non_exhaustive]
    TimedOut { timeout: Duration, acknowledged: bool },
    /// The reply came, and this agent's guard has put it in quarantine. If it is released, it goes
    /// to the agent's default inbox.
    #[error("the reply is held in quarantine, as {0}")]
    Held(MessageId),
    /// The reply came, and this agent's guard rejected it for this reason.
    #[error("the guard rejected the reply: {}", Printable(.0))]
    Blocked(String),
    /// The time ran out with too few relays connected. The request may have been handled.
    #[error("no majority of the relays is connected:{}", lines(.0))]
    NoQuorum(Vec<RelayStatus>),
    /// The request could not be sent, the receiver rejected it, or the agent was closed.
    #[error(transparent)]
    Send(#[from] SendError),
    #[error("the inbox for replies cannot be opened: {0}")]
    Inbox(InboxError),
    #[error("an agent can have at most {MAX_REQUESTS} requests under way")]
    TooMany,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Sent,
    Acknowledged,
    /// The reply is with the guard.
    Answered,
}

/// Once nobody waits for it, its message is worth neither sending nor the memory to send it again.
pub(crate) struct AbandonOnDrop(pub Lane);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
