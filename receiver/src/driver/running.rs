//! One inbox's receiver behind a lock, on the real clock, and the tasks that each call wakes.

use std::{mem, path::PathBuf, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{Address, Arrival, Flags, Frame, Now, RelayIndex, RelaySet, Tick, Verdict};
use mirrornet_store::Store;
use mirrornet_transport::{Alarm, now};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
};

use super::{
    ReceiveOptions,
    disk::{Disk, ReadFailure},
    error::InboxError,
    turns::SendTurns,
};
use crate::{
    machine::Receiver,
    notice::{Notice, NoticeLog},
};

/// How long a verdict waits for others to share its sync and its receipt, if nobody is in a hurry.
const COMMIT_DELAY: Duration = Duration::from_millis(5);
/// The same for [unhurried](Flags::UNHURRIED) rounds in an inbox that is kept in memory, as replies
/// are. Their requests are acknowledged as these receipts come, so this paces both ends' commits.
const UNHURRIED_DELAY: Duration = Duration::from_millis(40);

/// What the application's handle, the links and the inbox's own task share.
///
/// An inbox first *stops*, after which the application cannot use it. It is *closed* once its state
/// is written and unlocked, and *finished* once it has unsubscribed from every connected relay.
#[derive(Debug)]
pub(super) struct RunningInbox {
    pub address: Address,
    pub dir: Option<PathBuf>,
    pub is_quiet: bool,
    /// The directory, while this consumer has its lock. It is held throughout a commit, and is
    /// taken before `state`.
    disk: Mutex<Option<Disk>>,
    state: Mutex<InboxState>,
    turns: Arc<SendTurns>,
    alarm: Alarm,
    /// It wakes those who wait for a message, or for the time.
    pub changed: Notify,
    /// It wakes those who follow its presence, or its commits.
    pub heard: Notify,
    caught_up: Notify,
    commit_wanted: Notify,
    /// It cuts `COMMIT_DELAY` short.
    hurry: Notify,
    written: watch::Sender<Written>,
    read_failure: ReadFailure,
}

#[derive(Debug)]
struct InboxState {
    receiver: Receiver,
    notices: NoticeLog,
    /// Why the application can no longer use the inbox.
    stopped: Option<InboxError>,
    unsubscribed: RelaySet,
    /// The id of the directory, while this consumer has its lock.
    holder: Option<u128>,
    /// Whether anyone waits in `caught_up`.
    awaits_catch_up: bool,
    committed_at: Tick,
    /// Whether the latest verdict was on an unhurried round.
    is_unhurried: bool,
}

/// How far the commits have got.
#[derive(Clone, Copy, Debug, Default)]
struct Written {
    epoch: u64,
    is_closed: bool,
    is_finished: bool,
}

impl RunningInbox {
    pub(super) fn new(
        address: Address,
        dir: Option<PathBuf>,
        options: &ReceiveOptions,
        turns: Arc<SendTurns>,
    ) -> Self {
        let mut receiver =
            Receiver::new(turns.network(), address.clone(), rand::random(), options.max_age);
        receiver.set_consumer(options.consumer);
        if dir.is_some() {
            receiver.stand_by(now());
        }
        let state = InboxState {
            receiver,
            notices: NoticeLog::default(),
            stopped: None,
            unsubscribed: RelaySet::EMPTY,
            holder: None,
            awaits_catch_up: false,
            committed_at: Tick::ZERO,
            is_unhurried: false,
        };
        Self {
            address,
            dir,
            is_quiet: options.is_quiet,
            disk: Mutex::default(),
            state: Mutex::new(state),
            turns,
            alarm: Alarm::default(),
            changed: Notify::new(),
            heard: Notify::new(),
            caught_up: Notify::new(),
            commit_wanted: Notify::new(),
            hurry: Notify::new(),
            written: watch::Sender::default(),
            read_failure: ReadFailure::default(),
        }
    }

    /// Calls the receiver, and then wakes whichever tasks that has made work for.
    pub(super) fn drive<T>(&self, call: impl FnOnce(&mut Receiver, Now) -> T) -> T {
        self.drive_state(|state, now| call(&mut state.receiver, now))
    }

    /// Like `drive`, for the application, which may not call an inbox that has stopped.
    pub(super) fn drive_if_open<T>(
        &self,
        call: impl FnOnce(&mut Receiver, Now) -> T,
    ) -> Result<T, InboxError> {
        let result = self.drive_state(|state, now| match &state.stopped {
            Some(error) => Err(error.clone()),
            None => Ok(call(&mut state.receiver, now)),
        });
        // A key that could not be looked up was taken to be unused.
        self.read_failure.get().map_or(result, |why| Err(InboxError::State(why.clone())))
    }

    /// Makes a call that leaves no work for any task.
    pub(super) fn inspect<T>(&self, call: impl FnOnce(&mut Receiver) -> T) -> T {
        call(&mut self.state.lock().receiver)
    }

    pub(super) async fn caught_up(&self) -> Result<(), InboxError> {
        loop {
            let progress = self.caught_up.notified();
            self.state.lock().awaits_catch_up = true;
            if self.drive_if_open(|receiver, _| receiver.poll_caught_up())? {
                return Ok(());
            }
            progress.await;
        }
    }

