//! The native half of `Agent`.

use mirrornet::{AgentBuilder, ConnectError, RequestOptions};
use mirrornet_agent::to_json;
use napi::bindgen_prelude::External;
use napi_derive::napi;

use crate::{
    call::Call,
    convert::duration,
    error::Fallible,
    executor::Executor,
    inbox::{Inbox, InboxArgs},
    inspect::PurgePreview,
    message::{Delivery, Message},
    payload::Outgoing,
    running_agent::AgentHandle,
    sending::{self, SendOptions, Sent},
    stream::Stream,
};

#[napi(object, object_to_js = false)]
pub(crate) struct ConnectOptions {
    pub credentials: Option<String>,
    pub topology: Option<String>,
    pub name: Option<String>,
    pub key: Option<String>,
    pub state: Option<String>,
    pub timeout: Option<f64>,
    pub allow_unsafe_topology: Option<bool>,
    pub pins: Vec<String>,
    pub version: Option<String>,
    pub artifact: Option<String>,
    pub capabilities: Vec<String>,
    pub metrics: Option<String>,
}

impl ConnectOptions {
    fn parse(self) -> Fallible<AgentBuilder> {
        let timeout = duration("timeout", self.timeout)?;
        let builder = mirrornet::Agent::from_options(
            self.topology.map(Into::into),
            self.name.as_deref(),
            self.credentials.as_deref(),
        );
        let builder = builder.allow_unsafe_topology(self.allow_unsafe_topology == Some(true));
        let builder = timeout.into_iter().fold(builder, AgentBuilder::timeout);
        let builder = self.key.iter().fold(builder, AgentBuilder::key);
        let builder = self.state.iter().fold(builder, AgentBuilder::state);
        let builder = self.pins.iter().map(String::as_str).fold(builder, AgentBuilder::pin);
        let builder = self.version.iter().fold(builder, AgentBuilder::version);
        let builder = self.artifact.iter().fold(builder, AgentBuilder::artifact);
        let builder = self.capabilities.iter().fold(builder, AgentBuilder::capability);
        Ok(self.metrics.iter().fold(builder, AgentBuilder::metrics))
    }
}

#[napi]
pub(crate) fn connect(executor: &Executor, options: ConnectOptions) -> Call {
    let agents = executor.agents();
    Call::new(async move {
        let agent = options.parse()?.connect().await?;
        Ok(Agent { handle: AgentHandle::new(agent, &agents) })
    })
}

#[napi]
pub(crate) struct Agent {
    handle: AgentHandle,
}

#[napi(object, object_from_js = false)]
pub(crate) struct RelayStatus {
    pub relay: String,
    pub problem: Option<String>,
}

#[napi]
impl Agent {
    #[napi]
    pub fn name(&self) -> String {
        self.handle.agent.name().to_string()
    }

    #[napi]
    pub fn relays(&self) -> Vec<RelayStatus> {
        let relays = self.handle.agent.relays().into_iter();
        relays.map(|it| RelayStatus { relay: it.relay.to_string(), problem: it.problem }).collect()
    }

    #[napi]
    pub fn reload(&self) -> Call {
        let handle = self.handle.clone();
        Call::new(async move { Ok(handle.open()?.reload().await.map_err(ConnectError::Topology)?) })
    }

    #[napi]
    pub fn queues(&self, agent: Option<String>) -> Call {
        let handle = self.handle.clone();
        Call::new(async move { Ok(to_json(&handle.open()?.queues(agent.as_deref()).await?)) })
    }

    #[napi]
    pub fn who(&self) -> Call {
        let handle = self.handle.clone();
        Call::new(async move { Ok(to_json(&handle.open()?.who().await?)) })
    }

    #[napi]
    pub fn trace(&self, id: String) -> Call {
        let handle = self.handle.clone();
        Call::new(async move { Ok(to_json(&handle.open()?.trace(&id).await?)) })
    }

    #[napi]
    pub fn preview_purge(&self, to: String, sender: Option<String>) -> Call {
        let handle = self.handle.clone();
        Call::new(async move {
            let preview = handle.open()?.preview_purge(&to, sender.as_deref()).await?;
            Ok(PurgePreview { preview })
        })
    }

    #[napi]
    pub fn purge(&self, preview: &PurgePreview) -> Call {
        let handle = self.handle.clone();
        let preview = preview.preview.clone();
        Call::new(async move { Ok(to_json(&handle.open()?.purge(&preview).await?)) })
    }

    #[napi]
    pub fn send(&self, to: String, payload: Outgoing, options: SendOptions) -> Call {
        let handle = self.handle.clone();
        let payload = payload.parse();
        Call::new(sending::start(&self.handle, async move {
            let agent = handle.open()?;
            let payload = payload?;
            let options = options.parse()?;
            let turn = handle.turns.of(&to).lock_owned().await;
            let pending = agent.submit_with(&to, payload, options).await?;
            drop(turn);
            Ok(Sent::from(pending.await?))
        }))
    }

    #[napi]
    pub fn publish(&self, topic: String, payload: Outgoing, options: SendOptions) -> Call {
        let handle = self.handle.clone();
        let payload = payload.parse();
        Call::new(sending::start(&self.handle, async move {
            let publishing = handle.open()?.publish_with(&topic, payload?, options.parse()?);
            Ok(sending::copies(publishing.await?))
        }))
    }

    #[napi]
    pub fn reply(&self, request: &External<Delivery>, payload: Outgoing) -> Call {
        let handle = self.handle.clone();
        let request = request.message.clone();
        let payload = payload.parse();
        Call::new(sending::start(&self.handle, async move {
            let replying = handle.open()?.reply(&request, payload?);
            Ok(Sent::from(replying.await?))
        }))
    }

    #[napi]
    pub fn reply_error(&self, request: &External<Delivery>, reason: String) -> Call {
        let handle = self.handle.clone();
        let request = request.message.clone();
        Call::new(sending::start(&self.handle, async move {
            let replying = handle.open()?.reply_error(&request, &reason);
            Ok(Sent::from(replying.await?))
        }))
    }

    #[napi]
    pub fn request(&self, to: String, payload: Outgoing, timeout: Option<f64>) -> Call {
        let handle = self.handle.clone();
        let payload = payload.parse();
        Call::new(async move {
            let options = request_options(timeout)?;
            Ok(Message::new(handle.open()?.request_with(&to, payload?, options).await?, None))
        })
    }

    /// Nothing is sent until the call is polled.
    #[napi]
    pub fn stream(&self, to: String, payload: Outgoing, timeout: Option<f64>) -> Call {
        let handle = self.handle.clone();
        let payload = payload.parse();
        Call::new(async move {
            let options = request_options(timeout)?;
            let replies = handle.open()?.stream_with(&to, payload?, options).await?;
            Ok(Stream::new(replies, handle))
        })
    }

    #[napi]
    pub fn inbox(&self, name: Option<String>, args: InboxArgs) -> Inbox {
        Inbox::open(self.handle.clone(), name, args)
    }

    /// Starts to close, which goes on whether or not the call is polled.
    #[napi]
    pub fn close(&self) -> Call {
        let handle = self.handle.clone();
        handle.closing.cancel();
        Call::new(async move { handle.closed.wait().await.clone() })
    }
}

fn request_options(timeout: Option<f64>) -> Fallible<RequestOptions> {
    let timeout = duration("timeout", timeout)?;
    Ok(timeout.into_iter().fold(RequestOptions::default(), RequestOptions::timeout))
}
