//! Asking another agent. Each request begins a `call`, which the application reads as a `stream` of
//! one reply or many. They come to the `inbox` that the agent's calls share, unless the call is
//! `keyed`.

mod call;
mod error;
mod inbox;
mod keyed;
mod options;
mod stream;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use mirrornet_common::{IdempotencyKey, Payload, key_of};
use mirrornet_guard::Guard;
use mirrornet_sender::SendError;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    call::{Call, CallSettings},
    error::MAX_REQUESTS,
    inbox::ReplyInbox,
    keyed::KeyedInboxes,
};
pub use self::{error::RequestError, options::RequestOptions, stream::ReplyStream};
use crate::{
    calls::lanes::CallLanes, deadline, links::Links, message::Message, topology::KeyFiles,
};

/// How long a closing agent waits for its last cancels and bookmarks to be stored.
const LAST_SENDS_TIMEOUT: Duration = Duration::from_secs(2);

/// The part of an agent that makes requests.
pub(crate) struct Requests {
    links: Arc<Links>,
    lanes: Arc<CallLanes>,
    guard: Arc<Guard>,
    /// The first request that has no key opens it.
    shared: OnceCell<Arc<ReplyInbox>>,
    keyed: Arc<KeyedInboxes>,
    room: Arc<Semaphore>,
    /// The cancels that are on their way, and the tasks that follow calls with keys.
    sending: TaskTracker,
}

impl Requests {
    pub(crate) fn new(
        links: Arc<Links>,
        lanes: Arc<CallLanes>,
        guard: Arc<Guard>,
        key_files: Arc<KeyFiles>,
    ) -> Self {
        Self {
            keyed: KeyedInboxes::new(links.roles.clone(), guard.clone(), key_files),
            links,
            lanes,
            guard,
            shared: OnceCell::new(),
            room: Arc::new(Semaphore::new(MAX_REQUESTS)),
            sending: TaskTracker::new(),
        }
    }

    pub(crate) async fn request(
        &self,
        to: &str,
        payload: Payload,
        options: &RequestOptions,
    ) -> Result<Message, RequestError> {
        let mut replies = self.call(to, payload, options, false).await?;
        replies.only_reply().await
    }

    pub(crate) async fn stream(
        &self,
        to: &str,
        payload: Payload,
        options: &RequestOptions,
    ) -> Result<ReplyStream, RequestError> {
        self.call(to, payload, options, true).await
    }

    /// The program is ending badly, so the calls that it drops are not given up if they have keys.
    pub(crate) fn interrupt(&self) {
        self.keyed.interrupted.cancel();
    }

    /// Fails every call, now and from now on. Those without a key are given up.
    pub(crate) fn stop(&self) {
        self.closing().cancel();
        self.shared.get().inspect(|inbox| inbox.close(&self.sending));
    }

    /// Like `stop`, and gives the handlers time to be told.
    pub(crate) async fn finish(&self) {
        self.stop();
        self.sending.close();
        tokio::time::timeout(LAST_SENDS_TIMEOUT, self.sending.wait()).await.ok();
    }

    /// Sends a request. That waits only for the first connection, for room, and for a key's inbox.
    async fn call(
        &self,
        to: &str,
        payload: Payload,
        options: &RequestOptions,
        is_streamed: bool,
    ) -> Result<ReplyStream, RequestError> {
        let timeout = options.timeout;
        let to = to.parse().map_err(SendError::from)?;
        let key = key_of(&payload).cloned();
        let settings = CallSettings { to, key, is_streamed, timeout, began: Instant::now() };
        let begin = pin!(self.begin(settings, payload));
        let begun = tokio::select! {
            biased;
            begun = deadline::within(timeout, begin) => begun,
            () = self.closing().cancelled() => return Err(SendError::Closed.into()),
        };
        begun.unwrap_or_else(|| {
            let outage = self.links.outage(None).map(RequestError::NoQuorum);
            Err(outage.unwrap_or(RequestError::TimedOut { timeout, acknowledged: false }))
        })
    }

    async fn begin(
        &self,
        settings: CallSettings,
        payload: Payload,
    ) -> Result<ReplyStream, RequestError> {
        let room = self.room.clone().try_acquire_owned().map_err(|_| RequestError::TooMany)?;
        self.ensure_open()?;
        let (call, shared) = match settings.key.clone() {
            None => {
                let shared = self.shared.get_or_try_init(|| Box::pin(self.open_shared())).await?;
                let inbox = shared.guarded.clone();
                (Arc::new(Call::new(settings, self.lanes.clone(), inbox)), Some(shared))
            }
            Some(key) => (Box::pin(self.begin_keyed(settings, &key)).await?, None),
        };
        let stream = ReplyStream::new(
            call.clone(),
            payload.context(),
            self.links.clone(),
            shared.cloned(),
            self.sending.clone(),
            room,
        );
        let request = call.request(payload);
        loop {
            let room = self.links.roles.sender.room();
            let is_queued = match shared {
                Some(shared) => shared.post(&call, &request)?,
                None => call.post(&request)?.is_some(),
            };
            if is_queued {
                // An agent that began to close meanwhile may have missed this call.
                return self.ensure_open().map(|()| stream);
            }
            room.await;
        }
    }

    async fn open_shared(&self) -> Result<Arc<ReplyInbox>, RequestError> {
        let inbox = ReplyInbox::open(&self.links.roles, &self.guard).await;
        let inbox = inbox.map_err(RequestError::Inbox)?;
        // A deadline needs the relays' clocks. If they refuse the connection, the lane says so.
        self.links.settled().await;
        Ok(Arc::new(inbox))
    }

    async fn begin_keyed(
        &self,
        settings: CallSettings,
        key: &IdempotencyKey,
    ) -> Result<Arc<Call>, RequestError> {
        self.links.settled().await;
        let turn = self.keyed.open(&settings.to, key).await.map_err(RequestError::Inbox)?;
        let call = Arc::new(Call::new(settings, self.lanes.clone(), turn.inbox.clone()));
        self.keyed.follow(call.clone(), turn, &self.sending);
        Ok(call)
    }

    fn ensure_open(&self) -> Result<(), RequestError> {
        if self.closing().is_cancelled() { Err(SendError::Closed.into()) } else { Ok(()) }
    }

    fn closing(&self) -> &CancellationToken {
        &self.keyed.closing
    }
}
