//! A relay and an agent that record what they are told and send what they are given.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{
    Body, Flags, Frame, HeaderFields, LaneId, LaneKey, Name, Network, RelayIndex, RelaySet,
    SecretKey, Timestamp, Vote,
    frame::{Encoded, Hello, Reason},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    ConnId, Flow, Holding, Host, LinkHandler, LinkState, Links, Listener, Outage, Route, Via,
    admission::Admission,
    channel::{Channel, End},
    dial::{Plan, dial},
    greeting::{hello, read_hello},
    settings::Settings,
    tls,
    wire::Wire,
};

/// Longer than any test should take, however busy the machine.
pub const LONG: Duration = Duration::from_secs(60);

pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn relay_key() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

pub fn alice() -> SecretKey {
    SecretKey::from_seed([2; 32])
}

pub fn bob() -> SecretKey {
    SecretKey::from_seed([3; 32])
}

pub fn stranger() -> SecretKey {
    SecretKey::from_seed([4; 32])
}

pub fn network(k: usize) -> Network {
    Network::numbered("test", k, &["alice", "bob"]).unwrap()
}

/// The idle timeout and TCP are out of reach, so that no test passes or fails by them unasked.
pub fn quick() -> Settings {
    Settings {
        keep_alive: ms(100),
        idle: 2 * LONG,
        head_start: 4 * LONG,
        doubt: 4 * LONG,
        first_retry: ms(10),
        longest_retry: ms(100),
        ..Settings::default()
    }
}

/// TCP joins in at once, and a link stays on whatever it has.
pub fn racing() -> Settings {
    Settings { head_start: ms(10), handshake: 2 * LONG, probe: (2 * LONG, 2 * LONG), ..quick() }
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(LONG, work).await.expect("this should have finished")
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(ms(2)).await;
        }
    })
    .await;
}

