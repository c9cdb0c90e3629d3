//! A relay and an agent that record what they are told and send what they are given.
//!
//! To show that something does not happen after a timeout, a test starts a control later with the
//! same timeout, and waits until it has happened to the control.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use antidote::Mutex;
use bytes::Bytes;
use mirrornet_common::{
    Body, Digest, Flags, Frame, HeaderFields, LaneId, LaneKey, Name, Network, PublicKey,
    RelayIndex, Route, RouteKind, SecretKey, SoftwareClaim, Timestamp, Vote,
    frame::{
        Encoded, Hello, Reason,
        revision::{Introduction, RevisionFrame},
    },
};
use tokio::{sync::Notify, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    AdmissionRules, ConnId, ConnectionHandler, ConnectionInfo, Credentials, Flow, LinkHandler,
    LinkPool, LinkState, LinkWaker, Listener, Outage, Via,
    channel::{Channel, Disconnect},
    connection::Connection,
    dial::{Plan, dial},
    greeting::{hello, read_hello},
    revisions::FixedTopology,
    settings::Settings,
    tls,
};

/// Longer than any test should take, however busy the machine.
pub(crate) const LONG: Duration = Duration::from_secs(60);

pub(crate) const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn relay_key() -> SecretKey {
    relay_key_at(0)
}

/// The key of the relay at `index` of an agent's list. The first has [`relay_key`].
pub(crate) fn relay_key_at(index: RelayIndex) -> SecretKey {
    SecretKey::from_seed([1 + 10 * index as u8; 32])
}

pub(crate) fn key_at(index: RelayIndex) -> PublicKey {
    relay_key_at(index).public()
}

pub(crate) fn route(index: RelayIndex, address: impl ToString) -> Route {
    let name = format!("r{}", index + 1).parse().unwrap();
    Route { name, kind: RouteKind::Mirror, address: address.to_string(), key: key_at(index) }
}

pub(crate) fn alice() -> SecretKey {
    SecretKey::from_seed([2; 32])
}

pub(crate) fn bob() -> SecretKey {
    SecretKey::from_seed([3; 32])
}

pub(crate) fn stranger() -> SecretKey {
    SecretKey::from_seed([4; 32])
}

pub(crate) fn network(k: usize) -> Network {
    let network = Network::numbered("test", k, &["alice", "bob"]).unwrap();
    Network { relay_keys: (0..k).map(key_at).collect(), ..network }
}

/// The idle timeout and TCP are out of reach, so that no test passes or fails by them unasked.
pub(crate) fn quick() -> Settings {
    Settings {
        keep_alive: ms(100),
        idle: 2 * LONG,
        head_start: 4 * LONG,
        quic_silence: 4 * LONG,
        first_retry: ms(10),
        longest_retry: ms(100),
        ..Settings::default()
    }
}

/// TCP joins in at once, and a link stays on whatever it has.
pub(crate) fn racing() -> Settings {
    Settings {
        head_start: ms(10),
        handshake: 2 * LONG,
        quic_retry: (2 * LONG, 2 * LONG),
        ..quick()
    }
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(LONG, work).await.expect("this should have finished")
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(ms(2)).await;
        }
    })
    .await;
}

/// Round `number`, with a body of `len` bytes.
pub(crate) fn put(number: u64, len: usize) -> Frame {
    let fields = HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: network(1).id,
        lane: LaneKey { id: LaneId(1), sender: "alice".parse().unwrap() },
        to: "bob".parse().unwrap(),
        first: number,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: Timestamp(0),
        expires_at: Timestamp(1),
        after: None,
        extensions: Vec::new(),
    };
    let mut body = vec![0; len];
    blake3::Hasher::new().update(&number.to_be_bytes()).finalize_xof().fill(&mut body);
    Frame::Put(Vote::carrying(fields, body.into()))
}

pub(crate) fn introduction(revision: u64) -> Frame {
    let digest = Digest([0; 32]);
    let ours =
        Introduction { revision, digest, accepts_newer: false, claim: SoftwareClaim::default() };
    Frame::Revision(RevisionFrame::Introduction(ours.into()))
}

pub(crate) fn into_body(frame: Frame) -> Bytes {
    match frame {
        Frame::Put(Vote { body: Body::Attached(body), .. }) => body,
        _ => panic!("the frame has no body"),
    }
}

