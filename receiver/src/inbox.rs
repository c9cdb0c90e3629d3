//! One open inbox: its receiver, run on the real clock and a real disk, and the handle to it.

mod disk;
mod guarded;

use std::{
    path::PathBuf,
    pin::Pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use mirrornet_common::{
    Address, Flags, Frame, Name, Now, RelayIndex, RelaySet, Tick, Timestamp, Verdict,
    guard::{Context, Tier},
};
use mirrornet_store::{Store, StoreError, StoreFault, StoreKind};
use mirrornet_transport::{Alarm, now};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
};

use self::disk::ReadFailure;
use crate::{Dissent, Driver, Message, Notice, Receiver, dissent, notice::Notices};

/// At most this many notices are logged in each such span. `take_notices` has the rest.
const LOG_LIMIT: (u64, Duration) = (50, Duration::from_secs(10));

/// How long a verdict waits for others to share its sync and its receipt, if nobody is in a hurry.
const COMMIT_DELAY: Duration = Duration::from_millis(5);

/// Which inbox to open, and on what terms.
#[derive(Clone, Debug, Default)]
pub struct InboxOptions {
    pub(crate) name: Option<Name>,
    max_age: Option<Duration>,
    attempts: Option<u32>,
    in_memory: bool,
    min_tier: Option<Tier>,
    context: Option<Context>,
}

impl InboxOptions {
    /// Receive at `agent/name`, rather than at the agent's own address.
    pub fn name(self, name: Name) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Treat a message as expired once it is older than this, whatever its time to live.
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age: Some(max_age), ..self }
    }

    /// Remember acknowledgements in memory only, with no directory, lock or sync. That stops
    /// replay only while the inbox is open, and for each sender's latest 250,000 lanes. So it suits
    /// a random name that is never used again, and a reader that knows a repeat when it sees one.
    #[doc(hidden)]
    pub fn in_memory(self) -> Self {
        Self { in_memory: true, ..self }
    }
}

/// Why an inbox cannot be opened or used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InboxError {
    #[error("another consumer is already receiving at {address}: it holds the lock on {dir:?}")]
    #[non_exhaustive]
    InUse { address: Address, dir: PathBuf },
    /// The state directory is damaged, full, unreadable, or another inbox's.
    #[error("the inbox's state cannot be used: {0}")]
    State(String),
    #[error("an agent can have at most {} inboxes open", crate::driver::MAX_INBOXES)]
    TooMany,
    #[error("that message came from another inbox")]
    WrongInbox,
    /// A schema or a check that the topology names for this agent is missing or unusable.
    #[error("{0}")]
    Guard(String),
    #[error(transparent)]
    Name(#[from] mirrornet_common::NameError),
    #[error("the inbox is closed")]
    Closed,
}

/// The messages for one address, before the guard has seen them. Dropping it leaves the
/// unacknowledged ones with the relays.
#[derive(Debug)]
pub struct Inbox(Arc<Shared>);

impl Inbox {
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Message, InboxError> {
        tokio::task::coop::consume_budget().await;
        loop {
            let arrival = self.0.arrival.notified();
            match self.try_recv()? {
                Some(message) => return Ok(message),
                None => arrival.await,
            }
        }
    }

    /// The next message, if there is one now.
    pub fn try_recv(&self) -> Result<Option<Message>, InboxError> {
        self.0.drive_open(|receiver, now| receiver.poll_message(now))
    }

    /// Says that a message has been dealt with. That takes effect whether or not the result is
    /// awaited; once it has been, the message cannot come again, even after a crash.
    pub fn ack(&self, message: &Message) -> Ack {
        self.settle(message, Verdict::Accepted)
    }

    /// Like [`ack`](Self::ack), but a sender that is still waiting is told that the message was
    /// rejected, and the first 255 bytes of `reason`, which relays can read unless the network is
    /// `sealed`.
    pub fn reject(&self, message: &Message, reason: &str) -> Ack {
        self.settle(message, Verdict::rejected(reason))
    }

    /// Holds back a sender's messages until [`resume`](Self::resume), but for the rest of a round
    /// that has begun to come. Other senders' go on.
    pub fn pause(&self, sender: &Name) {
        self.0.drive(|receiver, now| receiver.pause(now, sender));
    }

    pub fn resume(&self, sender: &Name) {
        self.0.drive(|receiver, now| receiver.resume(now, sender));
    }

