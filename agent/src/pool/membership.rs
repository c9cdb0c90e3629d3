//! Runs one consumer's [`Pool`] on the real clock, disk and links.
//!
//! The application's calls come here. All else is done by the `task`, which ends once the consumer
//! has left.

mod outbox;
mod task;

use std::{
    collections::HashSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Arrival, MessageId, Name, Now, Verdict};
use mirrornet_receiver::{Inbox, InboxError, PendingCommit, Receiver};
use mirrornet_transport::{Alarm, now};
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc, watch},
};
use tokio_util::sync::CancellationToken;

use self::outbox::Outbox;
use super::{
    Event, Pool, Stall, StateNeed, Timing, announcement_address, consumer_address,
    signal::{ConsumerId, Outcome, Task},
};
use crate::{attempts::Count, calls::lanes::CallLanes, links::Roles};

/// Past this many, the messages that were taken from a consumer are forgotten.
const MAX_TAKEN: usize = 65_536;

/// One consumer's place among those of its address.
pub(crate) struct Membership {
    pub inbox: Arc<Inbox>,
    pub is_shared: bool,
    /// A private address has none.
    company: Option<Company>,
    state: Mutex<MembershipState>,
    /// The number of its term as the leader, or 0.
    term: AtomicU64,
    terms: watch::Sender<u64>,
    /// Whether it has said that it stands by, and has not led since.
    has_stood_by: AtomicBool,
    confirmed: Notify,
    pub taken: Arc<TakenMessages>,
    /// It is cancelled once the consumer has left.
    pub ended: CancellationToken,
}

/// What it takes to deal with other consumers.
struct Company {
    id: ConsumerId,
    roles: Arc<Roles>,
    runtime: Handle,
    announcements: Inbox,
    alarm: Alarm,
    /// Notified when the task has other things to wait for.
    changed: Notify,
    need_changed: Notify,
    controls: mpsc::UnboundedSender<Arrival>,
}

struct MembershipState {
    pool: Pool,
    outbox: Option<Outbox>,
    /// What the task was last told to wait for.
    awaited: Awaited,
    need: StateNeed,
    controls: Option<mpsc::UnboundedReceiver<Arrival>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Awaited {
    messages: bool,
    relays: bool,
    room: bool,
    /// Whether it has written to another consumer, who may answer.
    replies: bool,
    is_gone: bool,
}

/// The messages that another consumer has taken from this one, whose work on them is cancelled.
#[derive(Debug, Default)]
pub(crate) struct TakenMessages {
    ids: Mutex<HashSet<MessageId>>,
    changed: Notify,
}

/// A verdict on its way to the disk, or through the leader to the relays.
pub(crate) struct PendingVerdict {
    commit: PendingCommit,
    kept_by: KeptBy,
}

/// What must have a verdict before its message cannot come again.
enum KeptBy {
    /// The receiver's next commit.
    Commit,
    /// The relays, since this consumer leads while another has its directory locked.
    Relays(Arc<Membership>),
    /// The leader, which confirms a member's verdicts by their count.
    Leader(Arc<Membership>, u64),
}

impl Membership {
    /// The consumer of an address that no other can know.
    pub(crate) fn private(inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self::new(inbox, false, Pool::private(now().wall), None))
    }

    /// Makes ready to meet the other consumers. Nothing happens until [`start`](Self::start).
    pub(crate) async fn open(
        inbox: Arc<Inbox>,
        lanes: &Arc<CallLanes>,
        is_shared: bool,
    ) -> Result<Arc<Self>, InboxError> {
        let address = announcement_address(inbox.address());
        let announcements = task::open_inbox(&lanes.roles, address, inbox.lock_id()).await?;
        let id = ConsumerId(rand::random());
        let has_state = inbox.dir().is_none() || inbox.lock_id().is_some();
        let pool = inbox.drive(|receiver, now| {
            receiver.stand_by(now);
            Pool::new(now, id, is_shared, has_state, receiver)
        });
        let (controls, forwarded) = mpsc::unbounded_channel();
        let (alarm, changed, need_changed) = Default::default();
        let company = Company {
            id,
            roles: lanes.roles.clone(),
            runtime: Handle::current(),
            announcements,
            alarm,
            changed,
            need_changed,
            controls,
        };
        Ok(Arc::new_cyclic(|this: &Weak<Self>| {
            let outbox = Outbox::new(inbox.address().clone(), lanes.clone(), this.clone());
            let mut membership = Self::new(inbox, is_shared, pool, Some(company));
            membership.state.get_mut().outbox = Some(outbox);
            membership.state.get_mut().controls = Some(forwarded);
            membership
        }))
    }