pub(crate) struct Conn {
    pub agent: Name,
    pub flow: Flow,
    pub outbox: VecDeque<Encoded>,
    wake: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct RelayState {
    pub open: BTreeMap<ConnId, Conn>,
    pub opened: usize,
    pub frames: Vec<Frame>,
    pub pings: usize,
    /// Whether each frame is sent back.
    pub echoes: bool,
}

#[derive(Default)]
struct Recorder(Arc<Mutex<RelayState>>);

impl ConnectionHandler for Recorder {
    fn handle_open(&self, conn: ConnId, agent: Name, wake: Arc<Notify>) {
        let mut state = self.0.lock();
        state.opened += 1;
        state.open.insert(conn, Conn { agent, flow: Flow::Open, outbox: VecDeque::new(), wake });
    }

    fn handle_frame(&self, conn: ConnId, frame: Frame) {
        let state = &mut *self.0.lock();
        let outbox = &mut state.open.get_mut(&conn).unwrap().outbox;
        if let Frame::Ping(token) = frame {
            state.pings += 1;
            outbox.push_back(Frame::Pong(token).encode());
        } else {
            outbox.extend(state.echoes.then(|| frame.encode()));
            state.frames.push(frame);
        }
    }

    fn handle_close(&self, conn: ConnId) {
        self.0.lock().open.remove(&conn).unwrap();
    }

    fn poll_transmit(&self, conn: ConnId) -> Option<Encoded> {
        self.0.lock().open.get_mut(&conn).unwrap().outbox.pop_front()
    }

    fn flow(&self, conn: ConnId) -> Flow {
        self.0.lock().open[&conn].flow.clone()
    }
}

pub(crate) struct Relay {
    pub address: SocketAddr,
    pub state: Arc<Mutex<RelayState>>,
    killer: Option<Box<dyn FnOnce() + Send + Sync>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Relay {
    pub(crate) fn start() -> Self {
        Self::of(network(1))
    }

    pub(crate) fn of(network: Network) -> Self {
        Self::with(ANY_PORT, network, quick())
    }

    pub(crate) fn at(address: SocketAddr) -> Self {
        Self::with(address, network(1), quick())
    }

    /// The relay at `index` of an agent's list.
    pub(crate) fn numbered(index: RelayIndex) -> Self {
        Self::with_key(&relay_key_at(index), ANY_PORT, network(1), quick())
    }

    pub(crate) fn with(address: SocketAddr, network: Network, settings: Settings) -> Self {
        Self::with_key(&relay_key(), address, network, settings)
    }

    fn with_key(
        key: &SecretKey,
        address: SocketAddr,
        network: Network,
        settings: Settings,
    ) -> Self {
        let keys = [(alice(), "alice"), (bob(), "bob")];
        let keys = keys.map(|(key, name)| (key.public(), name.parse().unwrap()));
        let rules = AdmissionRules::new(network.into(), keys.into());
        let listener = Listener::bind_with(address, key, rules, settings).unwrap();
        let host = Recorder::default();
        let stop = CancellationToken::new();
        Self {
            address: listener.local_addr(),
            state: host.0.clone(),
            killer: Some(Box::new(listener.endpoint.killer())),
            task: tokio::spawn(listener.serve(Arc::new(host), stop.clone())),
            stop,
        }
    }

    pub(crate) async fn stop(self) {
        self.stop.cancel();
        soon(self.task).await.unwrap();
    }

    /// Ends the relay without a packet to anyone.
    pub(crate) async fn kill(mut self) {
        self.killer.take().unwrap()();
        self.stop().await;
    }

    /// Changes every open connection, and wakes it.
    pub(crate) fn tell(&self, change: impl Fn(&mut Conn)) {
        for conn in self.state.lock().open.values_mut() {
            change(conn);
            conn.wake.notify_one();
        }
    }

    pub(crate) fn frames(&self) -> Vec<Frame> {
        self.state.lock().frames.clone()
    }

    pub(crate) async fn received(&self, count: usize) {
        until(|| self.state.lock().frames.len() >= count).await;
    }
}

#[derive(Default)]
pub struct AgentState {
    pub ups: usize,
    pub outages: Vec<Outage>,
    pub frames: Vec<Frame>,
    pub outboxes: BTreeMap<PublicKey, VecDeque<Frame>>,
    /// Whether each frame is sent back.
    pub echoes: bool,
}

impl LinkHandler for Mutex<AgentState> {
    fn handle_up(&self, _: PublicKey) {
        self.lock().ups += 1;
    }