    /// Waits until every message that the relays held when the inbox was opened has been received,
    /// settled or reported missing. The caller must go on receiving meanwhile.
    pub async fn caught_up(&self) -> Result<(), InboxError> {
        loop {
            let news = self.0.caught_up.notified();
            self.0.state.lock().awaits_catch_up = true;
            if self.0.drive_open(|receiver, _| receiver.poll_caught_up())? {
                return Ok(());
            }
            news.await;
        }
    }

    /// Whether a moment has come, by this machine's clock and a majority of relays. `None` means
    /// that they have yet to say. Their answers notify [`arrival`](Self::arrival).
    pub fn has_passed(&self, moment: SystemTime) -> Option<bool> {
        self.0.drive(|receiver, now| receiver.has_passed(now, moment.into()))
    }

    /// A time that has come by this machine's clock and a majority of relays, or 0.
    pub fn confirmed_time(&self) -> Timestamp {
        self.0.drive(|receiver, now| receiver.confirmed_time(now))
    }

    /// What has gone wrong since the last call. Notices are also logged, through `tracing`.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.0.state.lock().notices.take()
    }

    /// Each relay in a route set that has contradicted a majority since the inbox was opened.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.0.state.lock().receiver.dissent()
    }

    /// Stops receiving, as dropping it does, and waits until the acknowledgements are on disk and
    /// its state is unlocked. A waiting `recv` fails.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.0.stop();
        self.0.stopped().await;
        let stopped = self.0.state.lock().stopped.clone();
        stopped.filter(|error| !matches!(error, InboxError::Closed)).map_or(Ok(()), Err)
    }

    pub(crate) fn start(shared: Arc<Shared>, store: Option<Arc<Store>>) -> Self {
        tokio::spawn(shared.clone().run(store));
        Self(shared)
    }

    fn settle(&self, message: &Message, verdict: Verdict) -> Ack {
        let epoch = if *message.to() == self.0.address {
            self.0.drive_open(|receiver, _| {
                // A prompt receipt spares the relays a write, and a waiting sender that write's delay.
                if !receiver.has_message() && !message.origin.header.flags.has(Flags::VOLATILE) {
                    self.0.hurry.notify_one();
                }
                receiver.settle(message, verdict)
            })
        } else {
            Err(InboxError::WrongInbox)
        };
        Ack { inbox: self.0.clone(), epoch }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// An acknowledgement on its way to the disk. Awaiting it also waits for every earlier one.
#[derive(Debug)]
pub struct Ack {
    inbox: Arc<Shared>,
    epoch: Result<u64, InboxError>,
}

impl IntoFuture for Ack {
    type Output = Result<(), InboxError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.inbox.durable(self.epoch?).await })
    }
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub address: Address,
    pub in_memory: bool,
    dir: PathBuf,
    driver: Arc<Driver>,
    state: Mutex<State>,
    alarm: Alarm,
    arrival: Notify,
    caught_up: Notify,
    work: Notify,
    hurry: Notify,
    disk: watch::Sender<Disk>,
    read_failure: ReadFailure,
}

#[derive(Debug)]
struct State {
    receiver: Receiver,
    notices: Notices,
    /// When the current span of logging began, and how many notices and forgeries it has had.
    logged: (Tick, [u64; 2]),
    /// Why the application can no longer use the inbox.
    stopped: Option<InboxError>,
    unsubscribed: RelaySet,
    /// Whether anyone waits in `caught_up`.
    awaits_catch_up: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Disk {
    epoch: u64,
    closed: bool,
}

impl Shared {
    pub async fn open(
        driver: Arc<Driver>,
        address: Address,
        dir: PathBuf,
        options: InboxOptions,
    ) -> Result<(Arc<Self>, Option<Arc<Store>>), InboxError> {
        let open = move || {
            let read_failure = ReadFailure::default();
            let (receiver, store) = load(&driver, &address, &dir, &options, read_failure.clone())
                .map_err(|error| match error {
                StoreError { fault: StoreFault::Locked, .. } => {
                    InboxError::InUse { address: address.clone(), dir: dir.clone() }
                }
                error => InboxError::State(error.to_string()),
            })?;
            let notices = Notices::default();
            let unsubscribed = RelaySet::EMPTY;
            let state = State {
                receiver,
                notices,
                logged: (Tick::ZERO, [0; 2]),
                stopped: None,
                unsubscribed,
                awaits_catch_up: false,
            };
            let shared = Self {
                address,
                in_memory: options.in_memory,
                dir,
                driver,
                state: Mutex::new(state),
                alarm: Alarm::default(),
                arrival: Notify::new(),
                caught_up: Notify::new(),
                work: Notify::new(),
                hurry: Notify::new(),
                disk: watch::Sender::default(),
                read_failure,
            };
            Ok((Arc::new(shared), store))
        };
        spawn_blocking(open).await.unwrap_or(Err(InboxError::Closed))
    }

