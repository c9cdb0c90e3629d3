//! A consumer's own task. It feeds its pool the signals, the relays' answers and the time, keeps the
//! state directory with the leader, and sees the consumer out.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use mirrornet_common::{Address, Arrival, RelaySet, Timestamp};
use mirrornet_receiver::{Inbox, InboxError, Presence, ReceiveOptions};
use mirrornet_transport::now;
use tokio::time::{sleep, timeout};

use super::{Company, Membership};
use crate::{
    links::Roles,
    pool::{
        Announcements, DirectSignals, StateNeed, Timing,
        channel::Pieces,
        consumer_address,
        signal::{Body, Recipient, Signal},
    },
};

/// How often a new leader tries a state directory that another consumer has locked.
const LOCK_POLL: Duration = Duration::from_millis(20);
/// The longest that a lost member's inbox is read. What is left then expires by itself.
const CLEAR_TIMEOUT: Duration = Duration::from_secs(60);

/// Opens an inbox for signals.
pub(super) async fn open_inbox(
    roles: &Roles,
    address: Address,
    consumer: Option<u128>,
) -> Result<Inbox, InboxError> {
    let name = address.inbox;
    let options = ReceiveOptions { name, max_age: None, in_memory: true, is_quiet: true, consumer };
    roles.receivers.open(options).await
}

/// Takes from the relays what was sent to a member before it was lost. Copies of its tasks would
/// otherwise fill the agent's quota, and stay readable after the tasks were settled.
pub(super) async fn clear_inbox(roles: Arc<Roles>, address: Address, lost_at: Timestamp) {
    let Ok(inbox) = open_inbox(&roles, address, None).await else { return };
    let cleared = async {
        while let Ok(signal) = inbox.recv().await {
            // It may only have been paused, and have joined again.
            if signal.header().sent_at < lost_at {
                inbox.ack(&signal);
            }
        }
    };
    tokio::select! {
        () = cleared => {}
        _ = timeout(CLEAR_TIMEOUT, inbox.caught_up()) => {}
    }
}

pub(super) async fn run(membership: Arc<Membership>, roles: Arc<Roles>) {
    let _ended = membership.ended.clone().drop_guard();
    let Some(company) = &membership.company else { return };
    let task = Task { membership: &membership, company, roles: &roles };
    let mut listener = Listener::default();
    tokio::select! {
        result = listener.run(&task) => result.unwrap_or_else(|error| membership.inbox.fail(error)),
        () = task.keep_state() => {}
        () = task.leave() => {}
    }
    let announcing = membership.state.lock().outbox.as_ref().map(|it| it.announcing.clone());
    if let Some(announcing) = announcing.filter(|_| company.announcements.ensure_open().is_ok()) {
        timeout(2 * task.timing().unit, announcing.wait()).await.ok();
    }
    if listener.has_led {
        acknowledge(&company.announcements, listener.announced.take_all());
    }
    listener.own.iter().for_each(|own| acknowledge(own, listener.direct.take_all()));
    company.announcements.stop();
}

struct Task<'a> {
    membership: &'a Membership,
    company: &'a Company,
    roles: &'a Roles,
}

impl Task<'_> {
    fn timing(&self) -> Timing {
        Timing::of(&self.roles.network())
    }

    /// Locks the state directory for a leader, and unlocks it for a follower. It never returns.
    async fn keep_state(&self) {
        let Self { membership, company, .. } = self;
        let inbox = &membership.inbox;
        loop {
            let need = membership.state.lock().pool.state_need();
            let result = match need {
                StateNeed::Lock => self.lock_state().await,
                StateNeed::Unlock if inbox.lock_id().is_some() => inbox.unlock_state().await,
                _ if membership.term() > 0 && membership.lacks_state() => {
                    if inbox.is_state_free().await {
                        tracing::info!("{}: its state directory is free again", inbox.address());
                        membership.drive(|pool, now, it| pool.handle_state_free(now, it));
                    }
                    timeout(self.timing().unit, company.need_changed.notified()).await.ok();
                    continue;
                }
                _ => {
                    company.need_changed.notified().await;
                    continue;
                }
            };
            if result.is_err() {
                return pending().await;
            }
            // Only the directory's holder may use its id, or it would replace the holder.
            let id = inbox.lock_id();
            company.announcements.drive(|receiver, _| receiver.set_consumer(id));
            if need == StateNeed::Lock {
                membership.drive(|pool, now, receiver| pool.activate(now, receiver));
            }
        }
    }

    /// A consumer that is paused keeps its lock. The relays' receipts are enough to go on with.
    async fn lock_state(&self) -> Result<(), InboxError> {
        let inbox = &self.membership.inbox;
        let deadline = Instant::now() + self.timing().beat();
        loop {
            inbox.lock_state().await?;
            let Some(dir) = inbox.dir().filter(|_| inbox.lock_id().is_none()) else {
                return Ok(());
            };
            if deadline <= Instant::now() {
                let address = inbox.address();
                tracing::warn!(
                    "{address}: a consumer that does not answer has locked {dir:?}, so this one \
                     keeps its state in memory meanwhile"
                );
                return Ok(());
            }
            sleep(LOCK_POLL).await;
        }
    }

    /// Waits until the inbox stops, and then leaves the pool once the relays have its receipts. It
    /// returns if the others take too long to let it go.
    async fn leave(&self) {
        let Self { membership, company, .. } = self;
        membership.inbox.closed().await;
        membership.stop();
        let timing = self.timing();
        let receipts_taken = async {
            membership.inbox.finished().await;
            if membership.has_company() {
                ask_relays(&company.announcements, |it, by| (it.connected - by).is_empty()).await;
            }
        };
        timeout(timing.listen, receipts_taken).await.ok();
        membership.drive(|pool, now, _| pool.leave(now.tick));
        sleep(2 * timing.unit).await;
    }
}

