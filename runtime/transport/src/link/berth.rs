//! A place among an agent's links for one that another crate runs, to a broker.

use std::{pin::Pin, sync::Arc};

use mirrornet_common::{Frame, Network, SecretKey, frame::Code};
use tokio::time::{Instant, timeout};

use super::{Backoff, Link};
use crate::{ConnectionInfo, LinkState, Outage, Route};

/// Runs the links to one kind of route.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    pub kind: &'static str,
    pub run: fn(Berth) -> Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl PartialEq for Driver {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Eq for Driver {}

/// Makes and uses a link's connections, one at a time. Either future may be dropped at any point.
pub trait Dialler: Send {
    type Connection: Send;

    fn connect(
        &mut self,
        berth: &Berth,
    ) -> impl Future<Output = Result<(Self::Connection, ConnectionInfo), Outage>> + Send;

    /// Carries frames until the connection fails, or the links are closing and all is flushed.
    fn carry(
        &mut self,
        berth: &Berth,
        connection: Self::Connection,
    ) -> impl Future<Output = Result<(), Outage>> + Send;
}

/// One link's way to its agent.
pub struct Berth(pub(crate) Link);

impl Berth {
    /// Keeps the link connected, and pauses and closes as a link to a relay does.
    pub async fn run(self, mut dialler: impl Dialler) {
        let link = &self.0;
        let shared = &*self.0.shared;
        let mut backoff = Backoff::default();
        let mut is_first = true;
        let mut identities = shared.identities.subscribe();
        loop {
            let attempt = tokio::select! {
                biased;
                () = link.too_late(is_first) => return,
                expired = self.expiry() => Err(expired),
                attempt = dialler.connect(&self) => attempt,
            };
            is_first = false;
            let outage = match attempt {
                Ok((connection, contact)) => {
                    let since = Instant::now();
                    let Some(outage) = self.stay_up(&mut dialler, connection, contact).await else {
                        return;
                    };
                    if since.elapsed() > shared.settings.longest_retry {
                        backoff = Backoff::default();
                    }
                    outage
                }
                Err(outage) => outage,
            };
            let pause = backoff.next(&outage, &shared.settings);
            link.publish(LinkState::Down(outage));
            shared.closing.run_until_cancelled(timeout(pause, identities.changed())).await;
        }
    }

    pub fn route(&self) -> &Route {
        &self.0.route
    }

    pub fn network(&self) -> Arc<Network> {
        self.0.shared.network()
    }

    /// The keys to try, the best first.
    pub fn keys(&self) -> Vec<SecretKey> {
        self.0.shared.secrets.lock().clone()
    }

    pub fn handle_frame(&self, frame: Frame) {
        if let Some(handler) = &*self.0.voice.lock() {
            handler.handle_frame(self.0.index, frame);
        }
    }

    pub fn poll_frame(&self) -> Option<Frame> {
        self.0.voice.lock().as_ref()?.poll_frame(self.0.index)
    }

    /// Waits until the handler may have frames, or the links start to close.
    pub async fn woken(&self) {
        self.0.shared.waker.0[self.0.index].notified().await;
    }

    pub fn is_closing(&self) -> bool {
        self.0.shared.is_closing()
    }

    async fn stay_up<D: Dialler>(
        &self,
        dialler: &mut D,
        connection: D::Connection,
        contact: ConnectionInfo,
    ) -> Option<Outage> {
        let Link { shared, index, .. } = &self.0;
        self.0.enter_contact(contact);
        self.0.publish(LinkState::Up);
        let ended = tokio::select! {
            () = shared.abandon.cancelled() => return None,
            expired = self.expiry() => Err(expired),
            ended = dialler.carry(self, connection) => ended,
        };
        shared.flushed.send_if_modified(|flushed| ended.is_ok() && flushed.insert(*index));
        ended.err()
    }

    /// Waits until the agent's topology has expired. A broker has no newer one to give it.
    async fn expiry(&self) -> Outage {
        let at = self.0.expiry().await;
        let text = format!("cannot renew this agent's topology, which expired at {at}");
        Outage::refused(Code::TOPOLOGY, text)
    }
}
