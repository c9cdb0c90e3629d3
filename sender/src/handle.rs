//! The handle that a caller sends on.

use std::sync::Arc;

use mirrornet_common::{Address, Content, LaneKey, Payload};

use crate::{
    driver::{BRIEF_DRAIN_TIMEOUT, Driver, Method, Observer, Pending, Posted},
    options::LaneOptions,
    outcome::{SendError, Sent},
};

/// An ordered stream of messages to one address. Dropping it abandons nothing already submitted.
#[derive(Debug)]
pub struct Lane {
    driver: Arc<Driver>,
    key: LaneKey,
    supervised: bool,
}

impl Lane {
    /// Sends a message, and waits until it has got as far as the lane's options ask.
    pub async fn send(&self, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.send_content(payload.into().into()).await
    }

    /// Queues a message behind those submitted before it, and returns its outcome as a future.
    /// It waits only while 32 MiB of the lane's messages have no outcome yet. Messages that are
    /// queued together share rounds, which is what makes a busy lane fast.
    pub async fn submit(&self, payload: impl Into<Payload>) -> Result<Pending, SendError> {
        self.submit_content(payload.into().into()).await
    }

    /// Waits until the lane's messages are stored, or until the relays have stored none of them for
    /// three seconds.
    pub async fn flush(&self) {
        self.driver.flush(BRIEF_DRAIN_TIMEOUT, |id, _| id == self.key.id).await;
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.driver.close_lane(self.key.id);
    }
}

/// What an agent does with a lane, and applications do not.
pub trait LaneExt: Sized {
    /// Opens a lane. It follows the messages to its address that are under way, or else the last
    /// that was reported as sent there.
    fn open(driver: &Arc<Driver>, to: Address, options: LaneOptions) -> Result<Self, SendError>;

    /// Like [`Lane::send`], with message headers.
    fn send_content(
        &self,
        content: Content,
    ) -> impl Future<Output = Result<Sent, SendError>> + Send;

    /// Like [`Lane::submit`], with message headers.
    fn submit_content(
        &self,
        content: Content,
    ) -> impl Future<Output = Result<Pending, SendError>> + Send;

    /// Queues a message on a supervised, unordered lane without waiting. A caller's progress and
    /// its cancel are taken whether or not there is room, since they are what frees it.
    fn post(
        &self,
        content: &Content,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Posted, SendError>;

    /// Fails the lane and lets go of its messages. Whatever has left may still arrive.
    fn abandon(&self);
}

impl LaneExt for Lane {
    fn open(driver: &Arc<Driver>, to: Address, options: LaneOptions) -> Result<Self, SendError> {
        let supervised = options.supervised;
        Ok(Self { key: driver.open_lane(to, options)?, driver: driver.clone(), supervised })
    }

    async fn send_content(&self, content: Content) -> Result<Sent, SendError> {
        self.driver.submit(&self.key, self.supervised, content, Method::Send).await?.await
    }

    async fn submit_content(&self, content: Content) -> Result<Pending, SendError> {
        self.driver.submit(&self.key, self.supervised, content, Method::Submit).await
    }

    fn post(
        &self,
        content: &Content,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Posted, SendError> {
        self.driver.post(&self.key, content, observer)
    }

    fn abandon(&self) {
        self.driver.abandon_lane(self.key.id);
    }
}
