//! Sending to an address, on the lane that the agent keeps for it.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use mirrornet_common::{Address, Payload, Printable};
use mirrornet_sender::{Driver, Lane, LaneOptions, Pending, SendError, Sent};
use parking_lot::Mutex;

use crate::Agent;

/// The most lanes that are kept for reuse, at about 1 KB each. Past it the idle ones are closed,
/// and the next send to their address follows on from them.
const KEPT_LANES: usize = 4096;

impl Agent {
    /// Sends a message to `agent` or `agent/inbox`, and waits until the relays have stored it.
    /// Messages that are sent or submitted to one address keep their order.
    pub async fn send(&self, to: &str, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.send_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`send`](Self::send), on other terms.
    pub async fn send_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Result<Sent, SendError> {
        self.lanes.get(&self.switch.sender, to.parse()?, options)?.send(payload).await
    }

    /// Like [`send`](Self::send), but returns once the message is queued, with its outcome as a
    /// future. Messages that are queued together share rounds, which is the fast way to send many.
    /// [`close`](Self::close) waits for them, and fails if any failed that was not awaited.
    pub async fn submit(
        &self,
        to: &str,
        payload: impl Into<Payload>,
    ) -> Result<Pending, SendError> {
        self.submit_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`submit`](Self::submit), on other terms.
    pub async fn submit_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Result<Pending, SendError> {
        self.lanes.get(&self.switch.sender, to.parse()?, options)?.submit(payload).await
    }

    /// Sends one payload to several addresses at once, as [`send`](Self::send) would to each, and
    /// returns their outcomes in the same order. A failure is also logged, and stops no other.
    pub async fn send_each(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
    ) -> Vec<Result<Sent, SendError>> {
        self.send_each_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`send_each`](Self::send_each), on other terms.
    pub async fn send_each_with(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Vec<Result<Sent, SendError>> {
        let payload = payload.into();
        let mut sends = Vec::new();
        for to in to {
            sends.push(self.send_or_log(to.as_ref(), payload.clone(), options.clone()));
        }
        join_all(sends).await
    }

    /// Opens a lane of its own to `agent` or `agent/inbox`. Unless it is strict, it follows the
    /// durable messages that were sent or submitted there before. After that it has no order with
    /// other lanes.
    pub fn lane(&self, to: &str, options: LaneOptions) -> Result<Lane, SendError> {
        self.switch.sender.lane(to.parse()?, options)
    }

    async fn send_or_log(
        &self,
        to: &str,
        payload: Payload,
        options: LaneOptions,
    ) -> Result<Sent, SendError> {
        let result = self.send_with(to, payload, options).await;
        result.inspect_err(|error| tracing::error!("a send to {} failed: {error}", Printable(to)))
    }
}

/// The newest lane to each address. Other options open another, which follows it; going back to
/// an older lane would lose that order.
#[derive(Default)]
pub(crate) struct KeptLanes(Mutex<HashMap<Address, (LaneOptions, Arc<Lane>)>>);

impl KeptLanes {
    fn get(
        &self,
        sender: &Arc<Driver>,
        to: Address,
        options: LaneOptions,
    ) -> Result<Arc<Lane>, SendError> {
        let mut lanes = self.0.lock();
        if let Some((_, lane)) = lanes.get(&to).filter(|(kept, _)| *kept == options) {
            return Ok(lane.clone());
        }
        if lanes.len() >= KEPT_LANES {
            lanes.retain(|_, (_, lane)| Arc::strong_count(lane) > 1);
        }
        let lane = Arc::new(sender.lane(to.clone(), options.clone())?);
        lanes.insert(to, (options, lane.clone()));
        Ok(lane)
    }
}
