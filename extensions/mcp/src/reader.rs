//! Takes mail from the inbox, and keeps it until the model has finished with it.
//!
//! Nothing shows that a result has reached the model: the host may die or time out with it, or make
//! its next call before the model has seen the last. So only a call that names a message settles it.
//!
//! A user often has several hosts open under one name, and only one consumer gets an address's mail.
//! So the inbox is open only while a call is using it or a message is unacknowledged.

use std::{convert::Infallible, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_agent::{Agent, Inbox, InboxExt, InboxOptions, Message};
use rmcp::model::RequestId;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    advice::{self, NO_RELAYS, Outcome},
    limits::{BATCH, MAX_TAKEN, MAX_TAKEN_BYTES, PAGE, RELAY_TIMEOUT},
    show,
};

/// How often a call that waits for mail looks whether all of it has come.
const POLL: Duration = Duration::from_millis(50);
/// How long new mail waits for the rest of a backlog.
const GATHER: Duration = Duration::from_secs(1);
/// How long an inbox that nothing uses stays open.
const IDLE: Duration = Duration::from_secs(2);

pub(crate) struct Reader {
    agent: Arc<Agent>,
    options: InboxOptions,
    /// The inbox, and when a call last began to use it.
    inbox: tokio::sync::Mutex<Option<(Arc<Inbox>, Instant)>>,
    /// The unacknowledged messages, in the order in which they came.
    taken: Mutex<Vec<Taken>>,
}

struct Taken {
    message: Message,
    id: String,
    /// The call whose result had it.
    shown_by: Option<RequestId>,
}

/// What one `read` shows.
pub(crate) struct Batch {
    pub new: Vec<Message>,
    /// Whether further new messages may be waiting.
    pub has_more: bool,
    /// The ids of those that were shown before.
    pub earlier: Vec<String>,
    /// Whether no more is taken until some are acknowledged.
    pub is_full: bool,
}

impl Reader {
    pub(crate) fn new(agent: Arc<Agent>, options: InboxOptions) -> Self {
        Self { agent, options, inbox: Default::default(), taken: Mutex::default() }
    }

    /// The new mail, for which it waits as long as `wait` if there is none. It fails rather than
    /// report no mail when it cannot tell.
    pub(crate) async fn next(&self, wait: Duration, call: RequestId) -> Outcome<Batch> {
        let inbox = self.open().await?;
        let began = Instant::now();
        let mut first_came_at = None;
        loop {
            let is_connected = self.is_connected().await;
            while self.count_new() <= BATCH && !self.is_full() && self.take_ready(&inbox)? {}
            let has_all = is_connected && inbox.is_caught_up();
            let waited = began.elapsed();
            let is_ready = match self.count_new() {
                _ if self.is_full() => true,
                0 if has_all => waited >= wait,
                0 if waited >= wait.max(RELAY_TIMEOUT) => {
                    return Err(self.explain_delay(&inbox).await);
                }
                0 => false,
                1..=BATCH => {
                    has_all || first_came_at.get_or_insert_with(Instant::now).elapsed() >= GATHER
                }
                _ => true,
            };
            if is_ready {
                return Ok(self.show(call, has_all));
            }
            self.take_next(&inbox).await?;
        }
    }

    /// An unacknowledged message, and its inbox. It may have been shown by an earlier process, since
    /// some hosts start a server for each call.
    pub(crate) async fn find(&self, id: &str) -> Outcome<(Arc<Inbox>, Message)> {
        let inbox = self.open().await?;
        let began = Instant::now();
        loop {
            if let Some(taken) = self.taken.lock().iter().find(|it| it.id == id) {
                return Ok((inbox, taken.message.clone()));
            }
            if !self.is_full() && self.take_ready(&inbox)? {
                continue;
            }
            if self.is_full() || inbox.is_caught_up() {
                return Err(
                    "No such message is waiting. It has been answered or acknowledged, or \
                            has expired, or the id is wrong. `read` shows the ids."
                        .into(),
                );
            }
            if began.elapsed() >= RELAY_TIMEOUT {
                return Err(self.explain_delay(&inbox).await);
            }
            self.take_next(&inbox).await?;
        }
    }