    fn new(inbox: Arc<Inbox>, is_shared: bool, pool: Pool, company: Option<Company>) -> Self {
        let term = pool.term().unwrap_or(0);
        let need = pool.state_need();
        let state = MembershipState {
            pool,
            outbox: None,
            awaited: Awaited::default(),
            need,
            controls: None,
        };
        Self {
            inbox,
            is_shared,
            company,
            state: Mutex::new(state),
            term: term.into(),
            terms: watch::Sender::new(term),
            has_stood_by: AtomicBool::new(false),
            confirmed: Notify::new(),
            taken: Arc::default(),
            ended: CancellationToken::new(),
        }
    }

    /// Starts the task, which runs until the inbox has stopped and the consumer has left.
    pub(crate) fn start(self: &Arc<Self>, lanes: &CallLanes) {
        match self.company {
            Some(_) => drop(tokio::spawn(task::run(self.clone(), lanes.roles.clone()))),
            None => self.ended.cancel(),
        }
    }

    // Taking tasks.

    /// The next task, if there is one now. The inbox is woken when there may be another.
    pub(crate) fn try_recv(&self) -> Result<Option<Task>, InboxError> {
        let pool = &mut self.state.lock().pool;
        self.inbox.drive_if_open(|receiver, now| pool.poll_task(now, receiver))
    }

    /// See [`Work::want`](super::Work::want).
    pub(crate) fn want(&self, room: usize, is_ordered: bool) {
        self.drive(|pool, now, _| pool.work().want(now.tick, room, is_ordered));
    }

    pub(crate) fn want_none(&self) {
        if self.is_shared {
            self.drive(|pool, now, _| pool.work().want_none(now.tick));
        }
    }

    /// See [`Pool::may_start`].
    pub(crate) fn may_start(&self) -> bool {
        let pool = &self.state.lock().pool;
        self.inbox.drive(|receiver, now| pool.may_start(now, receiver))
    }

    pub(crate) fn set_paused(&self, sender: &Name, is_paused: bool) {
        let pool = &mut self.state.lock().pool;
        self.inbox.drive(|receiver, now| pool.work().set_paused(now, sender, is_paused, receiver));
    }

    // Saying what became of them.

    /// Gives a message its verdict. One that `is_undelivered` fails its lane, if that is strict.
    pub(crate) fn settle(
        self: &Arc<Self>,
        message: &Arrival,
        verdict: Verdict,
        is_undelivered: bool,
    ) -> PendingVerdict {
        let state = &mut *self.state.lock();
        let is_stateless = self.term() > 0 && self.lacks_state();
        let mut kept_by = if is_stateless { KeptBy::Relays(self.clone()) } else { KeptBy::Commit };
        if state.pool.work().is_direct(message) || message.to() != self.inbox.address() {
            let commit = self.inbox.settle(message, verdict);
            if is_undelivered {
                self.inbox.drive(|receiver, now| receiver.fail_strict_lane(now, message));
            }
            return PendingVerdict { commit, kept_by };
        }
        let outcome = Outcome { message: message.to_ref(), verdict, is_undelivered };
        let has_state = self.inbox.lock_id().is_some();
        let count = self.inbox.ensure_open().map(|()| {
            self.drive_state(state, |pool, now, receiver| {
                pool.work().settle(now, outcome, has_state, receiver)
            })
        });
        if let Ok(Some(count)) = count {
            kept_by = KeptBy::Leader(self.clone(), count);
        }
        let commit = self.inbox.pending_commit(count.map(drop));
        PendingVerdict { commit, kept_by }
    }

