//! Who waits on each message, and how its outcome reaches them.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    ops::Range,
    sync::Arc,
};

use mirrornet_common::{Address, LaneId, MessageId, Predecessor};
use tokio::sync::oneshot;

use super::{
    busy::{BusyLanes, Recency},
    observer::{Observer, Untold},
    pending::{Pending, Resolution},
    unread::{Method, Unread},
};
use crate::{
    options::LaneOptions,
    outcome::{Outcome, Report, SendError, Unsent},
};

/// An unordered lane is replaced once this many of its outcomes lie behind one that has yet to come.
/// That bounds what one slow call keeps in memory, at 24 bytes for each.
const MAX_OVERTAKERS: usize = 8192;

/// The callers of every lane.
#[derive(Debug, Default)]
pub(super) struct Callers {
    lanes: BTreeMap<LaneId, LaneCallers>,
    busy: BusyLanes,
    /// The open unordered lanes to each address.
    unordered: HashMap<Address, Vec<LaneId>>,
    unread: Unread,
    untold: Vec<Untold>,
}

#[derive(Debug)]
enum Caller {
    Pending(Method, oneshot::Sender<Resolution>),
    Observer(Arc<dyn Observer>),
}

/// What the next message of an unordered lane must follow.
pub(super) enum Earlier {
    /// What the last one did.
    Same,
    /// All that this lane has been given.
    Lane(LaneId),
    Sent(Option<Predecessor>),
}

/// Who waits on each of a lane's messages, from number `first` on.
#[derive(Debug)]
struct LaneCallers {
    to: Address,
    first: u64,
    waiting: VecDeque<Option<Caller>>,
    /// How many of those places have a caller.
    count: usize,
    /// For an unordered lane, the anchor that its address has got since its last message.
    new_anchor: Option<Option<Predecessor>>,
    /// For an unordered lane, whether a message that it may be following has been lost.
    follows_lost: bool,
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
        if options.unordered {
            self.unordered.entry(to.clone()).or_default().push(id);
        }
        let lane = LaneCallers {
            to,
            first: 0,
            waiting: VecDeque::new(),
            count: 0,
            new_anchor: None,
            follows_lost: false,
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
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.open = false;
        if let Some(others) = self.unordered.get_mut(&lane.to) {
            others.retain(|&other| other != id);
            if others.is_empty() {
                self.unordered.remove(&lane.to);
            }
        }
        self.forget_if_done(id);
    }

    /// Takes in a message that an open lane has just been given.
    pub(crate) fn add(&mut self, id: MessageId, method: Method) -> Option<Pending> {
        let lane = self.lanes.get_mut(&id.lane.id)?;
        if lane.followed {
            lane.place = Some(self.busy.move_to_end(&lane.to, id.lane.id, lane.place));
            lane.superseded = false;
        }
        let (pending, caller) = Pending::new(id);
        lane.push(pending.id().number, Caller::Pending(method, caller));
        Some(pending)
    }

    /// The same for a message that was posted.
    pub(crate) fn add_observer(&mut self, id: &MessageId, observer: Arc<dyn Observer>) {
        if let Some(lane) = self.lanes.get_mut(&id.lane.id) {
            lane.push(id.number, Caller::Observer(observer));
        }
    }

    /// Forgets a posted message. Its observer is returned, to be dropped with no lock held.
    pub(crate) fn withdraw(&mut self, id: &MessageId) -> Option<Arc<dyn Observer>> {
        let lane = self.lanes.get_mut(&id.lane.id)?;
        let caller = lane.waiting.get_mut(id.number.checked_sub(lane.first)? as usize)?.take()?;
        lane.count -= 1;
        lane.trim();
        self.forget_if_done(id.lane.id);
        match caller {
            Caller::Observer(observer) => Some(observer),
            Caller::Pending(..) => None,
        }
    }

    /// What an unordered lane's next message must follow. `None` means that it needs a new lane.
    pub(crate) fn earlier_than_next(&mut self, id: LaneId) -> Option<Earlier> {
        let lane = self.lanes.get_mut(&id)?;
        (!lane.follows_lost && lane.waiting.len() - lane.count < MAX_OVERTAKERS).then(|| {
            let busy = self.busy.latest(&lane.to).map(Earlier::Lane);
            busy.or_else(|| lane.new_anchor.take().map(Earlier::Sent)).unwrap_or(Earlier::Same)
        })
    }

