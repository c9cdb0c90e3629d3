//! Takes in the replies to the calls that have no key, and hands each to its call.
//!
//! They come to an inbox with a random name that lasts as long as the running agent. Processes
//! that share an identity therefore see only their own, and need neither a lock nor a disk.

use std::{collections::HashMap, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{Arrival, Content, MessageId};
use mirrornet_guard::Guard;
use mirrornet_sender::SendError;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::call::{Call, CallEnd};
use crate::{
    inbox::{GuardedInbox, InboxError, InboxOptions},
    links::Roles,
};

/// How often the streams are searched for one whose handler is due a report.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct ReplyInbox {
    pub guarded: Arc<GuardedInbox>,
    calls: Arc<Calls>,
    _task: AbortOnDropHandle<()>,
}

/// The calls that are under way, by their requests.
type Calls = Mutex<HashMap<MessageId, Arc<Call>>>;

impl ReplyInbox {
    pub(super) async fn open(roles: &Arc<Roles>, guard: &Arc<Guard>) -> Result<Self, InboxError> {
        let name = format!("replies.{:032x}", rand::random::<u128>()).parse()?;
        let options = InboxOptions::default().name(name);
        let guarded = GuardedInbox::open_private(roles, guard, options).await?;
        let calls = Arc::<Calls>::default();
        let task = tokio::spawn(run(guarded.clone(), calls.clone()));
        Ok(Self { guarded, calls, _task: AbortOnDropHandle::new(task) })
    }

    /// Queues a call's request, unless the sender has no room. No reply can come before its call
    /// is known here.
    pub(super) fn post(&self, call: &Arc<Call>, request: &Content) -> Result<bool, SendError> {
        let mut calls = self.calls.lock();
        Ok(call.post(request)?.map(|id| calls.insert(id, call.clone())).is_some())
    }

    /// Forgets a call. Its handler is told to stop if it may be running.
    pub(super) fn end(&self, call: &Call, ending: CallEnd, sending: &TaskTracker) {
        let request = call.state.lock().request.clone();
        if request.and_then(|id| self.calls.lock().remove(&id)).is_none() {
            return;
        }
        let state = &mut *call.state.lock();
        if call.withdraw(state) && ending != CallEnd::Finished && !state.answer.has_end() {
            call.cancel(state, sending);
        }
        state.answer.handle_close();
        for reply in state.answer.poll_unwanted().iter().filter(|_| !call.settings.is_streamed) {
            self.guarded.inbox.ack(reply);
        }
    }

    /// Fails every call, because the agent is closing.
    pub(super) fn close(&self, sending: &TaskTracker) {
        for call in all(&self.calls) {
            call.fail(SendError::Closed.into());
            self.end(&call, CallEnd::Left, sending);
        }
    }
}

async fn run(guarded: Arc<GuardedInbox>, calls: Arc<Calls>) {
    let replies = async {
        while let Ok(reply) = guarded.inbox.recv().await {
            hand_out(&guarded, &calls, reply);
        }
    };
    let reports = async {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            for call in all(&calls).iter().filter(|call| call.settings.is_streamed) {
                let state = &mut *call.state.lock();
                if let Some(reached) = state.answer.position().filter(|_| call.is_report_due(state))
                {
                    call.report(state, reached);
                }
            }
        }
    };
    tokio::select! {
        () = replies => {}
        () = reports => {}
    }
}

/// Settles everything that no caller waits for, so that none of it stays with the relays.
fn hand_out(guarded: &GuardedInbox, calls: &Calls, reply: Arrival) {
    let inbox = &guarded.inbox;
    let Some(request) = reply.in_reply_to() else {
        return drop(inbox.reject(&reply, "this inbox takes only replies"));
    };
    // A reply that is late or repeated is no fault of its sender's.
    let Some(call) = calls.lock().get(request).cloned() else { return drop(inbox.ack(&reply)) };
    if call.settings.to.agent != *reply.sender() {
        return drop(inbox.reject(&reply, "only the agent that was asked may reply"));
    }
    // Streams are read at their own paces, which would leave the lane's receipts full of holes.
    if call.settings.is_streamed {
        inbox.ack(&reply);
    } else {
        guarded.roles.sender.note_taken(&reply);
    }
    let mut state = call.state.lock();
    state.answer.handle_reply(reply);
    let unwanted = state.answer.poll_unwanted();
    drop(state);
    call.arrived.notify_one();
    unwanted.iter().for_each(|reply| drop(inbox.ack(reply)));
}

fn all(calls: &Calls) -> Vec<Arc<Call>> {
    calls.lock().values().cloned().collect()
}
