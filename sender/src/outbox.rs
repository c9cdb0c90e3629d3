//! The mail for the agents of one home, from submission to receipt.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use mirrornet_common::{
    Content, Frame, LaneId, Network, Now, PublicKey, Receipt, RelayIndex, RelaySet, RoundId,
    RouteSets, Tick, Verdict,
    frame::Reason,
    protection::{Purge, SigningIdentity},
};
use rand::RngExt;

use crate::{
    batch::BatchId,
    budget::Budget,
    gathering::Gathering,
    lane::LaneState,
    lanes::{LaneEntry, Lanes},
    links::{Link, Links},
    options::Wait,
    outcome::{Outcome, Report, SendError},
    progress::{BatchView, Progress},
    proofs::CheckedReceipts,
    queue::Queue,
    renumbering::Renumbering,
    round::Round,
    timers::Timers,
    turns::{Turn, Turns},
    window::Window,
};

/// What the outboxes of one sender have in common.
#[derive(Debug, Default)]
pub(crate) struct Context {
    pub links: Links,
    pub identity: Option<SigningIdentity>,
    pub outcomes: VecDeque<Outcome>,
    pub gathering: Gathering,
    pub rounds_cut: u64,
    /// How many bytes of bodies a majority has stored.
    pub stored_bytes: u64,
    /// Whether a lane that was full may have room again.
    pub has_new_room: bool,
}

#[derive(Debug)]
pub(crate) struct Outbox {
    network: Arc<Network>,
    /// The network's route sets, less a previous one that has been seen to lapse.
    sets: RouteSets,
    lanes: Lanes,
    turns: Turns,
    queue: Queue,
    /// One for each relay, by its index.
    windows: Vec<Window>,
    timers: Timers,
    budget: Budget,
    checked: CheckedReceipts,
}

/// A lane on its way from one outbox to another.
pub(crate) struct MovingLane {
    pub entry: LaneEntry,
    turn: Option<Turn>,
    /// The network by whose indices its rounds name relays.
    network: Arc<Network>,
}

impl Outbox {
    pub(crate) fn new(network: Arc<Network>) -> Self {
        Self {
            sets: network.sets(),
            queue: Queue::new(network.relays.len()),
            windows: vec![Window::default(); network.relays.len()],
            network,
            lanes: Lanes::default(),
            turns: Turns::default(),
            timers: Timers::default(),
            budget: Budget::default(),
            checked: CheckedReceipts::default(),
        }
    }

    pub(crate) fn network(&self) -> &Arc<Network> {
        &self.network
    }

    pub(crate) fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    pub(crate) fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    /// Whether anything may still have to be sent. Cover traffic is mail too.
    pub(crate) fn has_mail(&self) -> bool {
        !self.budget.is_empty() || !self.turns.is_empty()
    }

    pub(crate) fn has_room_for_call(&self, bytes: usize) -> bool {
        self.budget.has_room_for_call(bytes)
    }

    pub(crate) fn has_room(&self, id: LaneId) -> bool {
        self.budget.has_room() && self.lanes.get(id).is_none_or(LaneState::has_room)
    }

    pub(crate) fn open_lane(&mut self, lane: LaneState) {
        self.lanes.insert(lane);
    }

    pub(crate) fn close_lane(&mut self, id: LaneId) {
        self.lanes.close(id);
    }

    pub(crate) fn follow(&mut self, cx: &mut Context, now: Tick, id: LaneId, earlier: LaneId) {
        if self.lanes.follow(id, earlier).is_some() {
            self.release_followers(cx, now, earlier);
        }
    }