    pub(crate) fn give_back(&self, message: &Arrival, count: Count, pause: Duration) {
        self.drive(|pool, now, _| pool.work().give_back(now.tick, message.copy_id(), count, pause));
    }

    /// Whether this consumer has a message, and has given it no verdict yet.
    pub(crate) fn is_unsettled(&self, message: &Arrival) -> bool {
        let pool = &mut self.state.lock().pool;
        message.to() == self.inbox.address()
            && self.inbox.drive(|receiver, _| pool.work().is_unsettled(message, receiver))
    }

    /// See [`Work::has_lapsed`](super::Work::has_lapsed).
    pub(crate) fn has_lapsed(&self, message: &Arrival) -> bool {
        self.drive(|pool, now, receiver| pool.work().has_lapsed(now, message, receiver))
    }

    // Hearing from callers.

    /// The number of its term as the leader, or 0.
    pub(crate) fn term(&self) -> u64 {
        self.term.load(Relaxed)
    }

    pub(crate) fn stands_by(&self) -> bool {
        self.has_stood_by.load(Relaxed)
    }

    pub(crate) fn terms(&self) -> watch::Receiver<u64> {
        self.terms.subscribe()
    }

    /// The progress and cancels that the leader passes on. Only the first call has them.
    pub(crate) fn forwarded_controls(&self) -> Option<mpsc::UnboundedReceiver<Arrival>> {
        self.state.lock().controls.take()
    }

    /// See [`Work::forward_control`](super::Work::forward_control).
    pub(crate) fn forward_control(&self, control: &Arrival) -> bool {
        self.drive(|pool, _, _| pool.work().forward_control(control))
    }

    pub(crate) fn handle_cancels_heard(&self, term: u64) {
        self.drive(|pool, _, _| pool.work().handle_cancels_heard(term));
    }

    /// See [`Work::may_be_cancelled`](super::Work::may_be_cancelled).
    pub(crate) fn may_be_cancelled(&self, request: &Arrival) -> bool {
        self.state.lock().pool.work().may_be_cancelled(request)
    }

    // Leaving.

    /// Stops the inbox. The task then leaves the pool.
    pub(crate) fn stop(&self) {
        self.drive(|pool, now, receiver| pool.close(now, receiver));
        self.inbox.stop();
    }

    /// Whether it knows of another consumer, which must be told when this one leaves.
    pub(crate) fn has_company(&self) -> bool {
        self.state.lock().pool.has_company()
    }

    // The steps that these are made of.

    fn lacks_state(&self) -> bool {
        self.inbox.dir().is_some() && self.inbox.lock_id().is_none()
    }

    /// Calls the machine, and carries out what that has made due.
    fn drive<T>(&self, call: impl FnOnce(&mut Pool, Now, &mut Receiver) -> T) -> T {
        self.drive_state(&mut self.state.lock(), call)
    }

    fn drive_state<T>(
        &self,
        state: &mut MembershipState,
        call: impl FnOnce(&mut Pool, Now, &mut Receiver) -> T,
    ) -> T {
        let MembershipState { pool, outbox, awaited, need, .. } = state;
        let (result, now, timing) = self.inbox.drive(|receiver, now| {
            let result = call(pool, now, receiver);
            pool.advance(now, receiver);
            (result, now, Timing::of(receiver.network()))
        });
        let (Some(company), Some(outbox)) = (&self.company, outbox) else { return result };
        if pool.poll_question(now.tick, timing) {
            company.announcements.drive(|receiver, now| receiver.ask_relays(now));
        }
        outbox.send(std::iter::from_fn(|| pool.poll_signal()));
        company.alarm.ring_by(pool.poll_timeout(timing));
        let term = pool.term().unwrap_or(0);
        if self.term.swap(term, Relaxed) != term {
            self.terms.send_replace(term);
            if term > 0 && self.has_stood_by.swap(false, Relaxed) {
                let inbox = self.inbox.address();
                tracing::info!(event = "took_over", %inbox, "{inbox}: this consumer has taken over");
            }
        }
        let new = Awaited {
            messages: pool.awaits_messages(),
            relays: pool.awaits_relays(),
            room: outbox.needs_room(),
            replies: outbox.has_sent(),
            is_gone: pool.is_gone(),
        };
        if std::mem::replace(awaited, new) != new {
            company.changed.notify_one();
        }
        if std::mem::replace(need, pool.state_need()) != *need {
            company.need_changed.notify_one();
        }
        pool.take_events().into_iter().for_each(|event| self.handle_event(company, event));
        result
    }

