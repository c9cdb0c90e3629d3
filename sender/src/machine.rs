//! The sender's state machine: taking messages in, and sending rounds out.
//! What it makes of the relays' answers is in `settle`.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Content, Frame, LaneId, LaneKey, Name, Network, Now, Predecessor, RelayIndex,
    RelaySet, RouteSets, Tick, protection::SigningIdentity,
};
use mirrornet_transport::Outage;

use crate::{
    LaneOptions, Outcome, SendError,
    batch::{Batch, BatchId, Round},
    lane::Lane,
    links::{Link, pick_carriers},
    proofs::Checked,
};

/// A lane takes no new message while callers wait on this much of it, nor does any while they
/// wait on the larger figure in all. Either can be passed by one message.
const LANE_BYTES: usize = 32 << 20;
const PINNED_BYTES: usize = 256 << 20;

/// The sending half of an agent. It has no sockets, clock or disk. After every call, its driver
/// drains `poll_outcome` and reads `poll_wake` and `poll_timeout`.
#[derive(Debug)]
pub struct Sender {
    pub(crate) network: Arc<Network>,
    /// The network's route sets, less a previous one that has been seen to lapse.
    pub(crate) sets: RouteSets,
    pub(crate) name: Name,
    pub(crate) lanes: BTreeMap<LaneId, Lane>,
    pub(crate) links: Vec<Link>,
    /// Lanes with something to cut. They take turns, a round each.
    pub(crate) uncut: VecDeque<LaneId>,
    /// Lanes that jitter or cover traffic is holding back, and until when.
    pub(crate) resting: BTreeSet<(Tick, LaneId)>,
    /// Every round still in memory, in the order it was cut.
    pub(crate) rounds: BTreeMap<u64, (BatchId, usize)>,
    pub(crate) next_order: u64,
    pub(crate) pinned: usize,
    /// Batches that nobody waits on, by the order of their first round, and their memory.
    pub(crate) backfill: BTreeMap<u64, BatchId>,
    pub(crate) backfill_bytes: usize,
    pub(crate) timers: BTreeSet<(Tick, BatchId)>,
    pub(crate) outcomes: VecDeque<Outcome>,
    pub(crate) woken: RelaySet,
    pub(crate) stored_bytes: u64,
    /// When a majority last stored a round of any lane.
    pub(crate) progress_at: Tick,
    pub(crate) identity: Option<SigningIdentity>,
    pub(crate) checked: Checked,
}

impl Sender {
    pub fn new(network: Arc<Network>, name: Name) -> Self {
        Self {
            links: network.relays.iter().map(|_| Link::default()).collect(),
            sets: network.sets(),
            network,
            name,
            lanes: BTreeMap::new(),
            uncut: VecDeque::new(),
            resting: BTreeSet::new(),
            rounds: BTreeMap::new(),
            next_order: 0,
            pinned: 0,
            backfill: BTreeMap::new(),
            backfill_bytes: 0,
            timers: BTreeSet::new(),
            outcomes: VecDeque::new(),
            woken: RelaySet::EMPTY,
            stored_bytes: 0,
            progress_at: Tick::ZERO,
            identity: None,
            checked: Checked::default(),
        }
    }

    /// Opens a lane whose first message is to follow `after`. `id` must be fresh and random.
    pub fn open_lane(
        &mut self,
        id: LaneId,
        to: Address,
        options: LaneOptions,
        after: Option<Predecessor>,
    ) -> Result<(), SendError> {
        let limits = &self.network.limits;
        let ttl = options.ttl.unwrap_or(limits.ttl);
        if !self.network.agents.contains(&to.agent) {
            return Err(SendError::UnknownAgent(to.agent));
        }
        if !(Duration::from_millis(1)..=limits.max_ttl).contains(&ttl) {
            return Err(SendError::BadTtl { limit: limits.max_ttl });
        }
        let mut lane = Lane::new(LaneKey { id, sender: self.name.clone() }, to, options, ttl);
        // A strict lane answers for its own messages only.
        lane.tail = after.filter(|_| !lane.options.strict);
        self.lanes.insert(id, lane);
        Ok(())
    }

