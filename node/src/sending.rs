//! The options of a send, the task that sees it through, and what becomes of it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use antidote::Mutex;
use futures_util::FutureExt;
use mirrornet::{LaneOptions, Wait};
use napi_derive::napi;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    convert::duration,
    error::{Failure, Fallible},
    running_agent::RunningAgent,
};

#[napi(object, object_to_js = false)]
pub(crate) struct SendOptions {
    pub wait: Option<String>,
    pub timeout: Option<f64>,
    pub ttl: Option<f64>,
}

impl SendOptions {
    pub(crate) fn parse(self) -> Fallible<LaneOptions> {
        let options = LaneOptions::default();
        let options = match self.wait.as_deref() {
            None => options,
            Some("stored") => options.wait(Wait::Stored),
            Some("all") => options.wait(Wait::All),
            Some("delivered") => options.wait(Wait::Delivered),
            Some(other) => {
                let problem = format!(r#"wait is "stored", "all" or "delivered", not {other:?}"#);
                return Err(Failure::bad_option(problem));
            }
        };
        let timeout = duration("timeout", self.timeout)?;
        let options = timeout.into_iter().fold(options, LaneOptions::timeout);
        Ok(duration("ttl", self.ttl)?.into_iter().fold(options, LaneOptions::ttl))
    }
}

/// Begins a send now and goes on with it in a task, since at exit JavaScript polls nothing.
pub(crate) fn start<T, F>(
    agent: &RunningAgent,
    send: F,
) -> impl Future<Output = Fallible<T>> + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Fallible<T>> + Send + 'static,
{
    let mut send = Box::pin(agent.sends.track_future(send));
    let task = match send.as_mut().now_or_never() {
        Some(outcome) => tokio::spawn(std::future::ready(outcome)),
        None => tokio::spawn(send),
    };
    AbortOnDropHandle::new(task).map(|ended| ended.map_err(|it| Failure::new("MirrorError", it))?)
}

/// A fair lock for each address, which a send holds until it is queued. A promise runs whether or
/// not it is awaited, so without it sends that must wait for room would overtake one another.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub(crate) fn of(&self, to: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.0.lock();
        if let Some(turn) = turns.get(to).and_then(Weak::upgrade) {
            return turn;
        }
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = Arc::default();
        turns.insert(to.into(), Arc::downgrade(&turn));
        turn
    }
}

#[napi(object, object_from_js = false)]
pub(crate) struct Sent {
    pub id: String,
    pub stored: u32,
    pub delivered: bool,
}

impl From<mirrornet::Sent> for Sent {
    fn from(sent: mirrornet::Sent) -> Self {
        let stored = sent.report.stored() as u32;
        Self { id: sent.id.to_string(), stored, delivered: sent.report.delivered() }
    }
}

/// What became of one subscriber's copy.
#[napi(object, object_from_js = false)]
pub(crate) struct SubscriberCopy {
    pub subscriber: String,
    pub value: Option<Sent>,
    pub error: Option<Failure>,
}

pub(crate) fn copies(published: mirrornet::Published) -> Vec<SubscriberCopy> {
    let sent = published.sent.into_iter().map(|(name, sent)| SubscriberCopy {
        subscriber: name.to_string(),
        value: Some(sent.into()),
        error: None,
    });
    let failed = published.failed.into_iter().map(|(name, error)| SubscriberCopy {
        subscriber: name.to_string(),
        value: None,
        error: Some(error.into()),
    });
    sent.chain(failed).collect()
}
