//! Keeps a session with one server, starting another whenever it ends.

use std::{pin::pin, sync::Arc, time::Duration};

use mirrornet_agent::Message;
use mirrornet_agent::{Agent, Inbox};
use mirrornet_common::{Address, Malformed, Name, Printable};
use mirrornet_sender::SendError;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Terms,
    session::{Ending, NO_SESSION, Session, private_inbox},
    stream::Stream,
    terms::Allowance,
    wire::{Body, Features, Nonce, Packet},
};

/// The least time from one hello to the next, and the time after one that was refused.
const RETRY: Duration = Duration::from_millis(500);
const RETRY_REFUSED: Duration = Duration::from_secs(2);

pub(crate) struct Dialler {
    to: Address,
    terms: Terms,
    allowance: Arc<Allowance>,
    standing: watch::Sender<Standing>,
}

enum Standing {
    Waiting,
    Up(Arc<Session>),
    Refused(String),
}

/// Why there is no stream for a new connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error(
        "{0} has not answered for {1:?}: `mirror tunnel serve` is not running there, \
         or a majority of the relays is down"
    )]
    Silent(Address, Duration),
    #[error("{0}")]
    Refused(String),
}

impl Dialler {
    /// One of a listener's `count` diallers.
    pub fn new(to: Address, terms: Terms, count: usize) -> Self {
        let standing = watch::Sender::new(Standing::Waiting);
        Self { to, allowance: terms.allowance(count), terms, standing }
    }

    /// Opens a stream: at once if there is a session, or else as soon as there is one.
    pub async fn open(&self) -> Result<Stream, Unavailable> {
        let mut standing = self.standing.subscribe();
        let open = async {
            loop {
                match &*standing.borrow_and_update() {
                    Standing::Waiting => {}
                    Standing::Refused(why) => return Err(Unavailable::Refused(why.clone())),
                    Standing::Up(session) => {
                        if let Some(stream) = session.open() {
                            return Ok(stream);
                        }
                    }
                }
                standing.changed().await.ok();
            }
        };
        timeout(self.terms.timeout, open).await.unwrap_or_else(|_| Err(self.silent()))
    }

    pub async fn run(&self, agent: &Agent, stop: &CancellationToken) -> Result<(), Error> {
        let (name, inbox) = private_inbox(agent).await?;
        while !stop.is_cancelled() {
            let began = Instant::now();
            let Some(answer) = stop.run_until_cancelled(self.greet(agent, &inbox, &name)).await
            else {
                break;
            };
            let next = match answer? {
                Answer::Welcome(welcome) => {
                    self.converse(agent, &inbox, welcome, stop).await?;
                    began + RETRY
                }
                Answer::None => began + RETRY,
                Answer::Refused(why) => {
                    if !matches!(&*self.standing.borrow(), Standing::Refused(old) if *old == why) {
                        tracing::warn!("{why}");
                    }
                    self.standing.send_replace(Standing::Refused(why));
                    Instant::now() + RETRY_REFUSED
                }
            };
            stop.run_until_cancelled(sleep_until(next)).await;
        }
        Ok(())
    }

    /// Sends a hello, which the relays hold for a server that has not started yet.
    async fn greet(&self, agent: &Agent, inbox: &Inbox, name: &Name) -> Result<Answer, Error> {
        let to = &self.to;
        let nonce = Nonce::fresh();
        let lane = agent.lane(&to.to_string(), self.terms.lane())?;
        let hello = Packet { session: nonce, number: 0, body: Body::Hello(name.clone()) };
        let unwelcome = async {
            match lane.send(hello.encode()).await {
                Ok(_) => sleep(self.terms.timeout).await,
                Err(SendError::Rejected(why)) => {
                    return Answer::Refused(format!("{to} refused: {}", Printable(&why)));
                }
                Err(SendError::NoQuorum(_) | SendError::NotDelivered(_) | SendError::Expired) => {}
                Err(error) => return Answer::Refused(format!("cannot reach {to}: {error}")),
            }
            Answer::None
        };
        let welcome = async {
            loop {
                let message = inbox.recv().await?;
                if let Some(Packet { session, number: 0, body }) = self.read(&message)
                    && let Body::Welcome(hello, server, features) = body
                    && hello == nonce
                {
                    inbox.ack(&message);
                    return Ok(Answer::Welcome(Welcome { id: session, server, features }));
                }
                inbox.reject(&message, NO_SESSION);
            }
        };
        let overdue = async {
            sleep(self.terms.timeout).await;
            tracing::warn!("{}", self.silent());
            self.standing.send_replace(Standing::Waiting);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            answer = welcome => answer,
            answer = unwelcome => Ok(answer),
            never = overdue => never,
        }
    }

    /// Runs a session to its end.
    async fn converse(
        &self,
        agent: &Agent,
        inbox: &Inbox,
        Welcome { id, server, features }: Welcome,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let to = &self.to;
        let lane = agent.lane(&format!("{}/{server}", to.agent), self.terms.lane())?;
        let allowance = self.allowance.clone();
        let terms = self.terms.clone();
        let (session, run) = Session::start(id, to.clone(), lane, allowance, terms);
        session.handle(Packet {
            session: id,
            number: 0,
            body: Body::Welcome(id, server, features),
        });
        self.standing.send_replace(Standing::Up(session.clone()));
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
                sleep(self.terms.ping).await;
                session.quiet_for(self.terms.overdue).await;
                let lane = agent.lane(&to.to_string(), self.terms.lane());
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
        session.end(Ending::Stopped);
        run.await;
        result
    }

    /// The packet in a message, if it is from the agent that was dialled.
    fn read<'a>(&self, message: &'a Message) -> Option<Packet<'a>> {
        let packet = Packet::decode(message.payload().bytes());
        packet.ok().filter(|_| *message.sender() == self.to.agent)
    }

    fn silent(&self) -> Unavailable {
        Unavailable::Silent(self.to.clone(), self.terms.timeout)
    }
}

enum Answer {
    Welcome(Welcome),
    Refused(String),
    None,
}

struct Welcome {
    id: Nonce,
    /// The server's inbox for the session.
    server: Name,
    features: Features,
}