    /// Calls the receiver, then carries out whatever that made due.
    pub fn drive<T>(&self, call: impl FnOnce(&mut Receiver, Now) -> T) -> T {
        self.drive_state(|state, now| call(&mut state.receiver, now))
    }

    /// Hands over a relay's answer, which `has_passed` may have been waiting for.
    pub fn handle_answer(&self, relay: RelayIndex, answer: Frame) {
        self.drive(|receiver, now| receiver.handle_frame(now, relay, answer));
        self.arrival.notify_waiters();
    }

    /// The next frame for a relay. The last of a stopped inbox ends its subscription.
    pub fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        let mut state = self.state.lock();
        let subscribed = state.receiver.connected() - state.unsubscribed;
        subscribed.contains(relay).then_some(())?;
        state.receiver.poll_frame(relay).or_else(|| {
            self.is_closed().then(|| {
                state.unsubscribed.insert(relay);
                Frame::Unsubscribe { inbox: self.address.inbox.clone() }
            })
        })
    }

    pub async fn flush(&self) -> Result<(), InboxError> {
        let epoch = self.state.lock().receiver.epoch();
        self.drive(|receiver, _| receiver.release_receipts());
        match self.durable(epoch).await {
            Err(InboxError::Closed) => Ok(()),
            result => result,
        }
    }

    pub fn stop(&self) {
        self.drive(|receiver, _| receiver.release_receipts());
        self.fail(InboxError::Closed);
    }

    pub fn is_stopping(&self) -> bool {
        self.state.lock().stopped.is_some()
    }

    /// Waits until the state is written and unlocked.
    pub async fn stopped(&self) {
        self.disk.subscribe().wait_for(|disk| disk.closed).await.ok();
    }

    /// Whether its state is written and unlocked.
    pub fn is_closed(&self) -> bool {
        self.disk.borrow().closed
    }

