//! One link, as its dialer and its pool see it.

use std::{
    future::pending,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{
    Frame, Network, Route, SecretKey, SoftwareClaim, Tick, Timestamp, frame::Code,
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::handler::LinkHandler;
use crate::{
    clock::now,
    connection_info::{ConnectionInfo, Via},
    outage::{Cause, Outage},
    revisions::TopologySource,
    settings::Settings,
};

/// Whether a link is connected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    /// The first attempt is under way.
    #[default]
    Connecting,
    /// It carries frames.
    Up,
    /// It stays down, with the latest reason, while further attempts are made.
    Down(Outage),
}

impl LinkState {
    /// Why it is not up, in words that follow its relay's name.
    pub fn problem(self) -> Option<String> {
        match self {
            Self::Up => None,
            Self::Connecting => Some("has not answered a connection attempt".into()),
            Self::Down(outage) => Some(outage.text),
        }
    }
}

/// What the links of one pool have in common.
pub(crate) struct PoolContext {
    /// The agent's keys, the best first. There is at least one.
    pub keys: watch::Sender<Vec<SecretKey>>,
    pub claim: SoftwareClaim,
    pub topology: Arc<dyn TopologySource>,
    pub settings: Settings,
    /// Marked whenever a link comes, goes, changes its state or is flushed.
    pub changes: watch::Sender<()>,
    /// Held by a link while it moves from TCP to QUIC, so that the others carry on meanwhile.
    pub moving: tokio::sync::Mutex<()>,
    /// Whether a link has needed TCP.
    pub has_used_tcp: AtomicBool,
    /// Cancelled when the links are to send their last frames, or are abandoned.
    pub closing: CancellationToken,
    /// Cancelled when the links are to end at once.
    pub abandoned: CancellationToken,
}

/// An agent's tie to one route. A [`Dialer`](crate::Dialer) makes its connections.
pub struct Link {
    route: Route,
    /// The network of a home that the route is in.
    network: Mutex<Arc<Network>>,
    /// It is taken away when the link leaves its pool, so that the link is never heard from again.
    handler: Mutex<Option<Arc<dyn LinkHandler>>>,
    wake: Arc<Notify>,
    status: Mutex<LinkStatus>,
    opened_at: Instant,
    /// Set when the link starts to close: when a first attempt that is still under way is given up.
    dial_deadline: OnceLock<Instant>,
    pub(crate) pool: Arc<PoolContext>,
}

#[derive(Default)]
struct LinkStatus {
    state: LinkState,
    connection: Option<ConnectionInfo>,
    /// What the relay's clock showed in its last greeting, and when that was.
    clock: Option<(Timestamp, Tick)>,
    is_flushed: bool,
    has_ended: bool,
}

impl Link {
    pub(super) fn new(
        route: Route,
        network: Arc<Network>,
        handler: Arc<dyn LinkHandler>,
        wake: Arc<Notify>,
        pool: Arc<PoolContext>,
    ) -> Self {
        Self {
            route,
            network: Mutex::new(network),
            handler: Mutex::new(Some(handler)),
            wake,
            status: Mutex::default(),
            opened_at: Instant::now(),
            dial_deadline: OnceLock::new(),
            pool,
        }
    }

    /// Where it leads.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The network in force.
    pub fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    /// The agent's keys, in the order in which to try them.
    pub fn keys(&self) -> Vec<SecretKey> {
        self.pool.keys.borrow().clone()
    }

    /// Hands the agent a frame from the route.
    pub fn handle_frame(&self, frame: Frame) {
        if let Some(handler) = &*self.handler.lock() {
            handler.handle_frame(self.route.key, frame);
        }
    }

    /// The agent's next frame for the route. Ask only while the connection can take more.
    pub fn poll_frame(&self) -> Option<Frame> {
        self.handler.lock().as_ref()?.poll_frame(self.route.key)
    }

    /// Notified when the agent may have frames, and when the link starts to close.
    pub fn wake(&self) -> &Arc<Notify> {
        &self.wake
    }

    /// Whether the link is to send what the agent has left, and then end.
    pub fn is_closing(&self) -> bool {
        self.dial_deadline.get().is_some()
    }

    /// The route has confirmed the last frames of a link that is closing.
    pub fn note_flushed(&self) {
        self.status.lock().is_flushed = true;
        self.pool.changes.send_replace(());
    }

    /// Waits until the link is to end at once, whatever it has left.
    pub async fn abandoned(&self) {
        self.pool.abandoned.cancelled().await;
    }

    /// Waits until the agent's topology has expired, and returns when it did.
    pub async fn topology_expired(&self) -> Timestamp {
        let mut expiry = self.pool.topology.expiry();
        let expired = expiry.wait_for(Option::is_some).await.ok().and_then(|at| *at);
        let Some(at) = expired else { return pending().await };
        at
    }

    /// Whether a relay that announces `capabilities` lacks one that the handler requires.
    pub(crate) fn requires_more_than(&self, capabilities: u64) -> bool {
        let handler = self.handler.lock();
        handler.as_ref().is_some_and(|it| it.required_capabilities() & !capabilities != 0)
    }

    /// Tells the handler of a new connection, and then those who watch.
    pub(crate) fn report_up(&self, connection: ConnectionInfo) {
        let Some(handler) = &*self.handler.lock() else { return };
        let now = now();
        let clock =
            connection.clock_offset_ms.map(|ms| Timestamp(now.wall.0.saturating_add_signed(ms)));
        if let Some(clock) = clock {
            handler.handle_clock(self.route.key, clock);
        }
        self.pool.has_used_tcp.fetch_or(connection.via == Via::Tcp, Ordering::Relaxed);
        {
            let mut status = self.status.lock();
            status.clock = clock.map(|clock| (clock, now.tick));
            status.connection = Some(connection);
        }
        handler.handle_up(self.route.key);
        tracing::debug!("{} is connected", self.route.name);
        self.set_state(LinkState::Up);
    }

    /// Tells the handler that a connection has ended or failed, and then those who watch. To them
    /// a link that only moves between QUIC and TCP stays up.
    pub(crate) fn report_down(&self, outage: Outage) {
        let Some(handler) = &*self.handler.lock() else { return };
        handler.handle_down(self.route.key, &outage);
        if outage.cause != Cause::Moved {
            tracing::debug!("{} {outage}", self.route.name);
            self.set_state(LinkState::Down(outage));
        }
    }

    pub(crate) fn update_connection(&self, update: impl FnOnce(&mut ConnectionInfo)) {
        self.status.lock().connection.as_mut().map(update);
    }

    /// Waits until an attempt to connect is no longer worth finishing. Closing waits a while for a
    /// first attempt, and not at all for a later one.
    pub(super) async fn too_late_to_dial(&self, is_first: bool) {
        let PoolContext { closing, abandoned, has_used_tcp, settings, .. } = &*self.pool;
        closing.cancelled().await;
        let Some(&deadline) = self.dial_deadline.get().filter(|_| is_first) else { return };
        let wait = async {
            sleep_until(deadline).await;
            // If others needed TCP this link will too, and TCP starts later and takes longer.
            if has_used_tcp.load(Ordering::Relaxed) {
                sleep(3 * settings.head_start).await;
            }
        };
        abandoned.run_until_cancelled(wait).await;
    }

    pub(super) fn set_network(&self, network: Arc<Network>) {
        *self.network.lock() = network;
    }

    /// A first attempt may go on until `first_contact` after the link was opened, within `timeout`.
    pub(super) fn start_closing(&self, timeout: Duration, first_contact: Duration) {
        let left = first_contact.saturating_sub(self.opened_at.elapsed()).min(timeout);
        self.dial_deadline.get_or_init(|| Instant::now() + left);
        self.wake.notify_one();
    }

    /// Tells the handler that the link is gone, as the last thing that it hears of it.
    pub(super) fn detach(&self) {
        let handler = self.handler.lock().take();
        let outage = Outage::new(Cause::Removed, "is no longer linked to");
        handler.inspect(|handler| handler.handle_down(self.route.key, &outage));
    }

    pub(super) fn state(&self) -> LinkState {
        self.status.lock().state.clone()
    }

    pub(super) fn connection(&self) -> Option<ConnectionInfo> {
        let status = self.status.lock();
        status.connection.clone().filter(|_| status.state == LinkState::Up)
    }

    pub(super) fn clock(&self) -> Option<Timestamp> {
        let status = self.status.lock();
        let (clock, read_at) = status.clock.filter(|_| status.state == LinkState::Up)?;
        Some(clock + now().tick.saturating_sub(read_at))
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.status.lock().is_flushed
    }

    pub(super) fn note_ended(&self) {
        self.status.lock().has_ended = true;
        self.pool.changes.send_replace(());
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status.lock().has_ended
    }

    fn set_state(&self, state: LinkState) {
        if std::mem::replace(&mut self.status.lock().state, state.clone()) != state {
            self.pool.changes.send_replace(());
        }
    }
}

/// The outage of a link whose route has no newer topology for an agent whose own expired `at`.
pub fn cannot_renew(at: Timestamp) -> Outage {
    let text = format!("cannot renew this agent's topology, which expired at {at}");
    Outage::refused(Code::TOPOLOGY, text)
}
