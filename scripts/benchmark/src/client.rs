//! A producer and a consumer for each system, behind one interface.

use std::path::PathBuf;

use anyhow::{Context, Result};
use async_nats::{
    Client, Subject, Subscriber,
    jetstream::{self, consumer::pull, context::PublishAckFuture},
};
use bytes::Bytes;
use futures_util::StreamExt;
use mirrornet::{Agent, Inbox, Lane, LaneOptions, Pending};
use mirrornet_harness::Net;

use crate::{
    nats::{Baseline, Endpoint, NAME, Nats},
    workload::WINDOW,
};

/// While JetStream has more waiting, its consumer acknowledges this many messages at a time.
const ACK_EVERY: u64 = 256;

/// How to reach a system that is running.
#[derive(Clone, Debug)]
pub(crate) enum System {
    Mirror { topology: PathBuf, volatile: bool },
    Core(Endpoint),
    JetStream { stream: Endpoint, consumer: Endpoint },
}

pub(crate) enum Producer {
    Mirror(Box<Agent>, Lane),
    Core(Client),
    JetStream(jetstream::Context),
}

/// The system's confirmation that it has a message. Core NATS gives none.
pub(crate) enum Confirmation {
    Mirror(Pending),
    None,
    JetStream(PublishAckFuture),
}

pub(crate) enum Consumer {
    Mirror(Box<Agent>, Inbox),
    Core(Subscriber),
    JetStream(Client, Box<pull::Stream>),
}

impl System {
    pub(crate) fn mirror(net: &Net, volatile: bool) -> Self {
        Self::Mirror { topology: net.topology(), volatile }
    }

    pub(crate) async fn nats(nats: &Nats) -> Result<Self> {
        Ok(match nats.baseline() {
            Baseline::Core => Self::Core(nats.endpoint(0)),
            Baseline::JetStream | Baseline::JetStreamPool => {
                let (stream, consumer) = nats.leaders().await?;
                Self::JetStream { stream, consumer }
            }
        })
    }

    pub(crate) async fn producer(&self) -> Result<Producer> {
        Ok(match self {
            Self::Mirror { topology, volatile } => {
                let agent = Agent::connect(topology, "alice").await?;
                let lane = agent.lane("bob", LaneOptions::default().volatile(*volatile))?;
                Producer::Mirror(agent.into(), lane)
            }
            Self::Core(endpoint) => Producer::Core(endpoint.connect().await?),
            Self::JetStream { stream, .. } => {
                Producer::JetStream(jetstream::new(stream.connect().await?))
            }
        })
    }

    pub(crate) async fn consumer(&self) -> Result<Consumer> {
        Ok(match self {
            Self::Mirror { topology, .. } => {
                let agent = Agent::connect(topology, "bob").await?;
                let inbox = agent.inbox().await?;
                Consumer::Mirror(agent.into(), inbox)
            }
            Self::Core(endpoint) => {
                let client = endpoint.connect().await?;
                let subscriber = client.subscribe(NAME).await?;
                // A request with no responder is answered only after the subscription is in place.
                client.request("nobody", Bytes::new()).await.ok();
                Consumer::Core(subscriber)
            }
            Self::JetStream { consumer, .. } => {
                let client = consumer.connect().await?;
                let stream = jetstream::new(client.clone()).get_stream(NAME).await?;
                let consumer = stream.get_consumer::<pull::Config>(NAME).await;
                let consumer = consumer.map_err(anyhow::Error::from_boxed)?;
                let messages = consumer.stream().max_messages_per_batch(WINDOW).messages().await?;
                Consumer::JetStream(client, Box::new(messages))
            }
        })
    }
}

impl Producer {
    pub(crate) async fn submit(&self, payload: Bytes) -> Result<Confirmation> {
        let subject = Subject::from_static(NAME);
        Ok(match self {
            Self::Mirror(_, lane) => Confirmation::Mirror(lane.submit(payload).await?),
            Self::Core(client) => {
                client.publish(subject, payload).await.map(|()| Confirmation::None)?
            }
            Self::JetStream(js) => Confirmation::JetStream(js.publish(subject, payload).await?),
        })
    }

    pub(crate) async fn close(self) -> Result<()> {
        match self {
            Self::Mirror(agent, _) => agent.close().await?,
            Self::Core(client) => client.flush().await?,
            Self::JetStream(_) => {}
        }
        Ok(())
    }
}

impl Confirmation {
    pub(crate) async fn wait(self) -> Result<()> {
        match self {
            Self::Mirror(pending) => drop(pending.await?),
            Self::None => {}
            Self::JetStream(ack) => drop(ack.await?),
        }
        Ok(())
    }
}

impl Consumer {
    /// Gives the next payload to `take`, then acknowledges it without waiting for the answer.
    pub(crate) async fn next<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        const ENDED: &str = "the subscription ended";
        Ok(match self {
            Self::Mirror(_, inbox) => {
                let message = inbox.recv().await?;
                let taken = take(message.payload().bytes());
                inbox.ack(&message);
                taken
            }
            Self::Core(subscriber) => take(&subscriber.next().await.context(ENDED)?.payload),
            Self::JetStream(_, messages) => {
                let message = messages.next().await.context(ENDED)??;
                let taken = take(&message.payload);
                // One acknowledgement covers all before it, as one of our receipts covers a range.
                let info = message.info().map_err(anyhow::Error::from_boxed)?;
                if info.pending == 0 || info.consumer_sequence % ACK_EVERY == 0 {
                    message.ack().await.map_err(anyhow::Error::from_boxed)?;
                }
                taken
            }
        })
    }

    pub(crate) async fn close(self) -> Result<()> {
        match self {
            Self::Mirror(agent, _inbox) => agent.close().await?,
            Self::Core(mut subscriber) => subscriber.unsubscribe().await?,
            Self::JetStream(client, _) => client.flush().await?,
        }
        Ok(())
    }
}