    /// Whether it is stopped and has nothing more to say to any relay.
    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        self.is_closed() && (state.receiver.connected() - state.unsubscribed).is_empty()
    }

    fn fail(&self, error: InboxError) {
        let stopped = &mut self.state.lock().stopped;
        if matches!(stopped, None | Some(InboxError::Closed)) {
            *stopped = Some(error);
        }
        self.arrival.notify_waiters();
        self.caught_up.notify_waiters();
        self.work.notify_one();
        self.hurry.notify_one();
    }

    async fn durable(&self, epoch: u64) -> Result<(), InboxError> {
        let mut disk = self.disk.subscribe();
        self.hurry.notify_one();
        if disk.wait_for(|d| d.epoch >= epoch || d.closed).await.is_ok_and(|d| d.epoch >= epoch) {
            return Ok(());
        }
        Err(self.state.lock().stopped.clone().unwrap_or(InboxError::Closed))
    }

    /// Like `drive`, for the application, which may not call a stopped inbox.
    fn drive_open<T>(&self, call: impl FnOnce(&mut Receiver, Now) -> T) -> Result<T, InboxError> {
        self.drive_state(|state, now| match &state.stopped {
            Some(error) => Err(error.clone()),
            None => Ok(call(&mut state.receiver, now)),
        })
    }

    fn drive_state<T>(&self, call: impl FnOnce(&mut State, Now) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        let had_message = state.receiver.has_message();
        let wanted_commit = state.receiver.wants_commit();
        let woken = state.receiver.poll_wake();
        let result = call(&mut state, now);
        if let Some(why) = self.read_failure.get() {
            state.stopped = Some(InboxError::State(why.clone()));
            self.arrival.notify_waiters();
            self.caught_up.notify_waiters();
            self.work.notify_one();
        }
        if !had_message && state.receiver.has_message() {
            self.arrival.notify_waiters();
        }
        if state.awaits_catch_up && state.receiver.poll_caught_up() {
            state.awaits_catch_up = false;
            self.caught_up.notify_waiters();
        }
        if !wanted_commit && state.receiver.wants_commit()
            || state.receiver.dissent_record().is_urgent()
        {
            self.work.notify_one();
        }
        let newly_woken = state.receiver.poll_wake() - woken;
        if !newly_woken.is_empty() {
            self.driver.stir(&self.address.inbox, newly_woken);
        }
        self.alarm.ring_by(state.receiver.poll_timeout());
        for notice in state.receiver.poll_notices() {
            state.log(now.tick, &self.address, &notice);
            state.notices.push(notice);
        }
        result
    }

    /// Runs the timers and the commits until the inbox stops, then closes its state.
    async fn run(self: Arc<Self>, mut store: Option<Arc<Store>>) {
        let timers = async {
            loop {
                self.drive(|receiver, now| receiver.handle_timeout(now));
                self.alarm.rung().await;
            }
        };
        let commits = async {
            loop {
                self.work.notified().await;
                tokio::time::timeout(COMMIT_DELAY, self.hurry.notified()).await.ok();
                let this = self.clone();
                match spawn_blocking(move || this.commit_next(store)).await {
                    Ok(Some(open)) => store = open,
                    _ => return,
                }
            }
        };
        tokio::select! {
            () = timers => {}
            () = commits => {}
        }
        self.disk.send_modify(|disk| disk.closed = true);
        let up = self.state.lock().receiver.connected();
        self.driver.stir(&self.address.inbox, up);
        self.driver.retire(&self);
    }

    /// Writes what is due, and hands the store back unless the inbox has stopped. It blocks.
    fn commit_next(&self, store: Option<Arc<Store>>) -> Option<Option<Arc<Store>>> {
        let stopping = self.is_stopping();
        self.write_dissent(stopping);
        let Some(commit) = self.drive(|receiver, _| receiver.poll_commit()) else {
            return (!stopping).then_some(store);
        };
        // After a read has failed, a record may have been begun afresh over the one on disk.
        let failure =
            self.read_failure.get().cloned().or_else(|| {
                disk::write(store.as_ref()?, commit).err().map(|error| error.to_string())
            });
        if let Some(error) = failure.map(InboxError::State) {
            self.driver.note_failure(&error);
            self.fail(error);
            return None;
        }
        let epoch = self.drive(|receiver, _| {
            receiver.handle_commit();
            receiver.durable_epoch()
        });
        self.disk.send_modify(|disk| disk.epoch = epoch);
        (!stopping).then_some(store)
    }

    fn write_dissent(&self, last: bool) {
        let due = self.state.lock().receiver.dissent_record().poll_write(now().tick, last);
        if let Some(Err(error)) =
            due.filter(|_| !self.in_memory).map(|due| dissent::file::write(&self.dir, &due))
        {
            tracing::warn!("cannot write the record of dissent in {:?}: {error}", self.dir);
        }
    }
}

impl State {
    fn log(&mut self, now: Tick, address: &Address, notice: &Notice) {
        let (limit, span) = LOG_LIMIT;
        if self.logged.0 + span <= now {
            self.logged = (now, [0; 2]);
        }
        // No flood of lesser notices may hide a forgery.
        let grave = matches!(notice, Notice::Forged { .. });
        let count = &mut self.logged.1[usize::from(grave)];
        *count += 1;
        if *count <= limit {
            notice.log(address);
        } else if *count == limit + 1 {
            tracing::warn!("{address}: more notices follow, too fast to log");
        }
    }
}

/// Opens an inbox's state, or creates it, and gives a new receiver what it holds.
fn load(
    driver: &Driver,
    address: &Address,
    dir: &std::path::Path,
    options: &InboxOptions,
    read_failure: ReadFailure,
) -> Result<(Receiver, Option<Arc<Store>>), StoreError> {
    let mut receiver =
        Receiver::new(driver.network(), address.clone(), rand::random(), options.max_age);
    if options.in_memory {
        return Ok((receiver, None));
    }
    let owner = format!("inbox {address} of network {}", driver.network().id);
    let store = Arc::new(Store::open(dir, StoreKind::Ledger, &owner)?);
    *receiver.dissent_record() = dissent::file::open(dir, driver.network().id);
    disk::restore(&mut receiver, &store, read_failure)?;
    Ok((receiver, Some(store)))
}