    pub(crate) fn submit(
        &mut self,
        cx: &mut Context,
        now: Now,
        id: LaneId,
        content: &Content,
    ) -> Result<u64, SendError> {
        let lane = self.lanes.get_mut(id).ok_or(SendError::Closed)?;
        let lag = content.reply_to.as_ref().map(|_| cx.links.lag(&self.network, now));
        let identity = cx.identity.as_ref();
        let submitted =
            lane.submit(now, &self.network, identity, content, lag.unwrap_or_default())?;
        self.budget.add_pending(submitted.cost);
        if lane.options().unhurried {
            cx.gathering.add(now.tick, submitted.opens_batch.then_some(id));
        } else if submitted.opens_batch {
            self.give_turn(cx, now.tick, id);
        }
        if submitted.opens_batch {
            self.review(cx, now, (id, submitted.number));
        }
        Ok(submitted.number)
    }

    /// Gives a message up, and lets go of its batch if no other there is waited for. Says whether
    /// the message may have left.
    pub(crate) fn withdraw(
        &mut self,
        cx: &mut Context,
        now: Tick,
        id: LaneId,
        number: u64,
    ) -> bool {
        let first = self.lanes.get_mut(id).and_then(|lane| lane.withdraw(number));
        let Some(id) = first.map(|first| (id, first)) else { return true };
        let Some(batch) = self.lanes.batch_mut(id) else { return true };
        let has_left = !batch.rounds().is_empty();
        let is_owed = batch.is_owed_to_a_carrier();
        if batch.is_wholly_reported() {
            self.finish(cx, id, &Err(SendError::Closed));
            // A round that is decided without its body would hold up its lane at the receiver.
            if !is_owed {
                self.release(cx, now, id);
            }
        }
        has_left
    }

