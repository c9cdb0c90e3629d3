//! An inbox, and the loop over it that acknowledges by itself.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mirrornet::{Context, InboxOptions, Notice, Tier};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::{Notify, SetOnce};

use crate::{
    agent::{Agent, Life, seconds},
    call::Call,
    failure::Failure,
    message::{Message, names},
    process::Local,
};

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Inbox {
    queue: Arc<Local<Queue>>,
    _keeps_open: Agent,
}

/// What all the handles to one address share.
pub struct Queue {
    pub max_age: Option<Duration>,
    pub terms: (Option<Tier>, Option<Context>),
    life: Arc<Life>,
    opened: SetOnce<Result<mirrornet::Inbox, Failure>>,
    closing: AtomicBool,
    /// Messages whose loop ended in an exception. They go before any other.
    returned: Mutex<VecDeque<mirrornet::Message>>,
    came_back: Notify,
}

#[pymethods]
impl Inbox {
    fn opened(&self) -> Call {
        let this = self.clone();
        Call::unit(async move { this.queue.get()?.opened().await.map(drop) })
    }

    fn recv(&self, timeout: Option<f64>) -> PyResult<Call> {
        let (this, limit) = (self.clone(), timeout.map(|t| seconds("timeout", t)).transpose()?);
        Ok(Call::new(async move {
            let Some(limit) = limit else { return this.next().await };
            tokio::time::timeout(limit, this.next()).await.unwrap_or_else(|_| {
                Err(Failure::new("Timeout", format!("no message came in {limit:?}")))
            })
        }))
    }

    fn iterate(&self, auto_ack: bool) -> Loop {
        let turn = Arc::new(Turn { inbox: self.clone(), auto_ack, in_hand: Mutex::default() });
        Loop { turn, sees_its_end: AtomicBool::new(true) }
    }

    fn notices(&self) -> PyResult<Vec<(&'static str, String)>> {
        let notices = self.queue.get()?.inbox().map(mirrornet::Inbox::take_notices);
        Ok(notices.iter().flatten().map(|notice| (kind(notice), notice.to_string())).collect())
    }

    fn dissent(&self) -> PyResult<Vec<(String, u64, Vec<String>)>> {
        let all = self.queue.get()?.inbox().map(mirrornet::Inbox::dissent).into_iter().flatten();
        Ok(all.map(|one| (one.relay.to_string(), one.rounds, names(&one.senders))).collect())
    }

    /// Starts to close, which goes on whether or not the call is polled.
    fn close(&self) -> Call {
        Call::unit(Queue::close(self.queue.clone()))
    }
}

impl Inbox {
    pub fn new(queue: Arc<Local<Queue>>, agent: Agent) -> Self {
        Self { queue, _keeps_open: agent }
    }

    /// The inbox that a message of this one is settled with.
    pub fn inner(&self) -> Result<&mirrornet::Inbox, Failure> {
        Ok(self.queue.get()?.inbox().expect("an inbox that gave a message has opened"))
    }

    async fn next(&self) -> Result<Message, Failure> {
        let message = self.queue.get()?.recv().await?;
        Ok(Message::new(message, Some(self.clone())))
    }
}

impl Queue {
    pub fn open(
        life: Arc<Life>,
        options: InboxOptions,
        max_age: Option<Duration>,
    ) -> Arc<Local<Self>> {
        let queue = Arc::new(Local::new(Self {
            max_age,
            terms: options.terms(),
            life,
            opened: SetOnce::new(),
            closing: AtomicBool::new(false),
            returned: Mutex::default(),
            came_back: Notify::new(),
        }));
        let opening = queue.clone();
        tokio::spawn(async move {
            let Ok(queue) = opening.get() else { return };
            let opened = queue.life.agent.inbox_with(options).await;
            queue.opened.set(opened.map_err(Failure::from)).ok();
        });
        queue
    }

    pub fn has_ended(&self) -> bool {
        self.closing.load(Relaxed) || matches!(self.opened.get(), Some(Err(_)))
    }