    /// No more will be submitted on a lane. What was goes on.
    pub fn close_lane(&mut self, id: LaneId) {
        self.lanes.entry(id).and_modify(|lane| lane.closed = true);
        self.forget_if_done(id);
    }

    /// Whether a lane should be given another message now.
    pub fn has_room(&self, id: LaneId) -> bool {
        self.pinned < PINNED_BYTES && self.lanes.get(&id).is_none_or(|l| l.pinned < LANE_BYTES)
    }

    /// Queues a message and returns its number, which gets exactly one [`Outcome`].
    pub fn submit(&mut self, now: Now, id: LaneId, content: &Content) -> Result<u64, SendError> {
        let permitted = self.with_permit(now, id, content);
        let content = permitted.as_ref().unwrap_or(content);
        self.check_fits_slot(content)?;
        let lane = self.lanes.get_mut(&id).ok_or(SendError::Closed)?;
        let size = content.payload.bytes().len() as u64;
        let limit = self.network.limits.max_message;
        if size > limit {
            return Err(SendError::TooLarge { size, limit });
        }
        if lane.failed {
            return Err(SendError::LaneFailed);
        }
        if lane.unlisted {
            return Err(SendError::UnknownAgent(lane.to.agent.clone()));
        }
        let number = lane.next_number;
        lane.next_number += 1;
        let open = lane.batches.last_entry().map(|last| (*last.key(), last.into_mut()));
        let open = open.filter(|(first, batch)| first + u64::from(batch.count) == number);
        // A batch times out with its newest message, so it takes none that would keep its oldest
        // waiting much too long.
        let slack = lane.options.timeout / 16;
        let open = open.filter(|(_, batch)| now.tick.saturating_sub(batch.opened_at) <= slack);
        let open = open.filter(|_| self.network.cloak.cover.is_none());
        if let Some(cost) = open.and_then(|(_, batch)| batch.push(now.tick, content)) {
            lane.pinned += cost;
            self.pinned += cost;
            return Ok(number);
        }
        let batch = Batch::new(now.tick, content).padded(self.network.cloak);
        lane.pinned += batch.cost;
        self.pinned += batch.cost;
        lane.batches.insert(number, batch);
        if lane.behind.is_none() && !mem::replace(&mut lane.queued, true) {
            self.line_up(now.tick, id);
        }
        self.review(now, (id, number));
        Ok(number)
    }

    /// A relay has a new connection, and is sent every unsettled round again.
    pub fn handle_up(&mut self, relay: RelayIndex) {
        self.resend(relay, |_| true);
        (self.links[relay].up, self.links[relay].outage) = (true, None);
    }

    pub fn handle_down(&mut self, now: Now, relay: RelayIndex, outage: &Outage) {
        (self.links[relay].up, self.links[relay].outage) = (false, Some(outage.clone()));
        if outage.refusal.is_some() {
            self.review_all(now);
        }
    }

    pub(crate) fn review_all(&mut self, now: Now) {
        let waited_on: Vec<_> = self.timers.iter().map(|&(_, batch)| batch).collect();
        waited_on.into_iter().for_each(|batch| self.review(now, batch));
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.end_rests(now.tick);
        let due = self.timers.iter().take_while(|(at, _)| *at <= now.tick);
        for batch in due.map(|&(_, batch)| batch).collect::<Vec<_>>() {
            self.review(now, batch);
        }
        for relay in 0..self.links.len() {
            if self.links[relay].retry_at.take_if(|at| *at <= now.tick).is_some() {
                self.resend(relay, |round| (round.refused - round.awaiting).contains(relay));
            }
        }
    }