/// Asks every connected relay a question, and waits until those that have answered are `enough`.
pub(super) async fn ask_relays(inbox: &Inbox, enough: impl Fn(&Presence, RelaySet) -> bool) {
    let asked_at = inbox.drive(|receiver, now| {
        receiver.ask_relays(now);
        now.tick
    });
    loop {
        let changed = inbox.presence_changed();
        let presence = inbox.presence();
        if enough(&presence, presence.answered_since(asked_at)) {
            return;
        }
        changed.await;
    }
}

#[derive(Default)]
struct Listener {
    /// Where others write to this consumer. One that stays alone never opens it.
    own: Option<Inbox>,
    pieces: Pieces,
    announced: Announcements,
    direct: DirectSignals,
    has_led: bool,
}

impl Listener {
    /// Runs until the consumer has left, or its agent has closed.
    async fn run(&mut self, task: &Task<'_>) -> Result<(), InboxError> {
        let Task { membership, company, roles } = task;
        let Company { announcements, .. } = company;
        loop {
            let awaited = membership.state.lock().awaited;
            if awaited.is_gone {
                return Ok(());
            }
            if awaited.replies && self.own.is_none() {
                let address = consumer_address(membership.inbox.address(), company.id);
                self.own = Some(open_inbox(roles, address, None).await?);
            }
            let own = self.own.as_ref();
            let changes = (
                announcements.changed(),
                announcements.presence_changed(),
                own.map(Inbox::changed),
                awaited.messages.then(|| membership.inbox.changed()),
                awaited.relays.then(|| membership.inbox.presence_changed()),
                awaited.room.then(|| roles.sender.room()),
            );
            // What was announced may decide what a relay's answer means, so it is read last.
            let presence = announcements.presence();
            let mut signals = Vec::new();
            while let Some(arrival) = announcements.try_recv()? {
                let signal = read(&mut self.pieces, &arrival);
                self.announced.add(now().tick, arrival, body_of(&signal));
                signals.extend(signal.map(|it| (Recipient::All, it)));
            }
            while let Some(arrival) = own.map(Inbox::try_recv).transpose()?.flatten() {
                let signal = read(&mut self.pieces, &arrival);
                self.direct.add(now().tick, arrival, body_of(&signal));
                signals.extend(signal.map(|it| (Recipient::One(company.id), it)));
            }
            membership.drive(|pool, now, receiver| {
                pool.handle_presence(now, presence, receiver);
                for (to, signal) in signals {
                    pool.handle_signal(now, to, signal, receiver);
                }
            });
            let leads = membership.term() > 0;
            self.has_led = leads || self.has_led && membership.inbox.ensure_open().is_err();
            let network = roles.network();
            let announced = self.announced.take_due(now().tick, Timing::of(&network));
            if leads {
                acknowledge(announcements, announced);
            }
            if let Some(own) = own {
                acknowledge(own, self.direct.take_due(now().tick, &network));
            }
            tokio::select! {
                () = changes.0 => {}
                () = changes.1 => {}
                () = if_any(changes.2) => {}
                () = if_any(changes.3) => {}
                () = if_any(changes.4) => {}
                () = if_any(changes.5) => {}
                () = company.changed.notified() => {}
                () = company.alarm.rung() => {}
            }
        }
    }
}

/// The signal that a message completes. The receiver lets no other agent's through.
fn read(pieces: &mut Pieces, arrival: &Arrival) -> Option<Signal> {
    let to = arrival.to();
    let signal = pieces.add(now().tick, arrival.payload().bytes());
    signal
        .inspect_err(|why| tracing::warn!("{to}: another consumer's signal is unreadable: {why}"))
        .ok()?
}

fn body_of(signal: &Option<Signal>) -> Option<&Body> {
    signal.as_ref().map(|signal| &signal.body)
}

fn acknowledge(inbox: &Inbox, signals: Vec<Arrival>) {
    signals.iter().for_each(|signal| drop(inbox.ack(signal)));
}

async fn if_any(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
