//! The sender's state machine. It hands each input to the outbox that it concerns.

use std::{collections::BTreeMap, mem, sync::Arc};

use mirrornet_common::{
    Address, Content, Frame, Home, Keyring, LaneId, LaneKey, Name, Network, Now, Predecessor,
    PublicKey, Tick, Timestamp, protection::SigningIdentity,
};
use mirrornet_transport::Outage;

use crate::{
    demand::Demand,
    lane::LaneState,
    options::LaneOptions,
    outbox::{Context, Outbox},
    outcome::{Outcome, SendError},
};

/// The sending half of an agent. It has no sockets, clock or disk, and knows each relay by its key.
/// After every input, its driver drains each of the `poll_` methods.
#[derive(Debug)]
pub struct Sender {
    name: Name,
    /// The network of every home, the agent's own first.
    networks: Vec<Arc<Network>>,
    /// One for each home that is in use. A lane is in that of its recipient's home.
    outboxes: Vec<Outbox>,
    context: Context,
    demand: Demand,
    /// The outbox to ask first for a frame, so that those which share a link take turns.
    next_outbox: usize,
}

impl Sender {
    /// A sender for the agent `name`, which knows only its own home until it is told of others.
    pub fn new(network: Arc<Network>, name: Name) -> Self {
        let networks = vec![network];
        let mut context = Context::default();
        context.links.set_networks(&networks);
        Self {
            name,
            networks,
            outboxes: Vec::new(),
            context,
            demand: Demand::default(),
            next_outbox: 0,
        }
    }

    /// Gives the sender its own keys, which `signed` and `sealed` need, and a secret random `seed`.
    /// Call it again whenever they have changed.
    pub fn set_keys(&mut self, keys: &Keyring, seed: [u8; 32]) {
        self.context.identity = Some(SigningIdentity::new(keys, seed));
        self.outboxes.iter_mut().for_each(Outbox::handle_new_keys);
    }

    /// Puts the network of every home in force, the agent's own first. This is the one input for a
    /// rotation, for a recipient's move and for any other change: each lane stays open, and passes
    /// with its unsettled messages to the network that now serves its recipient.
    pub fn handle_networks(&mut self, now: Now, networks: &[Arc<Network>]) {
        self.networks = networks.to_vec();
        self.context.links.set_networks(networks);
        let mut arrivals: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for moving in mem::take(&mut self.outboxes).into_iter().flat_map(Outbox::into_lanes) {
            let outbox = self.outbox_for(&moving.entry.lane.to().agent);
            arrivals.entry(outbox).or_default().push(moving);
        }
        for (outbox, lanes) in arrivals {
            self.outboxes[outbox].adopt(&mut self.context, now, lanes);
        }
        self.context.has_new_room = true;
        self.note_mail();
    }

    /// Opens a lane whose first message is to follow `after`. `id` must be fresh and random.
    pub fn open_lane(
        &mut self,
        id: LaneId,
        to: Address,
        options: LaneOptions,
        after: Option<Predecessor>,
    ) -> Result<LaneKey, SendError> {
        let key = LaneKey { id, sender: self.name.clone() };
        let at = self.outbox_for(&to.agent);
        let outbox = &mut self.outboxes[at];
        outbox.open_lane(LaneState::open(outbox.network(), key.clone(), to, options, after)?);
        Ok(key)
    }

    /// Makes a lane that has no messages yet follow all that `earlier` has been given so far.
    pub fn follow(&mut self, now: Tick, id: LaneId, earlier: LaneId) {
        if let Some(outbox) = outbox_of(&mut self.outboxes, id) {
            outbox.follow(&mut self.context, now, id, earlier);
        }
    }

    /// Makes the next messages of an unordered lane follow all that `earlier` has been given so far.
    /// False means that its queued messages would have to wait too, so the next needs a new lane.
    pub fn catch_up(&mut self, id: LaneId, earlier: LaneId) -> bool {
        outbox_of(&mut self.outboxes, id)
            .and_then(|it| it.lanes_mut().catch_up(id, earlier))
            .is_some()
    }

    /// The same for a message that has been sent.
    pub fn start_after(&mut self, id: LaneId, sent: Option<Predecessor>) -> bool {
        outbox_of(&mut self.outboxes, id)
            .and_then(|it| it.lanes_mut().start_after(id, sent))
            .is_some()
    }

    /// Gives up a message of an unordered lane, which then gets no outcome. One that is still queued
    /// never leaves. True means that it may have left.
    pub fn withdraw(&mut self, now: Tick, id: LaneId, number: u64) -> bool {
        let outbox = outbox_of(&mut self.outboxes, id);
        outbox.is_none_or(|outbox| outbox.withdraw(&mut self.context, now, id, number))
    }