    fn handle_event(&self, company: &Company, event: Event) {
        match event {
            Event::Ready => self.inbox.wake(),
            Event::Confirmed => self.confirmed.notify_waiters(),
            Event::Taken(id) => self.taken.insert(id),
            Event::Control(arrival) => drop(company.controls.send(arrival)),
            Event::Lost(member) => {
                let address = consumer_address(self.inbox.address(), member);
                let cleared = task::clear_inbox(company.roles.clone(), address, now().wall);
                company.runtime.spawn(self.ended.clone().run_until_cancelled_owned(cleared));
            }
            Event::StandsBy => {
                self.has_stood_by.store(true, Relaxed);
                self.inbox.report_standing_by();
            }
            Event::Stalled(stall) => {
                let inbox = self.inbox.address();
                let why = match stall {
                    Stall::NoMajority => "no majority of the relays answers",
                    Stall::ClaimUnheard => "no majority of the relays passes on its signals",
                };
                tracing::warn!(
                    event = "cannot_lead", %inbox,
                    "{inbox}: this consumer receives nothing, since {why}; still trying"
                );
            }
        }
    }
}

impl TakenMessages {
    pub(crate) fn contains(&self, message: &Arrival) -> bool {
        let ids = self.ids.lock();
        !ids.is_empty() && ids.contains(&message.copy_id())
    }

    /// Waits until a message has been taken.
    pub(crate) async fn wait_for(&self, message: &Arrival) {
        loop {
            let changed = self.changed.notified();
            if self.contains(message) {
                return;
            }
            changed.await;
        }
    }

    /// A new attempt at a message begins, so it is this consumer's again.
    pub(crate) fn remove(&self, message: &Arrival) {
        let ids = &mut *self.ids.lock();
        if !ids.is_empty() {
            ids.remove(&message.copy_id());
        }
    }

    fn insert(&self, id: MessageId) {
        let ids = &mut *self.ids.lock();
        if ids.len() == MAX_TAKEN {
            ids.clear();
        }
        ids.insert(id);
        self.changed.notify_waiters();
    }
}

impl PendingVerdict {
    /// Whether the inbox took the verdict, which it does unless it is closed or the wrong one.
    pub(crate) fn was_taken(&self) -> bool {
        self.commit.was_taken()
    }

    /// Waits until the message cannot come again. A consumer that stops gives its own receipts.
    pub(crate) async fn durable(self) -> Result<(), InboxError> {
        if let KeptBy::Leader(membership, count) = &self.kept_by {
            loop {
                let confirmed = membership.confirmed.notified();
                if membership.drive(|pool, now, _| pool.work().poll_durable(now.tick, *count)) {
                    return Ok(());
                }
                if membership.ended.run_until_cancelled(confirmed).await.is_none() {
                    break;
                }
            }
        }
        self.commit.durable().await?;
        if let KeptBy::Relays(membership) = self.kept_by {
            let answers = task::ask_relays(&membership.inbox, |it, by| it.sets.is_met_by(by));
            membership.ended.run_until_cancelled(answers).await;
        }
        Ok(())
    }
}

impl From<PendingCommit> for PendingVerdict {
    fn from(commit: PendingCommit) -> Self {
        Self { commit, kept_by: KeptBy::Commit }
    }
}
