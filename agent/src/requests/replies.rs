//! Takes in the replies to an agent's requests, and hands each to the caller that waits for it.
//!
//! They come to an inbox with a random name that lasts as long as the running agent. Processes
//! that share an identity therefore see only their own, and need neither a lock nor a disk.

use std::{collections::HashMap, sync::Arc};

use mirrornet_common::{Address, Arrival, MessageId, Name, labels::Context};
use mirrornet_guard::{Decision, Guard, Incoming};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::error::RequestError;
use crate::{
    inbox::{GuardedInbox, InboxError, InboxOptions},
    links::Roles,
    message::Message,
};

pub(super) struct Replies {
    guarded: Arc<GuardedInbox>,
    callers: Arc<WaitingRequests>,
    _task: AbortOnDropHandle<()>,
}

/// For each request, the agent that was asked and the caller that waits.
type WaitingRequests = Mutex<HashMap<MessageId, (Name, oneshot::Sender<Arrival>)>>;

impl Replies {
    pub(super) async fn open(roles: &Arc<Roles>, guard: &Arc<Guard>) -> Result<Self, InboxError> {
        let name = format!("replies.{:032x}", rand::random::<u128>()).parse()?;
        let options = InboxOptions::default().name(name).in_memory();
        let guarded = GuardedInbox::open(roles, guard, options).await?;
        let callers = Arc::<WaitingRequests>::default();
        let task = tokio::spawn(hand_out(guarded.clone(), callers.clone()));
        Ok(Self { guarded, callers, _task: AbortOnDropHandle::new(task) })
    }

    /// Where replies are to be sent.
    pub(super) fn address(&self) -> &Address {
        self.guarded.inbox.address()
    }

    /// Starts waiting for the reply that the agent `asked` gives to `request`.
    pub(super) fn expect(&self, request: MessageId, asked: Name) -> Expected<'_> {
        let (caller, reply) = oneshot::channel();
        self.callers.lock().insert(request.clone(), (asked, caller));
        Expected { callers: &self.callers, request, reply }
    }

    /// Takes an expected reply through the guard. Each caller does that for itself, so that a slow
    /// check holds up no other. `context` is that of the request.
    pub(super) async fn take(
        &self,
        reply: Arrival,
        context: Option<Context>,
    ) -> Result<Message, RequestError> {
        let mut reply = Message::new(Incoming::awaited_reply(reply));
        match self.guarded.take_reply(&mut reply, context).await.map_err(RequestError::Inbox)? {
            Decision::Deliver => Ok(reply),
            Decision::Held | Decision::AlreadyHeld | Decision::Withdrawn => {
                Err(RequestError::Held(reply.id()))
            }
            Decision::Reject(refusal) => Err(RequestError::Blocked(refusal.reason)),
            Decision::ReturnToDeadLetters(why) | Decision::Defer(why) => {
                Err(RequestError::Blocked(why))
            }
        }
    }
}

/// One caller's wait for a reply. Dropping it gives the wait up.
pub(super) struct Expected<'a> {
    callers: &'a WaitingRequests,
    request: MessageId,
    reply: oneshot::Receiver<Arrival>,
}

impl Expected<'_> {
    /// Waits for the reply. Cancelling the wait does not lose it.
    pub(super) async fn reply(&mut self) -> Option<Arrival> {
        (&mut self.reply).await.ok()
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.callers.lock().remove(&self.request);
    }
}

/// Settles everything that no caller waits for, so that none of it stays with the relays.
async fn hand_out(guarded: Arc<GuardedInbox>, callers: Arc<WaitingRequests>) {
    let inbox = &guarded.inbox;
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