    /// No more will be submitted on a lane. What was submitted goes on.
    pub fn close_lane(&mut self, id: LaneId) {
        if let Some(outbox) = outbox_of(&mut self.outboxes, id) {
            outbox.close_lane(id);
        }
    }

    /// Fails a lane and lets go of its messages. Whatever has left may still arrive.
    pub fn abandon_lane(&mut self, now: Tick, id: LaneId) {
        if let Some(outbox) = outbox_of(&mut self.outboxes, id) {
            outbox.fail_from(&mut self.context, now, (id, 0));
        }
    }

    /// Queues a message and returns its number, which gets exactly one [`Outcome`].
    pub fn submit(&mut self, now: Now, id: LaneId, content: &Content) -> Result<u64, SendError> {
        let outbox = outbox_of(&mut self.outboxes, id).ok_or(SendError::Closed)?;
        let number = outbox.submit(&mut self.context, now, id, content)?;
        if let Some(home) = other_home(outbox, &self.networks) {
            self.demand.note_mail(home);
        }
        self.end_gathering(now.tick);
        Ok(number)
    }

    /// A round of `count` requests or replies has come, so about as many messages will follow on
    /// unhurried lanes. They wait briefly for one another.
    pub fn expect(&mut self, now: Tick, count: u32) {
        self.context.gathering.expect(now, count);
    }

    /// A relay has a new connection, and is sent every unsettled round again.
    pub fn handle_up(&mut self, relay: PublicKey) {
        let Some(link) = self.context.links.by_key(relay) else { return };
        link.note_up();
        for outbox in &mut self.outboxes {
            outbox.resend(relay, |_, _| true);
        }
    }

    /// A connection has ended, or an attempt at one has failed.
    pub fn handle_down(&mut self, now: Now, relay: PublicKey, outage: &Outage) {
        let Some(link) = self.context.links.by_key(relay) else { return };
        link.note_down(outage);
        for outbox in self.outboxes.iter_mut().filter(|_| outage.refusal.is_some()) {
            outbox.review_due(&mut self.context, now, Tick::MAX);
        }
    }

    /// A relay says in its greeting that the time is `clock`.
    pub fn handle_clock(&mut self, now: Now, relay: PublicKey, clock: Timestamp) {
        if let Some(link) = self.context.links.by_key(relay) {
            link.note_clock(now.tick, clock);
        }
    }

