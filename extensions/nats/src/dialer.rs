//! The dialer for NATS routes. It runs a session between an agent's link and the client library.

use std::{convert::Infallible, fmt::Display, io, time::Duration};

use antidote::Mutex;
use async_nats::{Client, HeaderMap, Message, Subscriber};
use futures_util::{StreamExt, stream::Select};
use mirrornet_common::{
    AgentKeys, Name, Printable, RouteKind, SecretKey,
    frame::{Code, backlog::REPORTS_BACKLOG},
    wire::clip,
};
use mirrornet_transport::{
    Cause, ConnectionInfo, Dialer, DialerRegistration, Link, Outage, Via, cannot_renew, now,
};
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use crate::{
    api::NodeMessage,
    layout::{self, Request},
    session::{ResumeState, Session},
    wire::{Login, NodeClient, log_in_to_any},
};

const TICK: Duration = Duration::from_millis(250);
const ECHO_INTERVAL: Duration = Duration::from_secs(1);
/// How long the node may leave what it is sent unread.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

inventory::submit!(DialerRegistration::new::<NatsDialer>(RouteKind::Nats));

/// What a link keeps from one connection to the next.
struct NatsDialer {
    /// Which node is dialled first. It moves on, since a node may answer and yet be cut off.
    turn: usize,
    resume_state: ResumeState,
}

impl Default for NatsDialer {
    fn default() -> Self {
        Self { turn: rand::random::<u16>().into(), resume_state: ResumeState::default() }
    }
}

impl Dialer for NatsDialer {
    type Connection = NatsConnection;

    async fn connect(&mut self, link: &Link) -> Result<(NatsConnection, ConnectionInfo), Outage> {
        tokio::select! {
            biased;
            // A cluster has no newer topology to give.
            at = link.topology_expired() => Err(cannot_renew(at)),
            opened = self.open(link) => opened,
        }
    }

    async fn carry(&mut self, link: &Link, mut connection: NatsConnection) -> Result<(), Outage> {
        connection.session.get_mut().resume(now(), std::mem::take(&mut self.resume_state));
        let ended = tokio::select! {
            () = link.abandoned() => Ok(()),
            at = link.topology_expired() => Err(cannot_renew(at)),
            ended = connection.run(link, true) => ended.map(|()| link.note_flushed()),
        };
        self.resume_state = connection.session.into_inner().into_resume_state();
        ended
    }
}

impl NatsDialer {
    async fn open(&mut self, link: &Link) -> Result<(NatsConnection, ConnectionInfo), Outage> {
        let network = link.network();
        let keys = link.keys();
        let is_mine = |listed: &AgentKeys| keys.iter().any(|key| listed.contains(&key.public()));
        let Some((me, _)) = network.keys.iter().find(|(_, listed)| is_mine(listed)) else {
            let text = "is a NATS cluster, which needs the topology to list this agent's key";
            return Err(Outage::refused(Code::UNLISTED_KEY, text));
        };
        let login = self.log_in(link, &keys).await?;
        let mut info = ConnectionInfo {
            via: Via::Nats,
            address: login.address.to_string(),
            software: clip(&format!("nats-server {}", login.version)).into(),
            capabilities: REPORTS_BACKLOG,
            round_trip: login.round_trip,
            clock_offset_ms: None,
            revision: None,
            udp: None,
        };
        let session = Session::new(now(), me.clone(), network.clone());
        let mut connection = NatsConnection::new(login, me, session).await?;
        connection.run(link, false).await?;
        info.clock_offset_ms = connection.session.get_mut().check_clock(now())?;
        Ok((connection, info))
    }

    /// Tries the agent's keys in turn, for as long as the cluster does not list them.
    async fn log_in(&mut self, link: &Link, keys: &[SecretKey]) -> Result<Login, Outage> {
        let route = link.route();
        let mut nodes: Vec<_> = route.address.split(',').collect();
        self.turn = (self.turn + 1) % nodes.len();
        nodes.rotate_left(self.turn);
        let mut refusal = Outage::new(Cause::Other, "has no key to log in with");
        for key in keys {
            match log_in_to_any(&nodes, route.key, key).await {
                Err(outage) if outage.cause == Cause::Unlisted => refusal = outage,
                login => return login,
            }
        }
        Err(refusal)
    }
}

struct NatsConnection {
    node: NodeClient,
    messages: Select<Subscriber, Subscriber>,
    /// The start of the subjects that answers come on. Each ends in its request's number, or in 0
    /// for an echo.
    answers: String,
    session: Mutex<Session>,
}