    /// The next frame for a link that can take more. A round is cut only here, at the last moment,
    /// so it holds whatever has gathered while the links were busy.
    pub fn poll_frame(&mut self, now: Now, relay: RelayIndex) -> Option<Frame> {
        self.sets = self.sets.at(now.wall);
        while self.sets.members().contains(relay) && self.links[relay].has_room() {
            let link = &mut self.links[relay];
            let Some((&order, &((lane, first), part))) = self.rounds.range(link.cursor..).next()
            else {
                self.cut(now)?;
                continue;
            };
            link.cursor = order + 1;
            let batch = self.lanes.get_mut(&lane)?.batches.get_mut(&first)?;
            let round = &mut batch.rounds[part];
            let expired = round.vote.header.expires_at <= now.wall;
            if !(expired || round.sent.contains(relay) || batch.receipts.is_complete_at(relay)) {
                link.occupy(relay, round);
                let carries = round.carriers.contains(relay);
                let vote = if carries { round.vote.clone() } else { round.vote.witnessed() };
                return Some(Frame::Put(vote));
            }
        }
        None
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    /// The links that may have something new to send.
    pub fn poll_wake(&mut self) -> RelaySet {
        mem::take(&mut self.woken)
    }

    pub fn poll_timeout(&self) -> Option<Tick> {
        let retries = self.links.iter().filter_map(|link| link.retry_at);
        let rest = self.resting.first().map(|&(at, _)| at);
        retries.chain(rest).chain(self.timers.first().map(|&(at, _)| at)).min()
    }

    /// How many bytes of bodies a majority has stored so far, for showing progress.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// Cuts one round, if a lane has messages waiting and a majority of links has caught up.
    fn cut(&mut self, now: Now) -> Option<()> {
        let (id, carriers) = self.next_turn()?;
        self.fill_slot(now, id);
        let lag = self.lag(now);
        let Some(lane) = self.lanes.get_mut(&id) else { return Some(()) };
        match lane.cut(&self.network, self.identity.as_mut(), now, lag) {
            Some((first, Some(vote), batch)) => {
                self.rounds.insert(self.next_order, ((id, first), batch.rounds.len()));
                batch.rounds.push(Round::new(self.next_order, vote, carriers));
                self.next_order += 1;
                self.woken = self.sets.members();
                self.review(now, (id, first));
            }
            Some((first, None, _)) => {
                let gone = SendError::UnknownAgent(lane.to.agent.clone());
                self.fail_batch(now.tick, (id, first), gone);
            }
            None => {}
        }
        self.line_up_again(now.tick, id);
        self.release_followers(now.tick, id);
        Some(())
    }

    /// The first lane in line whose next round the links have room for, and that round's carriers.
    fn next_turn(&mut self) -> Option<(LaneId, RelaySet)> {
        self.uncut.front()?;
        let newest = self.rounds.last_key_value().map(|(&order, _)| order);
        let carriers = |has_room: fn(&Link) -> bool| {
            let caught_up = |link: &Link| has_room(link) && newest < Some(link.cursor);
            let ready = (0..self.links.len()).filter(|&relay| caught_up(&self.links[relay]));
            pick_carriers(self.sets, ready.collect(), self.next_order)
        };
        let (at, carriers) = carriers(Link::has_room_for_bulk).map(|c| (0, c)).or_else(|| {
            let carriers = carriers(Link::has_room)?;
            let is_light = |id| self.lanes.get(id).is_none_or(Lane::is_light);
            Some((self.uncut.iter().position(is_light)?, carriers))
        })?;
        Some((self.uncut.remove(at)?, carriers))
    }

    /// Makes the rounds that `again` picks due for a relay once more.
    fn resend(&mut self, relay: RelayIndex, again: impl Fn(&Round) -> bool) {
        let link = &mut self.links[relay];
        let batches = self.lanes.values_mut().flat_map(|lane| lane.batches.values_mut());
        for round in batches.flat_map(|batch| &mut batch.rounds).filter(|round| again(round)) {
            link.vacate(relay, round);
            round.sent.remove(relay);
        }
        link.cursor = 0;
        self.woken.insert(relay);
    }

    /// Room has come free in the links' windows.
    pub(crate) fn wake_if_waiting(&mut self) {
        let newest = self.rounds.last_key_value().map(|(&order, _)| order);
        for (relay, link) in self.links.iter().enumerate() {
            if link.has_room() && (!self.uncut.is_empty() || newest >= Some(link.cursor)) {
                self.woken.insert(relay);
            }
        }
    }

    /// When a lane last made progress. One that waits for another shares in any lane's.
    pub(crate) fn progress_of(&self, lane: &Lane) -> Tick {
        lane.behind.map_or(lane.progress_at, |_| lane.progress_at.max(self.progress_at))
    }
}