    /// Starts to close, unless this is a forked child. The future waits until the state is free.
    pub fn close(this: Arc<Local<Self>>) -> impl Future<Output = Result<(), Failure>> {
        let closing = this.get().ok().map(|queue| {
            queue.closing.store(true, Relaxed);
            queue.came_back.notify_waiters();
            let (_entered, this) = (this.enter(), this.clone());
            tokio::spawn(async move {
                let Ok(inbox) = this.get()?.opened().await else { return Ok(()) };
                Ok(inbox.close().await?)
            })
        });
        async {
            let Some(closing) = closing else { return Ok(()) };
            closing.await.map_err(|error| Failure::new("MirrorError", error))?
        }
    }

    fn inbox(&self) -> Option<&mirrornet::Inbox> {
        self.opened.get()?.as_ref().ok()
    }

    async fn opened(&self) -> Result<&mirrornet::Inbox, Failure> {
        self.opened.wait().await.as_ref().map_err(Failure::clone)
    }

    async fn recv(&self) -> Result<mirrornet::Message, Failure> {
        let inbox = self.opened().await?;
        loop {
            let came_back = self.came_back.notified();
            if self.closing.load(Relaxed) || self.life.closing.is_cancelled() {
                return Err(Failure::closed("the inbox is closed"));
            }
            if let Some(message) = self.returned.lock().pop_front() {
                return Ok(message);
            }
            tokio::select! {
                biased;
                message = inbox.recv() => return Ok(message?),
                () = came_back => {}
            }
        }
    }
}

/// One `for` loop. The message in hand is acknowledged when the next is asked for. When the loop
/// is dropped, it is acknowledged after a `break` or `return`, and put back after an exception.
///
/// An iterator is not told how its loop ended. But CPython drops it as the loop is left, and during
/// an exception it does so with the error indicator set, which only native code can see.
#[pyclass(frozen, module = "mirrornet._native")]
pub struct Loop {
    turn: Arc<Turn>,
    sees_its_end: AtomicBool,
}

struct Turn {
    inbox: Inbox,
    auto_ack: bool,
    in_hand: Mutex<Option<Message>>,
}

#[pymethods]
impl Loop {
    fn next(&self) -> Call {
        let turn = self.turn.clone();
        turn.end(Message::ack_if_unsettled);
        Call::new(async move {
            let message = turn.inbox.next().await?;
            if turn.auto_ack {
                *turn.in_hand.lock() = Some(message.clone());
            }
            Ok(message)
        })
    }

    /// Says that something else holds the iterator, whose drop then tells nothing of its loop.
    fn outlives_its_loop(&self) {
        self.sees_its_end.store(false, Relaxed);
    }

    /// A loop ends quietly when its inbox closes, but not for being in the wrong process.
    fn raise_if_forked(&self) -> PyResult<()> {
        Ok(self.turn.inbox.queue.get().map(drop)?)
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        let raising = Python::try_attach(PyErr::occurred).unwrap_or(true);
        if !raising && *self.sees_its_end.get_mut() {
            return self.turn.end(Message::ack_if_unsettled);
        }
        let Ok(queue) = self.turn.inbox.queue.get() else { return };
        self.turn.end(|message| {
            queue.returned.lock().extend(message.unsettled().cloned());
            queue.came_back.notify_waiters();
        });
    }
}

impl Turn {
    fn end(&self, with: impl FnOnce(&Message)) {
        let in_hand = self.in_hand.lock().take();
        in_hand.as_ref().map(with);
    }
}

fn kind(notice: &Notice) -> &'static str {
    match notice {
        Notice::Dissent { .. } => "dissent",
        Notice::Forged { .. } => "forged",
        Notice::Unreadable { .. } => "unreadable",
        Notice::Gap { .. } => "gap",
        Notice::Expired { .. } => "expired",
        Notice::Rejected { .. } => "rejected",
        Notice::Held { .. } => "held",
        Notice::Deferred { .. } => "deferred",
        Notice::LaneFailed { .. } => "lane_failed",
        Notice::Unconfirmed { .. } => "unconfirmed",
        Notice::SecondConsumer => "second_consumer",
        Notice::Dropped { .. } => "dropped",
        _ => "other",
    }
}
