//! Who waits on each message, and how its outcome reaches them.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use mirrornet_common::{Address, LaneId, MessageId};
use tokio::sync::oneshot;

use super::{
    busy::{BusyLanes, Recency},
    pending::{Pending, Resolution},
    unread::{Method, Unread},
};
use crate::{
    options::LaneOptions,
    outcome::{Outcome, Report, SendError, Unsent},
};

/// The callers of every lane.
#[derive(Debug, Default)]
pub(super) struct Callers {
    lanes: HashMap<LaneId, LaneCallers>,
    busy: BusyLanes,
    unread: Unread,
}

/// Who waits on each of a lane's messages, from number `first` on.
#[derive(Debug)]
struct LaneCallers {
    to: Address,
    first: u64,
    waiting: VecDeque<Option<(Method, oneshot::Sender<Resolution>)>>,
    open: bool,
    followed: bool,
    supervised: bool,
    place: Option<Recency>,
    /// Whether a later message of another lane has been sent, and so is the one to follow.
    superseded: bool,
}

impl Callers {
    /// Takes in a new lane, and returns the one that it must follow, if any is busy.
    pub(crate) fn open(
        &mut self,
        id: LaneId,
        to: Address,
        options: &LaneOptions,
    ) -> Option<LaneId> {
        let earlier = self.busy.latest(&to);
        let lane = LaneCallers {
            to,
            first: 0,
            waiting: VecDeque::new(),
            open: true,
            followed: options.is_followed(),
            supervised: options.supervised,
            place: None,
            superseded: false,
        };
        self.lanes.insert(id, lane);
        earlier
    }

    pub(crate) fn close(&mut self, id: LaneId) {
        self.lanes.entry(id).and_modify(|lane| lane.open = false);
        self.forget_if_done(id);
    }

    /// Takes in a message that an open lane has just been given.
    pub(crate) fn add(&mut self, id: MessageId, method: Method) -> Option<Pending> {
        let lane = self.lanes.get_mut(&id.lane.id)?;
        // Cover traffic may have taken numbers since the last message.
        if lane.waiting.is_empty() {
            lane.first = id.number;
        }
        lane.waiting.resize_with((id.number - lane.first) as usize, || None);
        if lane.followed {
            lane.place = Some(self.busy.move_to_end(&lane.to, id.lane.id, lane.place));
            lane.superseded = false;
        }
        let (pending, caller) = Pending::new(id);
        lane.waiting.push_back(Some((method, caller)));
        Some(pending)
    }

    /// A lane has a newly sent message. Returns its address, if later lanes are to follow that one.
    pub(crate) fn claim_anchor(&mut self, id: LaneId) -> Option<Address> {
        let lane = self.lanes.get(&id).filter(|lane| !lane.superseded)?;
        let to = lane.to.clone();
        let place = lane.place;
        while let Some(earlier) = place.and_then(|place| self.busy.pop_before(&to, place)) {
            self.lanes.entry(earlier).and_modify(|lane| {
                lane.place = None;
                lane.superseded = true;
            });
        }
        Some(to)
    }

    pub(crate) fn hand_out(&mut self, outcome: &Outcome) {
        let is_stored = outcome.result.as_ref().is_err_and(SendError::is_stored);
        self.end(outcome.lane, outcome.numbers.clone(), &outcome.result, is_stored);
    }

    /// Whether a submitted message that the agent answers for has no outcome yet.
    pub(crate) fn has_submitted(&self) -> bool {
        let lanes = self.lanes.values().filter(|lane| !lane.supervised);
        lanes.flat_map(|lane| &lane.waiting).flatten().any(|(method, _)| *method == Method::Submit)
    }

    /// Fails every message that has no outcome, and sums up the failures that nobody has read.
    pub(crate) fn close_all(
        &mut self,
        mut is_stored: impl FnMut(LaneId) -> bool,
    ) -> Option<Unsent> {
        let numbers = |lane: &LaneCallers| lane.first..lane.first + lane.waiting.len() as u64;
        let lanes: Vec<_> = self.lanes.iter().map(|(&id, lane)| (id, numbers(lane))).collect();
        for (id, numbers) in lanes {
            self.end(id, numbers, &Err(SendError::Closed), is_stored(id));
        }
        self.lanes.clear();
        self.unread.take()
    }

    fn end(
        &mut self,
        id: LaneId,
        numbers: Range<u64>,
        result: &Result<Report, SendError>,
        is_stored: bool,
    ) {
        let Some(lane) = self.lanes.get_mut(&id).filter(|_| !numbers.is_empty()) else { return };
        let range = (numbers.start - lane.first) as usize..(numbers.end - lane.first) as usize;
        let mut watch = |method| {
            let error = result.as_ref().err().filter(|_| !lane.supervised)?;
            let callers = lane.waiting.range(range.clone()).flatten();
            let count = callers.filter(|(used, _)| *used == method).count();
            Some(self.unread.add(&lane.to, error, method, count as u64))
        };
        let submitted = watch(Method::Submit);
        // A send that was given up has lost nothing if the relays hold its message.
        let sent = if is_stored { None } else { watch(Method::Send) };
        for (method, caller) in lane.waiting.range_mut(range).filter_map(Option::take) {
            let failure = if method == Method::Submit { &submitted } else { &sent };
            // A caller may have stopped waiting.
            caller.send((result.clone(), failure.clone())).ok();
        }
        while let Some(None) = lane.waiting.front() {
            lane.waiting.pop_front();
            lane.first += 1;
        }
        if lane.waiting.is_empty() {
            self.busy.remove(&lane.to, lane.place.take());
        }
        self.forget_if_done(id);
    }

    fn forget_if_done(&mut self, id: LaneId) {
        if self.lanes.get(&id).is_some_and(|lane| !lane.open && lane.waiting.is_empty()) {
            self.lanes.remove(&id);
        }
    }
}