    /// Drops a message that has been settled.
    pub(crate) fn forget(&self, message: &Message) {
        self.taken.lock().retain(|it| it.message.id() != message.id());
    }

    /// Makes the messages that a call has shown new again.
    pub(crate) fn unshow(&self, call: &RequestId) {
        for taken in self.taken.lock().iter_mut() {
            taken.shown_by.take_if(|shown_by| shown_by == call);
        }
    }

    /// Closes the inbox whenever nothing needs it, so that another consumer can have its mail.
    pub(crate) async fn close_when_idle(&self) -> Infallible {
        loop {
            sleep(IDLE / 4).await;
            let mut open = self.inbox.lock().await;
            let is_idle = |(inbox, used_at): &mut (Arc<Inbox>, Instant)| {
                Arc::strong_count(inbox) == 1
                    && used_at.elapsed() >= IDLE
                    && self.taken.lock().iter().all(|it| it.shown_by.is_none())
            };
            if let Some((inbox, _)) = open.take_if(is_idle) {
                self.taken.lock().clear();
                inbox.close().await.map_err(advice::inbox_failed).ok();
            }
        }
    }

    async fn open(&self) -> Outcome<Arc<Inbox>> {
        let mut open = self.inbox.lock().await;
        let inbox = match &*open {
            Some((inbox, _)) => inbox.clone(),
            None => {
                let opened = self.agent.inbox_with(self.options.clone()).await;
                Arc::new(opened.map_err(advice::inbox_failed)?)
            }
        };
        *open = Some((inbox.clone(), Instant::now()));
        // These went to another consumer while this one was cut off.
        self.taken
            .lock()
            .retain(|it| it.message.reply_to().is_some() || !it.message.is_cancelled());
        Ok(inbox)
    }

    /// Takes a message if there is one now, and says whether there was.
    fn take_ready(&self, inbox: &Inbox) -> Outcome<bool> {
        let message = inbox.try_recv().map_err(advice::inbox_failed)?;
        Ok(message.map(|message| self.keep(message)).is_some())
    }

    /// Takes a message if one comes soon.
    async fn take_next(&self, inbox: &Inbox) -> Outcome<()> {
        if let Ok(received) = timeout(POLL, inbox.recv()).await {
            self.keep(received.map_err(advice::inbox_failed)?);
        }
        Ok(())
    }

    fn keep(&self, message: Message) {
        self.forget(&message);
        self.taken.lock().push(Taken { id: message.id().to_string(), message, shown_by: None });
    }

    fn count_new(&self) -> usize {
        self.taken.lock().iter().filter(|it| it.shown_by.is_none()).count()
    }

    fn is_full(&self) -> bool {
        let taken = self.taken.lock();
        let bytes: usize = taken.iter().map(|it| it.message.payload().bytes().len()).sum();
        taken.len() >= MAX_TAKEN || bytes >= MAX_TAKEN_BYTES
    }

    /// Picks the oldest new messages that fit one result, and notes that `call` has shown them.
    fn show(&self, call: RequestId, has_all: bool) -> Batch {
        let is_full = self.is_full();
        let has_more = !has_all && !is_full;
        let mut batch = Batch { new: Vec::new(), has_more, earlier: Vec::new(), is_full };
        let mut size = 0;
        for taken in self.taken.lock().iter_mut() {
            if taken.shown_by.is_some() {
                batch.earlier.push(taken.id.clone());
                continue;
            }
            size += show::size(&taken.message);
            if batch.new.is_empty() || batch.new.len() < BATCH && size <= PAGE {
                taken.shown_by = Some(call.clone());
                batch.new.push(taken.message.clone());
            } else {
                batch.has_more = true;
            }
        }
        batch
    }

    async fn is_connected(&self) -> bool {
        matches!(timeout(Duration::ZERO, self.agent.connected()).await, Ok(Ok(())))
    }

    async fn explain_delay(&self, inbox: &Inbox) -> String {
        let why = if !self.is_connected().await {
            NO_RELAYS.into()
        } else if inbox.stands_by() {
            format!(
                "Another program is reading {}, such as another session that has unacknowledged \
                 messages. Tell your user.",
                inbox.address()
            )
        } else {
            "It is still being fetched or checked. Try again.".into()
        };
        format!("Mail may be waiting, but it cannot be read now. {why}")
    }
}
