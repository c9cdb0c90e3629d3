//! Takes in the replies to an agent's requests, and hands each to the caller that waits for it.
//!
//! They come to an inbox with a random name that lasts as long as the running agent. Processes
//! that share an identity therefore see only their own, and need neither a lock nor a disk.

use std::{collections::HashMap, sync::Arc};

use mirrornet_common::{MessageId, Name};
use mirrornet_receiver::{InboxOptions, Message};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{Agent, RequestError, inbox::Gate};

/// The most requests that one agent has under way, at about 4 KB each besides their payloads.
pub(crate) const MAX_REQUESTS: usize = 16_384;

pub(crate) struct Replies {
    /// The inbox is opened by the first request.
    inbox: OnceCell<(Arc<Gate>, AbortOnDropHandle<()>)>,
    callers: Arc<Callers>,
    room: Semaphore,
}

/// For each request, the agent that was asked and the caller that waits.
type Callers = Mutex<HashMap<MessageId, (Name, oneshot::Sender<Message>)>>;

/// One caller's claim on a reply. Dropping it gives the claim up.
pub(crate) struct Expected<'a> {
    callers: &'a Callers,
    request: MessageId,
    pub reply: oneshot::Receiver<Message>,
}

impl Default for Replies {
    fn default() -> Self {
        Self { inbox: OnceCell::new(), callers: Arc::default(), room: Semaphore::new(MAX_REQUESTS) }
    }
}

impl Replies {
    /// Room for one more request.
    pub fn admit(&self) -> Result<SemaphorePermit<'_>, RequestError> {
        self.room.try_acquire().map_err(|_| RequestError::TooMany)
    }

    /// The inbox that replies are to be sent to.
    pub async fn gate(&self, agent: &Agent) -> Result<&Gate, RequestError> {
        let open = || async {
            let name = format!("replies.{:032x}", rand::random::<u128>());
            let name = name.parse().expect("a word and 32 hexadecimal digits are a name");
            let gate = Gate::open(agent, InboxOptions::default().name(name).in_memory()).await?;
            let task = tokio::spawn(hand_out(gate.clone(), self.callers.clone()));
            Ok((gate, AbortOnDropHandle::new(task)))
        };
        let opened = self.inbox.get_or_try_init(open).await;
        opened.map(|(gate, _)| &**gate).map_err(RequestError::Inbox)
    }

    pub fn expect(&self, request: MessageId, asked: Name) -> Expected<'_> {
        let (caller, reply) = oneshot::channel();
        self.callers.lock().insert(request.clone(), (asked, caller));
        Expected { callers: &self.callers, request, reply }
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.callers.lock().remove(&self.request);
    }
}

/// Settles everything that no caller waits for, so that none of it stays with the relays. A caller
/// takes its own reply through the guard, and so a slow check holds up no other.
async fn hand_out(gate: Arc<Gate>, callers: Arc<Callers>) {
    let inbox = &gate.inbox;
    while let Ok(message) = inbox.recv().await {
        let Some(request) = message.in_reply_to() else {
            inbox.reject(&message, "this inbox takes only replies");
            continue;
        };
        let mut callers = callers.lock();
        if callers.get(request).is_some_and(|(asked, _)| asked != message.sender()) {
            inbox.reject(&message, "only the agent that was asked may reply");
            continue;
        }
        // A reply that is late or repeated is no fault of its sender's.
        let caller = callers.remove(request);
        drop(callers);
        let handed = match caller {
            Some((_, caller)) => caller.send(message),
            None => Err(message),
        };
        if let Err(unwanted) = handed {
            inbox.ack(&unwanted);
        }
    }
}