impl NatsConnection {
    async fn new(login: Login, me: &Name, session: Session) -> Result<Self, Outage> {
        let node = NodeClient::open(login).await.map_err(lost)?;
        let answers = format!("{}.{:032x}.", layout::ANSWERS, rand::random::<u128>());
        let announced = node.client.subscribe(layout::announcements(me)).await.map_err(lost)?;
        let answered = node.client.subscribe(format!("{answers}*")).await.map_err(lost)?;
        let messages = futures_util::stream::select(announced, answered);
        Ok(Self { node, messages, answers, session: Mutex::new(session) })
    }

    /// Runs until the session is open, or once the link `is_up`, until it is closing and flushed.
    async fn run(&mut self, link: &Link, is_up: bool) -> Result<(), Outage> {
        let Self { node: NodeClient { client, budget, task }, messages, answers, session } = self;
        let answers = &*answers;
        let session = &*session;
        let has_requests = &Notify::new();
        let reading = async {
            let mut ticks = interval(TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let is_done = match is_up {
                    true => exchange(link, &mut session.lock()),
                    false => session.lock().is_open(),
                };
                if is_done {
                    return Ok(());
                }
                has_requests.notify_one();
                tokio::select! {
                    Some(message) = messages.next() => {
                        budget.refund(&message);
                        dispatch(&mut session.lock(), answers, message);
                    }
                    () = link.wake().notified() => {}
                    _ = ticks.tick() => session.lock().handle_timeout(now(), link.network())?,
                }
            }
        };
        tokio::select! {
            ended = reading => ended,
            Err(outage) = write(client, answers, session, has_requests, is_up) => Err(outage),
            ended = task => Err(match ended {
                Ok(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Outage::new(Cause::Lost, "closed the connection")
                }
                Ok(error) => lost(error),
                Err(error) => lost(error),
            }),
        }
    }
}

/// Passes frames both ways, and says whether a link that is closing has nothing left to do.
fn exchange(link: &Link, session: &mut Session) -> bool {
    // Read first, so that a frame queued just before closing is still taken.
    let is_closing = link.is_closing();
    loop {
        while let Some(frame) = session.poll_frame() {
            link.handle_frame(frame);
        }
        if !session.has_room() {
            return false;
        }
        match link.poll_frame() {
            Some(frame) => session.handle_frame(now(), frame),
            None => return is_closing && session.is_flushed(),
        }
    }
}

fn dispatch(session: &mut Session, answers: &str, message: Message) {
    let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.as_str().to_owned());
    let incoming = NodeMessage {
        status: message.status.map(|status| status.as_u16()),
        subject: header(layout::SUBJECT),
        seq: header(layout::SEQUENCE).and_then(|seq| seq.parse().ok()),
        frame: header(layout::FRAME),
        payload: message.payload,
    };
    match message.subject.strip_prefix(answers).and_then(|id| id.parse().ok()) {
        Some(0) => session.handle_echo(now()),
        Some(id) => session.handle_answer(now(), id, incoming),
        None => session.handle_announced(now(), &message.subject, incoming),
    }
}

async fn write(
    client: &Client,
    answers: &str,
    session: &Mutex<Session>,
    has_requests: &Notify,
    is_up: bool,
) -> Result<Infallible, Outage> {
    // A question that an election has swallowed is asked again sooner while the link is not up.
    let pause = if is_up { ECHO_INTERVAL } else { TICK };
    let mut echo_at = Instant::now() + pause;
    let stalled = |_| Outage::new(Cause::Lost, "stopped reading");
    loop {
        if echo_at <= Instant::now() {
            let echo = client.publish(format!("{answers}0"), Default::default());
            timeout(WRITE_TIMEOUT, echo).await.map_err(stalled)?.map_err(lost)?;
            echo_at = Instant::now() + pause;
        }
        let next = session.lock().poll_request();
        let Some((id, request)) = next else {
            has_requests.notified().await;
            continue;
        };
        let mut map = HeaderMap::new();
        request.headers().for_each(|(name, value)| map.insert(name, value));
        let Request { subject, payload, .. } = request;
        let reply = format!("{answers}{id}");
        let publish = client.publish_with_reply_and_headers(subject, reply, map, payload);
        timeout(WRITE_TIMEOUT, publish).await.map_err(stalled)?.map_err(lost)?;
    }
}

fn lost(error: impl Display) -> Outage {
    let text = format!("lost the connection: {}", Printable(clip(&error.to_string())));
    Outage::new(Cause::Lost, text)
}