    pub(super) fn take_notices(&self) -> Vec<Notice> {
        self.state.lock().notices.kept.take()
    }

    /// The next frame for a relay. The last one of a closed inbox ends its subscription.
    pub(super) fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        let mut state = self.state.lock();
        if !state.subscribed().contains(relay) {
            return None;
        }
        let frame = state.receiver.poll_frame(relay);
        if frame.is_some() || !self.is_closed() {
            return frame;
        }
        state.unsubscribed.insert(relay);
        Some(Frame::Unsubscribe { inbox: self.address.inbox.clone() })
    }

    /// Whether a relay has been sent the last frame of the closed inbox.
    pub(super) fn has_unsubscribed(&self, relay: RelayIndex) -> bool {
        self.state.lock().unsubscribed.contains(relay)
    }

    /// Runs the receiver's timers, and never returns.
    pub(super) async fn run_timers(&self) {
        loop {
            self.drive(|receiver, now| receiver.handle_timeout(now));
            self.alarm.rung().await;
        }
    }

    /// Gives a message its verdict, and returns the epoch that will make that durable.
    pub(super) fn settle(&self, message: &Arrival, verdict: Verdict) -> Result<u64, InboxError> {
        self.drive_state(|state, now| {
            state.stopped.clone().map_or(Ok(()), Err)?;
            // A prompt receipt spares the relays a write, and a waiting sender that write's delay.
            // After a quiet spell, even an unhurried round has no others to wait for.
            state.is_unhurried = message.header().flags.has(Flags::UNHURRIED);
            let is_flowing =
                state.is_unhurried && now.tick < state.committed_at + 2 * UNHURRIED_DELAY;
            if !state.receiver.has_message() && !message.is_volatile() && !is_flowing {
                self.hurry.notify_one();
            }
            Ok(state.receiver.settle(now, message, verdict))
        })
    }

    /// The id of its directory, while it has the lock on that.
    pub(super) fn holder(&self) -> Option<u128> {
        self.state.lock().holder
    }

    /// Locks the directory of an inbox that stands by and reads it, unless another consumer has it.
    pub(super) async fn lock_state(self: &Arc<Self>) -> Result<(), InboxError> {
        let Some(dir) = self.dir.clone().filter(|_| self.holder().is_none()) else { return Ok(()) };
        let this = self.clone();
        let load = move || {
            let mut loaded = this.inspect(|receiver| receiver.blank());
            match Disk::open(&dir, &mut loaded, &this.read_failure)? {
                Some(disk) => this.replace_disk(Some(disk), loaded),
                None => Ok(()),
            }
        };
        spawn_blocking(load).await.unwrap_or(Err(InboxError::Closed))
    }

    /// Whether its directory could be locked just now.
    pub(super) async fn is_state_free(&self) -> bool {
        let Some(dir) = self.dir.clone() else { return false };
        spawn_blocking(move || Store::is_locked(&dir)).await.is_ok_and(|is_locked| !is_locked)
    }

    /// Writes and unlocks the directory of an inbox that stands by.
    pub(super) async fn unlock_state(self: &Arc<Self>) -> Result<(), InboxError> {
        let this = self.clone();
        let release = move || this.replace_disk(None, this.inspect(|receiver| receiver.blank()));
        spawn_blocking(release).await.unwrap_or(Err(InboxError::Closed))
    }

    fn replace_disk(&self, new: Option<Disk>, mut loaded: Receiver) -> Result<(), InboxError> {
        let disk = &mut *self.disk.lock();
        self.ensure_open()?;
        self.commit(disk.as_ref(), true)?;
        *disk = new;
        let epoch = self.drive_state(|state, _| {
            state.holder = disk.as_ref().map(|disk| disk.consumer);
            state.receiver.set_consumer(state.holder);
            state.receiver.replace_ledger(&mut loaded);
            if disk.is_some() {
                mem::swap(
                    &mut state.receiver.observations.dissent,
                    &mut loaded.observations.dissent,
                );
            }
            state.receiver.durable_epoch()
        });
        self.written.send_modify(|written| written.epoch = epoch);
        Ok(())
    }

    /// Commits off the async threads until the inbox stops or a write fails, and then unlocks its
    /// directory. With none, its commits succeed at once.
    pub(super) async fn run_commits(self: &Arc<Self>) -> Result<(), InboxError> {
        let is_in_memory = self.dir.is_none();
        loop {
            self.commit_wanted.notified().await;
            let is_unhurried = is_in_memory && self.state.lock().is_unhurried;
            let delay = if is_unhurried { UNHURRIED_DELAY } else { COMMIT_DELAY };
            tokio::time::timeout(delay, self.hurry.notified()).await.ok();
            let this = self.clone();
            let step = move || {
                let disk = &mut *this.disk.lock();
                // This is read first, so that the last commit has every verdict.
                let is_last = this.is_stopping();
                let result = this.commit(disk.as_ref(), is_last);
                let result = result.inspect_err(|why| this.fail(why.clone()));
                (is_last || result.is_err()).then(|| {
                    *disk = None;
                    result
                })
            };
            let end = if is_in_memory { Ok(step()) } else { spawn_blocking(step).await };
            if let Some(result) = end.unwrap_or(Some(Ok(()))) {
                return result;
            }
        }
    }

    fn commit(&self, disk: Option<&Disk>, is_last: bool) -> Result<(), InboxError> {
        let dissent =
            self.inspect(|receiver| receiver.observations.dissent.poll_write(now().tick, is_last));
        if let (Some(disk), Some(dissent)) = (disk, dissent) {
            disk.write_dissent(&dissent);
        }
        let Some(commit) = self.drive(|receiver, _| receiver.poll_commit()) else { return Ok(()) };
        if let Some(disk) = disk {
            disk.write(commit)?;
        }
        let epoch = self.drive_state(|state, now| {
            state.committed_at = now.tick;
            state.receiver.handle_commit();
            state.receiver.durable_epoch()
        });
        self.written.send_modify(|written| written.epoch = epoch);
        self.heard.notify_waiters();
        Ok(())
    }

    /// Waits until `epoch` is on disk, and fails if the inbox closes without it.
    pub(super) async fn durable(&self, epoch: u64) -> Result<(), InboxError> {
        let mut written = self.written.subscribe();
        self.hurry.notify_one();
        let ended = written.wait_for(|written| written.epoch >= epoch || written.is_closed);
        if ended.await.is_ok_and(|written| written.epoch >= epoch) {
            return Ok(());
        }
        self.ensure_open().and(Err(InboxError::Closed))
    }

    /// Waits until every verdict so far is on disk.
    pub(super) async fn flush(&self) -> Result<(), InboxError> {
        let epoch = self.inspect(|receiver| receiver.epoch());
        self.drive(|receiver, _| receiver.release_receipts());
        match self.durable(epoch).await {
            Err(InboxError::Closed) => Ok(()),
            result => result,
        }
    }

    pub(super) fn stop(&self) {
        self.drive(|receiver, _| receiver.release_receipts());
        self.fail(InboxError::Closed);
    }

    /// Stops the inbox. The first real failure stays its reason.
    pub(super) fn fail(&self, error: InboxError) {
        let stopped = &mut self.state.lock().stopped;
        if matches!(stopped, None | Some(InboxError::Closed)) {
            *stopped = Some(error);
        }
        self.announce_stop();
        self.hurry.notify_one();
    }

    pub(super) fn ensure_open(&self) -> Result<(), InboxError> {
        self.state.lock().stopped.clone().map_or(Ok(()), Err)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.state.lock().stopped.is_some()
    }

    /// The last commit has ended, so the links can send the inbox's last frames.
    pub(super) fn handle_closed(&self) {
        self.written.send_modify(|written| written.is_closed = true);
        let subscribed = self.state.lock().subscribed();
        self.turns.request(&self.address.inbox, subscribed);
    }

    pub(super) async fn closed(&self) {
        self.written.subscribe().wait_for(|written| written.is_closed).await.ok();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.written.borrow().is_closed
    }

    /// Says whether it is finished, and if so ends the waits for that.
    pub(super) fn poll_finished(&self) -> bool {
        let is_finished = self.is_closed() && self.state.lock().subscribed().is_empty();
        if is_finished {
            self.written.send_modify(|written| written.is_finished = true);
        }
        is_finished
    }

    pub(super) async fn finished(&self) {
        self.written.subscribe().wait_for(|written| written.is_finished).await.ok();
    }

    fn announce_stop(&self) {
        self.changed.notify_waiters();
        self.heard.notify_waiters();
        self.caught_up.notify_waiters();
        self.commit_wanted.notify_one();
    }

    fn drive_state<T>(&self, call: impl FnOnce(&mut InboxState, Now) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        let had_message = state.receiver.has_message();
        let wanted_commit = state.receiver.wants_commit();
        let had_frames = state.receiver.poll_wake();
        let result = call(&mut state, now);
        if let Some(why) = self.read_failure.get() {
            state.stopped = Some(InboxError::State(why.clone()));
            self.announce_stop();
        }
        if !had_message && state.receiver.has_message() {
            self.changed.notify_waiters();
        }
        if state.awaits_catch_up && state.receiver.poll_caught_up() {
            state.awaits_catch_up = false;
            self.caught_up.notify_waiters();
        }
        if !wanted_commit && state.receiver.wants_commit()
            || state.receiver.observations.dissent.is_urgent()
        {
            self.commit_wanted.notify_one();
        }
        let has_new_frames = state.receiver.poll_wake() - had_frames;
        if !has_new_frames.is_empty() {
            self.turns.request(&self.address.inbox, has_new_frames);
        }
        self.alarm.ring_by(state.receiver.poll_timeout());
        for notice in state.receiver.poll_notices().into_iter().filter(|_| !self.is_quiet) {
            state.notices.push(now.tick, &self.address, notice);
        }
        result
    }
}

impl InboxState {
    fn subscribed(&self) -> RelaySet {
        self.receiver.connected() - self.unsubscribed
    }
}