/// Round `number`, with a body of `len` bytes.
pub fn put(number: u64, len: usize) -> Frame {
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

pub fn into_body(frame: Frame) -> Bytes {
    match frame {
        Frame::Put(Vote { body: Body::Attached(body), .. }) => body,
        _ => panic!("the frame has no body"),
    }
}

pub struct Conn {
    pub agent: Name,
    pub flow: Flow,
    pub outbox: VecDeque<Encoded>,
    wake: Arc<Notify>,
}

#[derive(Default)]
pub struct RelayState {
    pub open: BTreeMap<ConnId, Conn>,
    pub opened: usize,
    pub frames: Vec<Frame>,
    pub pings: usize,
    /// Whether each frame is sent back.
    pub echoes: bool,
}

#[derive(Default)]
struct Recorder(Arc<Mutex<RelayState>>);

impl Host for Recorder {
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

pub struct Relay {
    pub address: SocketAddr,
    pub state: Arc<Mutex<RelayState>>,
    pub shelf: Arc<watch::Sender<Holding>>,
    killer: Option<Box<dyn FnOnce() + Send + Sync>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn start() -> Self {
        Self::of(network(1))
    }

    pub fn of(network: Network) -> Self {
        Self::with(ANY_PORT, network, quick())
    }

    pub fn at(address: SocketAddr) -> Self {
        Self::with(address, network(1), quick())
    }

    pub fn with(address: SocketAddr, network: Network, settings: Settings) -> Self {
        let keys = [(alice(), "alice"), (bob(), "bob")];
        let keys = keys.map(|(key, name)| (key.public(), name.parse().unwrap()));
        let admission = Admission::new(network.into(), keys.into());
        let mut listener = Listener::bind_with(address, &relay_key(), admission, settings).unwrap();
        let shelf = Arc::new(watch::Sender::new(Holding::default()));
        listener.follow(listener.roll(), shelf.clone());
        let host = Recorder::default();
        let stop = CancellationToken::new();
        Self {
            address: listener.local_addr(),
            state: host.0.clone(),
            killer: Some(Box::new(listener.endpoint.killer())),
            task: tokio::spawn(listener.serve(Arc::new(host), stop.clone())),
            stop,
            shelf,
        }
    }

    pub async fn stop(self) {
        self.stop.cancel();
        soon(self.task).await.unwrap();
    }

    /// Ends the relay without a packet to anyone.
    pub async fn kill(mut self) {
        self.killer.take().unwrap()();
        self.stop().await;
    }

    /// Changes every open connection, and wakes it.
    pub fn tell(&self, change: impl Fn(&mut Conn)) {
        for conn in self.state.lock().open.values_mut() {
            change(conn);
            conn.wake.notify_one();
        }
    }

    pub fn frames(&self) -> Vec<Frame> {
        self.state.lock().frames.clone()
    }

    pub async fn received(&self, count: usize) {
        until(|| self.state.lock().frames.len() >= count).await;
    }
}

#[derive(Default)]
pub struct AgentState {
    pub ups: usize,
    pub outages: Vec<Outage>,
    pub frames: Vec<Frame>,
    pub outboxes: BTreeMap<RelayIndex, VecDeque<Frame>>,
    /// Whether each frame is sent back.
    pub echoes: bool,
}

impl LinkHandler for Mutex<AgentState> {
    fn handle_up(&self, _: RelayIndex) {
        self.lock().ups += 1;
    }

    fn handle_down(&self, _: RelayIndex, outage: &Outage) {
        self.lock().outages.push(outage.clone());
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        let mut state = self.lock();
        if state.echoes {
            state.outboxes.entry(relay).or_default().push_back(frame.clone());
        }
        state.frames.push(frame);
    }

    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        self.lock().outboxes.get_mut(&relay)?.pop_front()
    }
}

pub struct Agent {
    pub links: Links,
    pub state: Arc<Mutex<AgentState>>,
}

impl Agent {
    pub fn dial(addresses: &[impl ToString]) -> Self {
        Self::with(addresses, &alice(), quick())
    }

    pub fn with(addresses: &[impl ToString], key: &SecretKey, settings: Settings) -> Self {
        let network = network(addresses.len());
        let routes = addresses.iter().zip(&network.relays).map(|(address, name)| Route {
            name: name.clone(),
            address: address.to_string(),
            key: relay_key().public(),
            driver: None,
        });
        let links = Links::with_settings(routes.collect(), key, network.into(), settings);
        let state = Arc::<Mutex<AgentState>>::default();
        links.start(state.clone());
        Self { links, state }
    }

    pub fn send(&self, relay: RelayIndex, frames: impl IntoIterator<Item = Frame>) {
        self.state.lock().outboxes.entry(relay).or_default().extend(frames);
        self.links.waker().wake(RelaySet::only(relay));
    }

    pub async fn up(&self, relay: RelayIndex) {
        soon(self.links.watch().wait_for(|states| states[relay] == LinkState::Up)).await.unwrap();
    }

    pub async fn uses(&self, relay: RelayIndex, via: Via) {
        until(|| self.links.contact(relay).is_some_and(|contact| contact.via == via)).await;
    }

    pub async fn first_outage(&self) -> Outage {
        until(|| !self.state.lock().outages.is_empty()).await;
        self.state.lock().outages[0].clone()
    }
}

/// A connection as Alice on which nothing has been said.
pub async fn ungreeted(address: SocketAddr) -> Channel<Wire> {
    ungreeted_by(Plan::QuicOnly, address).await
}

pub async fn ungreeted_by(plan: Plan, address: SocketAddr) -> Channel<Wire> {
    let tls = tls::client(tls::identity(&alice()), relay_key().public());
    Channel::new(soon(dial(&address.to_string(), tls, plan, &racing())).await.unwrap().0)
}

pub async fn greeted(address: SocketAddr) -> Channel<Wire> {
    greeted_by(Plan::QuicOnly, address).await
}

pub async fn greeted_by(plan: Plan, address: SocketAddr) -> Channel<Wire> {
    let mut channel = ungreeted_by(plan, address).await;
    channel.send(Frame::Hello(our_hello())).await.unwrap();
    soon(read_hello(&mut channel)).await.unwrap();
    channel
}

pub fn our_hello() -> Hello {
    hello(&network(1))
}

pub async fn write(channel: &mut Channel<Wire>, bytes: &[u8]) {
    use crate::channel::Stream;
    let mut chunks = [Bytes::copy_from_slice(bytes)];
    while std::future::poll_fn(|cx| channel.stream.poll_write(cx, &mut chunks)).await.unwrap() == 0
    {
    }
}

pub async fn goodbye(channel: &mut Channel<Wire>) -> Reason {
    match soon(read_hello(channel)).await {
        Err(End::Dismissed(reason)) => reason,
        other => panic!("expected a goodbye, not {other:?}"),
    }
}