    pub(crate) fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    pub(crate) fn take_untold(&mut self) -> Vec<Untold> {
        mem::take(&mut self.untold)
    }

    /// A lane has a newly sent message. Returns its address, if later lanes are to follow that one.
    pub(crate) fn claim_anchor(
        &mut self,
        id: LaneId,
        anchor: Option<Predecessor>,
    ) -> Option<Address> {
        let lane = self.lanes.get(&id).filter(|lane| !lane.superseded)?;
        let to = lane.to.clone();
        let place = lane.place;
        while let Some(earlier) = place.and_then(|place| self.busy.pop_before(&to, place)) {
            self.lanes.entry(earlier).and_modify(|lane| {
                lane.place = None;
                lane.superseded = true;
            });
        }
        for &unordered in self.unordered.get(&to).into_iter().flatten() {
            self.lanes.entry(unordered).and_modify(|lane| lane.new_anchor = Some(anchor));
        }
        Some(to)
    }

    pub(crate) fn hand_out(&mut self, outcome: &Outcome) {
        let is_stored = outcome.result.as_ref().is_err_and(SendError::is_stored);
        if outcome.result.is_err() && !is_stored {
            let lost = self.lanes.get(&outcome.lane).filter(|lane| lane.followed);
            for &id in lost.and_then(|lane| self.unordered.get(&lane.to)).into_iter().flatten() {
                self.lanes.entry(id).and_modify(|lane| lane.follows_lost = true);
            }
        }
        self.end(outcome.lane, outcome.numbers.clone(), &outcome.result, is_stored);
    }

    /// Whether a submitted message that the agent answers for has no outcome yet.
    pub(crate) fn has_submitted(&self) -> bool {
        let lanes = self.lanes.values().filter(|lane| !lane.supervised);
        lanes.flat_map(|lane| &lane.waiting).flatten().any(|caller| caller.used(Method::Submit))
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
        // A posted message may have no observer, and so no place here.
        let place =
            |number: u64| (number.saturating_sub(lane.first) as usize).min(lane.waiting.len());
        let range = place(numbers.start)..place(numbers.end);
        let mut watch = |method| {
            let error = result.as_ref().err().filter(|_| !lane.supervised)?;
            let callers = lane.waiting.range(range.clone()).flatten();
            let count = callers.filter(|caller| caller.used(method)).count();
            Some(self.unread.add(&lane.to, error, method, count as u64))
        };
        let submitted = watch(Method::Submit);
        // A send that was given up has lost nothing if the relays hold its message.
        let sent = if is_stored { None } else { watch(Method::Send) };
        let mut observers = Vec::new();
        for caller in lane.waiting.range_mut(range).filter_map(Option::take) {
            lane.count -= 1;
            match caller {
                Caller::Observer(observer) => observers.push(observer),
                Caller::Pending(method, caller) => {
                    let failure = if method == Method::Submit { &submitted } else { &sent };
                    // A caller may have stopped waiting.
                    caller.send((result.clone(), failure.clone())).ok();
                }
            }
        }
        if !observers.is_empty() {
            self.untold.push(Untold { error: result.as_ref().err().cloned(), observers });
        }
        lane.trim();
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

impl LaneCallers {
    fn push(&mut self, number: u64, caller: Caller) {
        // Cover traffic and unobserved messages may have taken numbers since the last.
        if self.waiting.is_empty() {
            self.first = number;
        }
        self.waiting.resize_with((number - self.first) as usize, || None);
        self.waiting.push_back(Some(caller));
        self.count += 1;
    }

    fn trim(&mut self) {
        while let Some(None) = self.waiting.front() {
            self.waiting.pop_front();
            self.first += 1;
        }
    }
}

impl Caller {
    fn used(&self, method: Method) -> bool {
        matches!(self, Self::Pending(used, _) if *used == method)
    }
}