    fn handle_down(&self, _: PublicKey, outage: &Outage) {
        self.lock().outages.push(outage.clone());
    }

    fn handle_frame(&self, relay: PublicKey, frame: Frame) {
        let mut state = self.lock();
        if state.echoes {
            state.outboxes.entry(relay).or_default().push_back(frame.clone());
        }
        state.frames.push(frame);
    }

    fn poll_frame(&self, relay: PublicKey) -> Option<Frame> {
        self.lock().outboxes.get_mut(&relay)?.pop_front()
    }
}

pub(crate) struct Agent {
    pub links: LinkPool,
    waker: LinkWaker,
    pub state: Arc<Mutex<AgentState>>,
}

impl Agent {
    pub(crate) fn dial(addresses: &[impl ToString]) -> Self {
        Self::with(addresses, &alice(), quick())
    }

    pub(crate) fn with(addresses: &[impl ToString], key: &SecretKey, settings: Settings) -> Self {
        let credentials = Credentials {
            keys: vec![key.clone()],
            claim: SoftwareClaim::default(),
            topology: Arc::new(FixedTopology),
        };
        let state = Arc::<Mutex<AgentState>>::default();
        let waker = LinkWaker::default();
        let links = LinkPool::with_settings(credentials, state.clone(), waker.clone(), settings);
        let network = Arc::new(network(addresses.len()));
        for (index, address) in addresses.iter().enumerate() {
            links.insert(&route(index, address.to_string()), network.clone());
        }
        Self { links, waker, state }
    }

    pub(crate) fn send(&self, relay: RelayIndex, frames: impl IntoIterator<Item = Frame>) {
        self.state.lock().outboxes.entry(key_at(relay)).or_default().extend(frames);
        self.waker.wake([key_at(relay)]);
    }

    pub(crate) async fn up(&self, relay: RelayIndex) {
        soon(self.links.wait_until(|| self.link_state(relay) == LinkState::Up)).await;
    }

    pub(crate) fn link_state(&self, relay: RelayIndex) -> LinkState {
        self.links.state(key_at(relay)).unwrap()
    }

    pub(crate) fn connection(&self, relay: RelayIndex) -> Option<ConnectionInfo> {
        self.links.connection(key_at(relay))
    }

    pub(crate) async fn uses(&self, relay: RelayIndex, via: Via) {
        until(|| self.connection(relay).is_some_and(|info| info.via == via)).await;
    }

    pub(crate) async fn close(&self, timeout: Duration, first_contact: Duration) {
        self.links.close(timeout, |_| first_contact).await;
    }

    pub(crate) async fn first_outage(&self) -> Outage {
        until(|| !self.state.lock().outages.is_empty()).await;
        self.state.lock().outages[0].clone()
    }
}

/// A connection as Alice on which nothing has been said.
pub(crate) async fn ungreeted(address: SocketAddr) -> Channel<Connection> {
    ungreeted_by(Plan::QuicOnly, address).await
}

pub(crate) async fn ungreeted_by(plan: Plan, address: SocketAddr) -> Channel<Connection> {
    let tls = tls::client(tls::identity(&alice()), relay_key().public());
    Channel::new(soon(dial(&address.to_string(), tls, plan, &racing())).await.unwrap().0)
}

pub(crate) async fn greeted(address: SocketAddr) -> Channel<Connection> {
    greeted_by(Plan::QuicOnly, address).await
}

pub(crate) async fn greeted_by(plan: Plan, address: SocketAddr) -> Channel<Connection> {
    let mut channel = ungreeted_by(plan, address).await;
    channel.send(Frame::Hello(our_hello())).await.unwrap();
    soon(read_hello(&mut channel)).await.unwrap();
    channel
}

pub(crate) fn our_hello() -> Hello {
    Hello { capabilities: Hello::KEEPS_SHARES, ..hello(&network(1)) }
}

pub(crate) async fn write(channel: &mut Channel<Connection>, bytes: &[u8]) {
    use crate::stream::Stream;
    let mut chunks = [Bytes::copy_from_slice(bytes)];
    while std::future::poll_fn(|cx| channel.stream.poll_write(cx, &mut chunks)).await.unwrap() == 0
    {
    }
}

pub(crate) async fn goodbye(channel: &mut Channel<Connection>) -> Reason {
    match soon(read_hello(channel)).await {
        Err(Disconnect::ByPeer(reason)) => reason,
        other => panic!("expected a goodbye, not {other:?}"),
    }
}
