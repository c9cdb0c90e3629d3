//! Sees what a sender has been given through before it closes.

use std::time::Duration;

use mirrornet_common::{LaneId, Tick};
use mirrornet_transport::now;
use tokio::time::sleep;

use super::{Driver, State};
use crate::{Unsent, lane::Lane};

/// How long the relays may store nothing before a program that is ending gives its messages up.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The same for one that was interrupted, or that cannot be kept waiting.
pub const BRIEF_PATIENCE: Duration = Duration::from_secs(3);
/// How often a closing sender looks at what it has left.
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Only supervised lanes take new messages.
    Draining,
    /// Nothing more is waited for.
    Drained,
    Closed,
}

impl Driver {
    /// Takes no more messages, waits for the outcome of each that was submitted, and then does as
    /// [`drain`](Self::drain) does for the sends that are left.
    pub async fn finish(&self) {
        self.enter(Phase::Draining);
        while self.has_submitted() {
            sleep(POLL).await;
        }
        self.drain(PATIENCE).await;
    }

    /// Takes no more messages, and waits until those that it has are stored, or until none has
    /// been for `patience`. After that nothing waits in [`finish`](Self::finish) either.
    pub async fn drain(&self, patience: Duration) {
        self.enter(Phase::Draining);
        self.flush(patience, |lane| !lane.options.supervised).await;
        self.enter(Phase::Drained);
    }

    /// Whether [`drain`](Self::drain) would have anything to wait for.
    pub fn has_unstored(&self) -> bool {
        self.state.lock().progress_at(|lane| !lane.options.supervised).is_some()
    }

    /// Fails every send that is still waiting, and saves the anchors. It blocks briefly. The error
    /// is for the submitted messages that failed unread, and is given once.
    pub fn close(&self) -> Result<(), Unsent> {
        self.enter(Phase::Closed);
        let mut state = self.state.lock();
        let State { outlets, desk } = &mut *state;
        let is_stored = |id: LaneId| {
            !outlets.iter_mut().any(|it| it.sender.lanes.get(&id).is_some_and(Lane::has_unstored))
        };
        let unsent = desk.callers.close_all(is_stored);
        drop(state);
        self.anchors.save();
        unsent.map_or(Ok(()), Err)
    }

    /// Waits until some lanes have all their messages stored, or have had none for `patience`.
    pub(super) async fn flush(&self, patience: Duration, lanes: impl Fn(&Lane) -> bool) {
        let began = self.state.lock().desk.clock.read(now()).tick;
        let is_worth_waiting = || {
            let mut state = self.state.lock();
            let now = state.desk.clock.read(now()).tick;
            state.progress_at(&lanes).is_some_and(|at| now.saturating_sub(at.max(began)) < patience)
        };
        while is_worth_waiting() {
            sleep(POLL).await;
        }
    }

    fn has_submitted(&self) -> bool {
        let state = self.state.lock();
        state.desk.phase < Phase::Drained && state.desk.callers.has_submitted()
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        state.desk.phase = state.desk.phase.max(phase);
        self.room.notify_waiters();
    }
}

impl State {
    /// When one of these lanes last had a round stored, unless none has more to store.
    fn progress_at(&mut self, lanes: impl Fn(&Lane) -> bool) -> Option<Tick> {
        let senders = self.outlets.iter_mut().map(|outlet| &outlet.sender);
        let progress = senders.flat_map(|sender| {
            let unstored = sender.lanes.values().filter(|lane| lanes(lane) && lane.has_unstored());
            unstored.map(|lane| sender.progress_of(lane))
        });
        progress.max().filter(|_| self.desk.phase < Phase::Drained)
    }
}
