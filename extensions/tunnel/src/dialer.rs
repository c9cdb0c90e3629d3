//! Keeps a session with one server, starting another whenever it ends.

use std::{pin::pin, sync::Arc, time::Duration};

use mirrornet_agent::{Agent, Inbox, Message, SendError};
use mirrornet_common::{Address, Malformed, Name, Payload, Printable, labels::Tier};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{ConnectionError, TunnelError},
    options::{PeerQuota, TunnelOptions},
    session::{NO_SESSION, Session, SessionEnd, private_inbox},
    stream::Stream,
    wire::{Body, Features, Nonce, Packet},
};

/// The least time from one hello to the next, and the time after one that was refused.
const RETRY: Duration = Duration::from_millis(500);
const RETRY_REFUSED: Duration = Duration::from_secs(2);

/// A listener's tie to one server.
pub(crate) struct SessionOpener {
    agent: Arc<Agent>,
    to: Address,
    options: TunnelOptions,
    quota: Arc<PeerQuota>,
    status: watch::Sender<SessionStatus>,
}

enum SessionStatus {
    Waiting,
    Up(Arc<Session>),
    Refused(String),
}

impl SessionOpener {
    /// One of a listener's `count` dialers.
    pub(crate) fn new(
        agent: Arc<Agent>,
        to: Address,
        options: TunnelOptions,
        count: usize,
    ) -> Self {
        let status = watch::Sender::new(SessionStatus::Waiting);
        Self { agent, to, quota: options.quota(count), options, status }
    }

    /// Opens a stream: at once if there is a session, or else as soon as there is one.
    pub(crate) async fn open(&self) -> Result<Stream, ConnectionError> {
        let mut status = self.status.subscribe();
        let open = async {
            loop {
                match &*status.borrow_and_update() {
                    SessionStatus::Waiting => {}
                    SessionStatus::Refused(why) => {
                        return Err(ConnectionError::Refused(why.clone()));
                    }
                    SessionStatus::Up(session) => {
                        if let Some(flow) = session.open() {
                            return Ok(Stream::new(session.clone(), flow));
                        }
                    }
                }
                status.changed().await.ok();
            }
        };
        timeout(self.options.timeout, open).await.unwrap_or_else(|_| Err(self.silent()))
    }

    /// Keeps a session open until `stop`.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<(), TunnelError> {
        let (name, inbox) = private_inbox(&self.agent).await?;
        while !stop.is_cancelled() {
            let began = Instant::now();
            let hello = self.send_hello(&inbox, &name);
            let Some(answer) = stop.run_until_cancelled(hello).await else { break };
            let next = match answer? {
                HelloOutcome::Accepted(offer) => {
                    self.run_session(&inbox, offer, stop).await?;
                    began + RETRY
                }
                HelloOutcome::Unanswered => began + RETRY,
                HelloOutcome::Refused(why) => {
                    if !matches!(&*self.status.borrow(), SessionStatus::Refused(old) if *old == why)
                    {
                        tracing::warn!("{why}");
                    }
                    self.status.send_replace(SessionStatus::Refused(why));
                    Instant::now() + RETRY_REFUSED
                }
            };
            stop.run_until_cancelled(sleep_until(next)).await;
        }
        Ok(())
    }

    /// Sends a hello, which the relays hold for a server that has not started yet.
    async fn send_hello(&self, inbox: &Inbox, name: &Name) -> Result<HelloOutcome, TunnelError> {
        let to = &self.to;
        let nonce = Nonce::fresh();
        let lane = self.agent.lane(&to.to_string(), self.options.lane())?;
        let hello = Packet { session: nonce, number: 0, body: Body::Hello(name.clone()) };
        let with_source =
            |hello: Payload, (tier, name): &(Tier, String)| hello.with_source(name, *tier);
        let hello = self.options.source.iter().fold(hello.encode().into(), with_source);
        let not_accepted = async {
            match lane.send(hello).await {
                Ok(_) => sleep(self.options.timeout).await,
                Err(SendError::Rejected(why)) => {
                    return HelloOutcome::Refused(format!("{to} refused: {}", Printable(&why)));
                }
                Err(SendError::NoQuorum(_) | SendError::NotDelivered(_) | SendError::Expired) => {}
                Err(error) => return HelloOutcome::Refused(format!("cannot reach {to}: {error}")),
            }
            HelloOutcome::Unanswered
        };
        let welcome = async {
            loop {
                let message = inbox.recv().await?;
                if let Some(Packet { session, number: 0, body }) = self.read(&message)
                    && let Body::Welcome(hello, server, features) = body
                    && hello == nonce
                {
                    inbox.ack(&message);
                    let offer = SessionOffer { id: session, server, features };
                    return Ok(HelloOutcome::Accepted(offer));
                }
                inbox.reject(&message, NO_SESSION);
            }
        };
        let overdue = async {
            sleep(self.options.timeout).await;
            tracing::warn!("{}", self.silent());
            self.status.send_replace(SessionStatus::Waiting);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            answer = welcome => answer,
            answer = not_accepted => Ok(answer),
            never = overdue => never,
        }
    }

    /// Runs a session to its end.
    async fn run_session(
        &self,
        inbox: &Inbox,
        SessionOffer { id, server, features }: SessionOffer,
        stop: &CancellationToken,
    ) -> Result<(), TunnelError> {
        let to = &self.to;
        let lane = self.agent.lane(&format!("{}/{server}", to.agent), self.options.lane())?;
        let quota = self.quota.clone();
        let options = self.options.clone();
        let (session, run) = Session::start(id, to.clone(), lane, quota, options);
        let welcome = Body::Welcome(id, server, features);
        session.handle(Packet { session: id, number: 0, body: welcome });
        self.status.send_replace(SessionStatus::Up(session.clone()));
        tracing::info!("connected to {to}");
        let receive = async {
            loop {
                let message = inbox.recv().await?;
                let Some(packet) = self.read(&message).filter(|packet| packet.session == id) else {
                    inbox.reject(&message, NO_SESSION);
                    continue;
                };
                if session.handle(packet).is_some() {
                    session.end(Malformed("only a listener opens streams").into());
                }
                inbox.ack(&message);
            }
        };
        // A server that has restarted has another private inbox, and can only be asked here.
        let check = async {
            loop {
                sleep(self.options.ping).await;
                session.quiet_for(self.options.overdue).await;
                let lane = self.agent.lane(&to.to_string(), self.options.lane());
                if let Err(error) = async { lane?.send(session.encode(Body::Check)).await }.await {
                    session.end(error.into());
                }
            }
        };
        let mut run = pin!(run);
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            failed = receive => failed,
            never = check => never,
            ending = &mut run => {
                tracing::warn!("lost the session with {to}: {ending}");
                return Ok(());
            }
        };
        session.end(SessionEnd::Stopped);
        run.await;
        result
    }

    /// The packet in a message, if it is from the agent that was dialled.
    fn read<'a>(&self, message: &'a Message) -> Option<Packet<'a>> {
        let packet = Packet::decode(message.payload().bytes());
        packet.ok().filter(|_| *message.sender() == self.to.agent)
    }

    fn silent(&self) -> ConnectionError {
        ConnectionError::Silent(format!(
            "{} has not answered for {:?}: `mirror tunnel serve` is not running there, \
             or a majority of the relays is down",
            self.to, self.options.timeout
        ))
    }
}

enum HelloOutcome {
    Accepted(SessionOffer),
    Refused(String),
    Unanswered,
}

/// What a server's welcome packet says.
struct SessionOffer {
    id: Nonce,
    /// The server's inbox for the session.
    server: Name,
    features: Features,
}