    /// Takes a relay's answer, receipt or purge. It counts only for a lane whose home has that relay.
    pub fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        let cx = &mut self.context;
        let (round, refusal) = match frame {
            Frame::Stored(round) => (round, None),
            Frame::Refused(round, reason) => (round, Some(reason)),
            Frame::Receipt(receipt) => {
                if let Some(outbox) = outbox_of(&mut self.outboxes, receipt.lane.id) {
                    outbox.handle_receipt(cx, now, relay, &receipt);
                }
                return;
            }
            Frame::Purge(purge) => {
                for outbox in &mut self.outboxes {
                    outbox.handle_purge(cx, now, relay, &purge);
                }
                return;
            }
            _ => return,
        };
        if let Some(outbox) = outbox_of(&mut self.outboxes, round.first.lane.id) {
            outbox.handle_answer(cx, now, relay, &round, refusal);
        }
    }

    /// The time that [`poll_timeout`](Self::poll_timeout) asked for has come.
    pub fn handle_timeout(&mut self, now: Now) {
        self.end_gathering(now.tick);
        for outbox in &mut self.outboxes {
            outbox.handle_timeout(&mut self.context, now);
        }
        while let Some(relay) = self.context.links.pop_retry(now.tick) {
            for outbox in &mut self.outboxes {
                outbox.resend(relay, |round, index| {
                    (round.refused() - round.awaited()).contains(index)
                });
            }
        }
    }

    /// Stops wanting links to each home that has had no mail since this was last called.
    pub fn drop_idle_homes(&mut self) {
        self.note_mail();
        self.demand.sweep();
        self.outboxes.retain(|outbox| outbox.lanes().iter().next().is_some());
    }

    /// The next frame for a link that can take more.
    pub fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame> {
        let count = self.outboxes.len();
        for at in (self.next_outbox..).take(count).map(|at| at % count) {
            let outbox = &mut self.outboxes[at];
            if outbox.has_mail()
                && let Some(frame) = outbox.poll_frame(&mut self.context, now, relay)
            {
                self.next_outbox = at + 1;
                return Some(frame);
            }
        }
        None
    }

    /// The result that some of a lane's messages have had.
    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.context.outcomes.pop_front()
    }

    /// A relay whose link may have something new to send.
    pub fn poll_wake(&mut self) -> Option<PublicKey> {
        self.outboxes.iter_mut().find_map(Outbox::poll_wake)
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn poll_timeout(&self) -> Option<Tick> {
        let outboxes = self.outboxes.iter().filter_map(Outbox::poll_timeout);
        outboxes
            .chain(self.context.links.next_retry())
            .chain(self.context.gathering.poll_timeout())
            .min()
    }

    /// Whether a lane that was full may have room again.
    pub fn poll_room(&mut self) -> bool {
        mem::take(&mut self.context.has_new_room)
    }

    /// Whether the sender has come to [want links](Self::wants_links) to another home.
    pub fn poll_demand(&mut self) -> bool {
        self.demand.take_growth()
    }

    /// Whether there is mail for a home other than the agent's own, or there has been lately.
    pub fn wants_links(&self, home: &Home) -> bool {
        self.demand.contains(home)
    }

    /// Whether a lane should be given another message now.
    pub fn has_room(&self, id: LaneId) -> bool {
        self.lane(id).is_none_or(|(outbox, _)| outbox.has_room(id))
    }

    /// Whether the lanes to this one's home have room for a call's message with that many bytes.
    pub(crate) fn has_room_for_call(&self, id: LaneId, bytes: usize) -> bool {
        self.lane(id).is_none_or(|(outbox, _)| outbox.has_room_for_call(bytes))
    }

    /// Whether a lane has reached its own limit, whatever room its home has.
    pub(crate) fn is_full(&self, id: LaneId) -> bool {
        self.lane(id).is_some_and(|(_, lane)| !lane.has_room())
    }

    /// Whether one of a lane's messages has yet to be stored.
    pub(crate) fn has_unstored(&self, id: LaneId) -> bool {
        self.lane(id).is_some_and(|(_, lane)| lane.has_unstored())
    }

    /// When a lane that `pick` chooses last had a round stored, unless none has more to store.
    pub fn unstored_progress(&self, pick: impl Fn(LaneId, &LaneOptions) -> bool) -> Option<Tick> {
        let progress = self.outboxes.iter().map(Outbox::lanes).flat_map(|lanes| {
            let picked = lanes.iter().filter(|lane| pick(lane.id(), lane.options()));
            picked.filter(|lane| lane.has_unstored()).map(|lane| lanes.progress_of(lane))
        });
        progress.max()
    }

    /// How many bytes of bodies a majority has stored so far, for showing progress.
    pub fn stored_bytes(&self) -> u64 {
        self.context.stored_bytes
    }

    fn lane(&self, id: LaneId) -> Option<(&Outbox, &LaneState)> {
        self.outboxes.iter().find_map(|outbox| Some((outbox, outbox.lanes().get(id)?)))
    }

    /// Where the outbox of an agent's home is, which is made if need be. An agent that no network
    /// lists counts as one of the sender's own home.
    fn outbox_for(&mut self, agent: &Name) -> usize {
        let network = self.networks.iter().find(|network| network.elsewhere(agent).is_none());
        let network = network.unwrap_or(&self.networks[0]);
        let at = self.outboxes.iter().position(|outbox| Arc::ptr_eq(outbox.network(), network));
        at.unwrap_or_else(|| {
            self.outboxes.push(Outbox::new(network.clone()));
            self.outboxes.len() - 1
        })
    }

    /// Gives the lanes that have waited for more calls their turns, if that is due.
    fn end_gathering(&mut self, now: Tick) {
        for id in self.context.gathering.poll_lanes(now) {
            if let Some(outbox) = outbox_of(&mut self.outboxes, id) {
                outbox.give_turn(&mut self.context, now, id);
            }
        }
    }

    fn note_mail(&mut self) {
        for outbox in self.outboxes.iter().filter(|outbox| outbox.has_mail()) {
            other_home(outbox, &self.networks).inspect(|home| self.demand.note_mail(home));
        }
    }
}

/// An outbox's home, unless that is the agent's own, to which it is always linked.
fn other_home<'a>(outbox: &'a Outbox, networks: &[Arc<Network>]) -> Option<&'a Home> {
    outbox.network().home().filter(|_| !Arc::ptr_eq(outbox.network(), &networks[0]))
}

fn outbox_of(outboxes: &mut [Outbox], lane: LaneId) -> Option<&mut Outbox> {
    outboxes.iter_mut().find(|outbox| outbox.lanes().get(lane).is_some())
}