    /// The next frame for a link that can take more. A round is cut only here, at the last moment,
    /// so it holds whatever has gathered while the links were busy.
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context,
        now: Now,
        key: PublicKey,
    ) -> Option<Frame> {
        self.sets = self.sets.at(now.wall);
        let relay = self.network.index_of(key).filter(|&it| self.sets.members().contains(it))?;
        cx.links.by_key(key).filter(|link| link.is_up())?;
        while self.windows[relay].has_room_for_small() {
            let Some((id, part)) = self.queue.advance(relay) else {
                self.cut(cx, now)?;
                continue;
            };
            let batch = self.lanes.batch_mut(id)?;
            if !batch.receipts.is_complete_at(relay)
                && let Some(vote) =
                    batch.rounds_mut()[part].send(now.wall, relay, key, &mut self.windows[relay])
            {
                return Some(Frame::Put(vote));
            }
        }
        None
    }

    pub(crate) fn poll_wake(&mut self) -> Option<PublicKey> {
        self.queue.pop_woken().map(|relay| self.network.relay_keys[relay])
    }

    pub(crate) fn poll_timeout(&self) -> Option<Tick> {
        self.turns.next_due().into_iter().chain(self.timers.next()).min()
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context, now: Now) {
        if self.turns.end_delays(now.tick) {
            self.queue.wake(self.sets.members());
        }
        self.review_due(cx, now, now.tick);
    }

    /// A relay has stored a round, or has refused it.
    pub(crate) fn handle_answer(
        &mut self,
        cx: &mut Context,
        now: Now,
        key: PublicKey,
        round: &RoundId,
        refusal: Option<Reason>,
    ) -> Option<()> {
        let relay = self.network.index_of(key)?;
        let id = (round.first.lane.id, round.first.number);
        let part = usize::from(round.part);
        let round = self.lanes.batch_mut(id)?.rounds_mut().get_mut(part)?;
        // An answer counts only for a round that the relay has been sent, and only once.
        round.awaited().contains(relay).then_some(())?;
        if round.resend_if_outdated(relay, &mut self.windows[relay]) {
            self.queue.rewind(RelaySet::only(relay));
        } else if let Some(reason) = refusal {
            cx.links.note_refusal(now.tick, key, reason.code);
            round.note_refused(relay, &mut self.windows[relay], reason);
        } else {
            self.note_stored(cx, now.tick, relay, id, part..part + 1);
        }
        self.review(cx, now, id);
        Some(())
    }

    pub(crate) fn handle_receipt(
        &mut self,
        cx: &mut Context,
        now: Now,
        key: PublicKey,
        receipt: &Receipt,
    ) -> Option<()> {
        self.count_receipt(cx, now, key, receipt, None)
    }

    /// A purge counts as the receipts that would reject its messages, if its own signature is good.
    pub(crate) fn handle_purge(
        &mut self,
        cx: &mut Context,
        now: Now,
        key: PublicKey,
        purge: &Arc<Purge>,
    ) {
        for receipt in purge.receipts() {
            self.count_receipt(cx, now, key, &receipt, Some(purge));
        }
    }

    fn count_receipt(
        &mut self,
        cx: &mut Context,
        now: Now,
        key: PublicKey,
        receipt: &Receipt,
        purge: Option<&Arc<Purge>>,
    ) -> Option<()> {
        self.sets = self.sets.at(now.wall);
        let relay = self.network.index_of(key)?;
        let Receipt { lane: lane_key, to, numbers, .. } = receipt;
        let lane =
            self.lanes.get_mut(lane_key.id).filter(|it| it.key() == lane_key && it.to() == to)?;
        let waits_for_all = lane.options().wait == Wait::All;
        let touched = lane.touched_by(receipt);
        let identity = cx.identity.as_ref();
        let verdict = match purge {
            Some(purge) => {
                self.checked.believe_purge(&self.network, relay, purge, lane, &touched)?;
                Some(receipt.verdict.clone())
            }
            None => self.checked.believe(&self.network, identity, relay, receipt, lane, &touched),
        };
        for first in touched {
            let id = (lane_key.id, first);
            let Some(batch) = self.lanes.batch_mut(id) else { continue };
            let len = batch.count() as usize;
            let within = |number: u64| number.saturating_sub(first).min(len as u64) as usize;
            let range = within(numbers.start)..within(numbers.end);
            let settled = batch.receipts.count(self.sets, relay, len, range, verdict.as_ref());
            if batch.receipts.is_complete_at(relay) {
                let parts = 0..batch.rounds().len();
                self.note_stored(cx, now.tick, relay, id, parts);
            }
            for run in settled {
                let result = match (verdict.as_ref()?, purge) {
                    (_, Some(purge)) => Err(SendError::Purged(purge.by().clone())),
                    (Verdict::Accepted, _) if waits_for_all => continue,
                    (Verdict::Accepted, _) => Ok(self.view(cx, now, id)?.report(true)),
                    (Verdict::Rejected(reason), _) => Err(SendError::Rejected(
                        self.network.reason_for(&lane_key.sender, &to.agent, reason),
                    )),
                    (Verdict::Expired, _) => Err(SendError::Expired),
                };
                self.lanes.get_mut(id.0)?.report(first, run, &result, &mut cx.outcomes);
            }
            self.review(cx, now, id);
        }
        Some(())
    }

    /// Makes the rounds that `again` picks due for a relay once more.
    pub(crate) fn resend(&mut self, key: PublicKey, again: impl Fn(&Round, RelayIndex) -> bool) {
        let Some(relay) = self.network.index_of(key) else { return };
        let window = &mut self.windows[relay];
        let rounds = self.lanes.batches_mut().flat_map(|batch| batch.rounds_mut());
        rounds.filter(|round| again(round, relay)).for_each(|round| round.resend(relay, window));
        self.queue.rewind(RelaySet::only(relay));
    }

    pub(crate) fn handle_new_keys(&mut self) {
        self.lanes.iter_mut().for_each(LaneState::handle_new_keys);
        self.recheck_receipts();
    }

    /// Asks again for the receipts that failed their check, since they may pass with other keys.
    fn recheck_receipts(&mut self) {
        self.checked = CheckedReceipts::default();
        for batch in self.lanes.batches_mut() {
            self.queue.rewind(batch.lift_doubt());
        }
    }

    /// Reviews each batch whose timer runs out by `until`.
    pub(crate) fn review_due(&mut self, cx: &mut Context, now: Now, until: Tick) {
        for id in self.timers.due_by(until) {
            self.review(cx, now, id);
        }
    }

    /// Fails a lane, with its messages from a number on. No more of them is sent, or sent again.
    pub(crate) fn fail_from(&mut self, cx: &mut Context, now: Tick, (id, number): BatchId) {
        let Some(lane) = self.lanes.get_mut(id) else { return };
        lane.fail();
        let later: Vec<_> = lane.batches_from(number).map(|(first, _)| first).collect();
        for first in later {
            self.finish(cx, (id, first), &Err(SendError::LaneFailed));
            self.release(cx, now, (id, first));
        }
    }

    pub(crate) fn into_lanes(self) -> impl Iterator<Item = MovingLane> {
        self.lanes.into_entries().map(move |entry| MovingLane {
            turn: self.turns.get(entry.lane.id()),
            network: self.network.clone(),
            entry,
        })
    }

    /// Takes in lanes that ran on other networks. What a relay that has left said is forgotten, one
    /// that has joined is given every unsettled round, and the sends that are waiting are judged by
    /// this outbox's current set.
    pub(crate) fn adopt(&mut self, cx: &mut Context, now: Now, lanes: Vec<MovingLane>) {
        self.sets = self.sets.at(now.wall);
        let mut batches = Vec::new();
        for MovingLane { mut entry, turn, network } in lanes {
            let lane = &mut entry.lane;
            let renumbering = Renumbering::new(&network, &self.network);
            cx.stored_bytes -= lane.bytes_stored_by(network.quorum);
            lane.renumber(now.tick, &self.network, self.sets, &renumbering, &mut self.windows);
            cx.stored_bytes += lane.bytes_stored_by(self.network.quorum);
            // A relay that joins was never meant to see the mail of an agent that has left.
            let is_orphaned = lane.is_unlisted() && !renumbering.joined().is_empty();
            for (first, batch) in lane.batches_from(0) {
                let id = (lane.id(), first);
                self.budget.add_pending(batch.cost());
                if !batch.is_pending() {
                    self.budget.move_to_backfill(id, batch);
                }
                for (part, round) in batch.rounds().iter().enumerate() {
                    self.queue.insert(round.order(), id, part);
                }
                batches.push((id, is_orphaned));
            }
            turn.map(|turn| self.turns.insert(now.tick, lane.id(), turn));
            self.lanes.insert_entry(entry);
        }
        self.queue.wake(self.sets.members());
        self.recheck_receipts();
        for &(id, is_orphaned) in &batches {
            let Some(view) = self.view(cx, now, id) else { continue };
            if is_orphaned {
                let error = SendError::UnknownAgent(view.lane.to().agent.clone());
                self.fail(cx, now.tick, id, error);
            } else if view.lacks_carriers() {
                let error = SendError::NoQuorum(view.report(false));
                self.fail(cx, now.tick, id, error);
            }
        }
        batches.into_iter().for_each(|(id, _)| self.review(cx, now, id));
    }

    /// Cuts one round, if a lane has its turn and a majority of links has caught up.
    fn cut(&mut self, cx: &mut Context, now: Now) -> Option<()> {
        let (id, carriers) = self.take_turn(&cx.links)?;
        let has_room = self.has_room(id);
        let lag = cx.links.lag(&self.network, now);
        if let Some(lane) = self.lanes.get_mut(id) {
            let needs_cover = self.network.cloak.cover.is_some() && lane.next_uncut().is_none();
            if needs_cover && has_room && lane.is_open() {
                self.budget.add_pending(lane.submit_cover(now.tick, &self.network));
            }
            match lane.cut(now, &self.network, cx.identity.as_mut(), lag) {
                Some((first, Some(cut))) => {
                    let mut round = Round::new(cx.rounds_cut, cut, carriers);
                    round.deal(&self.network, self.sets);
                    let part = lane.batch_mut(first)?.add_round(round);
                    self.queue.insert(cx.rounds_cut, (id, first), part);
                    self.queue.wake(self.sets.members());
                    cx.rounds_cut += 1;
                    self.review(cx, now, (id, first));
                }
                Some((first, None)) => {
                    let error = SendError::UnknownAgent(lane.to().agent.clone());
                    self.fail(cx, now.tick, (id, first), error);
                }
                None => {}
            }
        }
        self.give_next_turn(cx, now.tick, id);
        self.release_followers(cx, now.tick, id);
        Some(())
    }

    /// The first ready lane whose next round the links have room for, and that round's carriers.
    fn take_turn(&mut self, links: &Links) -> Option<(LaneId, RelaySet)> {
        self.turns.has_ready().then_some(())?;
        let carriers = |has_room: fn(Window) -> bool| {
            self.queue.pick_carriers(self.sets, self.with_room(links, has_room))
        };
        if let Some(carriers) = carriers(Window::has_room_for_large) {
            return Some((self.turns.take(|_| true)?, carriers));
        }
        let carriers = carriers(Window::has_room_for_small)?;
        let is_small = |id| self.lanes.get(id).is_none_or(LaneState::is_next_small);
        Some((self.turns.take(is_small)?, carriers))
    }

    /// The relays that are connected, and whose windows pass a test.
    fn with_room(&self, links: &Links, has_room: fn(Window) -> bool) -> RelaySet {
        let connected = links.matching(&self.network, Link::is_up);
        connected.iter().filter(|&relay| has_room(self.windows[relay])).collect()
    }

    /// Sees that a lane has a turn, if it has something to cut and waits for no other.
    pub(crate) fn give_turn(&mut self, cx: &mut Context, now: Tick, id: LaneId) {
        if !self.lanes.is_behind(id)
            && self.lanes.get(id).is_some_and(|lane| lane.next_uncut().is_some())
            && self.turns.join(now, id, self.jitter(cx))
        {
            self.queue.wake(self.sets.members());
        }
    }

    /// Gives a lane that has just had its turn another, if it will want one.
    fn give_next_turn(&mut self, cx: &mut Context, now: Tick, id: LaneId) {
        let cloak = self.network.cloak;
        let wants_turn = |lane: &LaneState| {
            lane.next_uncut().is_some() || (cloak.cover.is_some() && lane.is_open())
        };
        match cloak.cover {
            _ if !self.lanes.get(id).is_some_and(wants_turn) => self.turns.leave(id),
            None => self.turns.repeat(id),
            Some(interval) => {
                if self.turns.next_slot(now, id, interval, cloak.jitter, self.jitter(cx)) {
                    self.queue.wake(self.sets.members());
                }
            }
        }
    }

    fn jitter(&self, cx: &mut Context) -> Duration {
        let most = self.network.cloak.jitter;
        let identity = cx.identity.as_mut().filter(|_| !most.is_zero());
        identity.map_or(Duration::ZERO, |own| own.rng().random_range(Duration::ZERO..=most))
    }

    fn release_followers(&mut self, cx: &mut Context, now: Tick, id: LaneId) {
        for follower in self.lanes.release_followers(id) {
            self.give_turn(cx, now, follower);
        }
    }

    fn note_stored(
        &mut self,
        cx: &mut Context,
        now: Tick,
        relay: RelayIndex,
        id: BatchId,
        parts: Range<usize>,
    ) {
        let Some(batch) = self.lanes.batch_mut(id) else { return };
        if batch.rounds()[parts.clone()].iter().any(|round| round.refused().contains(relay)) {
            cx.links.note_recovery(self.network.relay_keys[relay]);
        }
        let window = &mut self.windows[relay];
        if let Some(bytes) = batch.note_stored(now, self.network.quorum, relay, window, parts) {
            cx.stored_bytes += bytes;
            self.lanes.note_progress(now, id.0);
        }
    }

    /// Reports a batch if its time has come, and on a strict lane those that waited for it.
    fn review(&mut self, cx: &mut Context, now: Now, (id, mut first): BatchId) {
        self.review_one(cx, now, (id, first));
        while let Some(next) = self.lanes.get(id).and_then(|lane| lane.held_up_by(first)) {
            first = next;
            self.review_one(cx, now, (id, first));
        }
    }

    /// Reports one batch if its time has come, and lets go of what is no longer needed.
    fn review_one(&mut self, cx: &mut Context, now: Now, id: BatchId) {
        let Some(view) = self.view(cx, now, id) else { return };
        let BatchView { lane, batch, .. } = view;
        let is_settled = batch.receipts.all_settled();
        let is_lost = batch.is_pending() && !is_settled && batch.stored_at().is_none();
        let breaks_lane = is_lost && lane.options().strict;
        if batch.is_pending() {
            let result = match view.progress(now, self.lanes.progress_of(lane)) {
                Progress::Until(at) => return self.timers.set(id, at),
                // If the batch before it fails, the receiver will reject this one.
                Progress::Sent if !is_settled && lane.is_strictly_behind(id.1) => {
                    return self.timers.clear(id);
                }
                Progress::Sent => Ok(view.report(batch.receipts.all_accepted())),
                Progress::Failed(error) => Err(error),
            };
            self.finish(cx, id, &result);
        }
        if breaks_lane {
            self.fail_from(cx, now.tick, (id.0, id.1 + 1));
        }
        if is_settled || is_lost {
            self.release(cx, now.tick, id);
        }
        while let Some(oldest) = self.budget.excess() {
            self.release(cx, now.tick, oldest);
        }
    }

    /// Fails a batch that cannot be sent. The receiver will take nothing after it on a strict lane.
    fn fail(&mut self, cx: &mut Context, now: Tick, id: BatchId, error: SendError) {
        self.finish(cx, id, &Err(error));
        if self.lanes.get(id.0).is_some_and(|lane| lane.options().strict) {
            self.fail_from(cx, now, (id.0, id.1 + 1));
        }
        self.release(cx, now, id);
    }

    /// Gives `result` to each of a batch's messages that has no outcome, and ends its callers' wait.
    fn finish(
        &mut self,
        cx: &mut Context,
        id: BatchId,
        result: &Result<Report, SendError>,
    ) -> Option<()> {
        self.timers.clear(id);
        let lane = self.lanes.get_mut(id.0)?;
        let all = 0..lane.batch(id.1)?.count() as usize;
        lane.report(id.1, all, result, &mut cx.outcomes);
        self.budget.move_to_backfill(id, lane.end_pending(id.1)?);
        cx.has_new_room = true;
        Some(())
    }

    /// Forgets a batch that no caller waits on.
    fn release(&mut self, cx: &mut Context, now: Tick, (id, first): BatchId) -> Option<()> {
        let mut batch = self.lanes.get_mut(id)?.remove(first)?;
        self.budget.remove_from_backfill(&batch);
        for round in batch.rounds_mut() {
            self.queue.remove(round.order());
            for relay in round.awaited().iter() {
                round.stop_awaiting(relay, &mut self.windows[relay]);
            }
        }
        self.release_followers(cx, now, id);
        let mut waiting = self.with_room(&cx.links, Window::has_room_for_small);
        if !self.turns.has_ready() {
            waiting = waiting - self.queue.caught_up(waiting);
        }
        self.queue.wake(waiting);
        Some(())
    }

    fn view<'a>(
        &'a self,
        cx: &'a Context,
        now: Now,
        (id, first): BatchId,
    ) -> Option<BatchView<'a>> {
        let lane = self.lanes.get(id)?;
        let batch = lane.batch(first)?;
        let sets = self.sets.at(now.wall);
        Some(BatchView { network: &self.network, sets, links: &cx.links, lane, batch })
    }
}
