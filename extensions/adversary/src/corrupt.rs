//! A compromised relay: an honest one, with the attack between it and its connections.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Frame, LaneKey, Name, Network, Now, Receipt, RoundId, Tick, Vote,
    frame::{Code, Encoded, Reason},
};
use mirrornet_relay::{DiskDone, DiskJob, Relay, RelayMachine, RelayStats};
use mirrornet_transport::{ConnId, Flow};

use crate::{
    Attack,
    coalition::Plot,
    dice::Dice,
    invent,
    outbox::Outbox,
    recent::Recent,
    tactics::{Deed, Waiting},
};

/// Colluders cannot wake each other, so a witness looks this often for word from a carrier.
const GLANCE: Duration = Duration::from_millis(1);
/// The time between the bursts of a flood.
const FLOOD_PERIOD: Duration = Duration::from_millis(10);
/// How long a pong waits for a round whose receipt came before it, in order to vote on it.
const STRAGGLER_WAIT: Duration = Duration::from_millis(250);
/// The most subscriptions on one connection that are attacked, at about 100 bytes each.
const MAX_INBOXES: usize = 64;

#[derive(Debug)]
pub(crate) struct Corrupt {
    pub plot: Arc<Plot>,
    pub name: Name,
    pub relay: Relay,
    pub dice: Dice,
    pub peers: BTreeMap<ConnId, Peer>,
    /// Rounds that the honest relay has not been given yet, oldest first.
    pub waiting: VecDeque<Waiting>,
    pub deeds: Recent<RoundId, Deed>,
    /// Rounds kept to be replayed, and whether each is settled.
    pub kept: VecDeque<(Vote, bool)>,
    /// The end of the numbers that each lane has put here.
    pub reached: Recent<LaneKey, u64>,
    /// The latest true receipt, whose signature can be put on a false one.
    pub genuine: Option<Receipt>,
    woken: BTreeSet<ConnId>,
    /// When the timers were last looked at.
    checked: Tick,
}

/// One connection.
#[derive(Debug)]
pub(crate) struct Peer {
    pub agent: Name,
    inboxes: BTreeSet<Address>,
    pub outbox: Outbox,
    pub hang_up_at: Option<Tick>,
    burst_at: Option<Tick>,
    /// A ping that the honest relay has not been given yet, and when it came.
    ping: Option<(u64, Tick)>,
    /// The lane and the end of the latest receipt's numbers.
    receipted: Option<(LaneKey, u64)>,
}

impl Corrupt {
    pub fn new(plot: Arc<Plot>, name: Name, relay: Relay) -> Self {
        Self {
            dice: Dice::new(plot.seed, &[name.as_str().as_bytes()]),
            peers: BTreeMap::new(),
            waiting: VecDeque::new(),
            deeds: Recent::default(),
            kept: VecDeque::new(),
            reached: Recent::default(),
            genuine: None,
            woken: BTreeSet::new(),
            checked: Tick::ZERO,
            plot,
            name,
            relay,
        }
    }

    /// A connection's outbox, to add to.
    pub fn outbox(&mut self, conn: ConnId) -> Option<&mut Outbox> {
        let peer = self.peers.get_mut(&conn)?;
        self.woken.insert(conn);
        Some(&mut peer.outbox)
    }

    /// Sends a frame that an honest relay would not.
    pub fn inject(&mut self, now: Now, conn: ConnId, frame: &Frame) {
        if let Some(outbox) = self.outbox(conn) {
            outbox.push(now.tick, frame.encode(), true);
        }
    }

    pub fn subscribers(&self, to: &Address) -> Vec<ConnId> {
        self.peers.iter().filter(|(_, peer)| peer.inboxes.contains(to)).map(|p| *p.0).collect()
    }

    fn subscribe(&mut self, now: Now, conn: ConnId, inbox: Option<Name>) -> Option<()> {
        let peer = self.peers.get_mut(&conn).filter(|peer| peer.inboxes.len() < MAX_INBOXES)?;
        if self.plot.spares(&peer.agent) {
            return None;
        }
        let to = Address { agent: peer.agent.clone(), inbox };
        peer.inboxes.insert(to.clone());
        peer.burst_at = (self.plot.attack == Attack::Flood).then_some(now.tick);
        self.greet_subscriber(now, conn, &to);
        Some(())
    }

    /// The honest relay is about to forget these rounds, so its votes on them are taken first.
    fn before_receipt(&mut self, now: Now, conn: ConnId, receipt: &Receipt) {
        while self.peers.get(&conn).is_some_and(|peer| peer.outbox.has_room())
            && let Some(frame) = self.relay.poll_frame(conn)
        {
            self.emit(now, conn, frame);
        }
        if let Some(peer) = self.peers.get_mut(&conn) {
            peer.receipted = Some((receipt.lane.clone(), receipt.numbers.end));
        }
        self.genuine = Some(receipt.clone());
        self.replay_settled(now, conn, receipt);
    }

    /// Passes on the rounds that need wait no longer, and then the pings that waited for them.
    fn advance(&mut self, now: Now) {
        self.release(now, false);
        for (&conn, peer) in &mut self.peers {
            let Some((token, came_at)) = peer.ping else { continue };
            let is_behind = peer.receipted.as_ref().is_some_and(|(lane, end)| {
                self.plot.attack.rewrites() && self.reached.get(lane).is_none_or(|at| at < end)
            });
            let owes_vote = is_behind && now.tick < came_at + STRAGGLER_WAIT;
            if !owes_vote && self.waiting.front().is_none_or(|round| round.came_at > came_at) {
                peer.ping = None;
                self.relay.handle_frame(now, conn, Frame::Ping(token));
            }
        }
    }

    /// Adds a burst to each flooded connection that has taken the last one.
    fn flood(&mut self, now: Now) {
        let is_due = |peer: &&mut Peer| peer.burst_at.is_some_and(|at| at <= now.tick);
        for peer in self.peers.values_mut().filter(is_due) {
            peer.burst_at = Some(now.tick + FLOOD_PERIOD);
            if peer.outbox.next_due().is_some() {
                continue;
            }
            for to in &peer.inboxes {
                for vote in invent::flood(&self.plot.network, to, now.wall, &mut self.dice) {
                    peer.outbox.push(now.tick, Frame::Vote(vote).encode(), true);
                }
            }
        }
    }
}

impl RelayMachine for Corrupt {
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name) {
        if self.plot.attack == Attack::Stall && !self.plot.spares(&agent) {
            return self.plot.fire(&self.name);
        }
        self.relay.handle_open(now, conn, agent.clone());
        let peer = Peer {
            agent,
            inboxes: BTreeSet::new(),
            outbox: Outbox::default(),
            hang_up_at: None,
            burst_at: None,
            ping: None,
            receipted: None,
        };
        self.peers.insert(conn, peer);
    }

    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame) {
        let Some(peer) = self.peers.get_mut(&conn) else { return };
        let is_spared = self.plot.spares(&peer.agent);
        match frame {
            Frame::Put(vote) if !self.plot.spares(&vote.header.to.agent) => {
                self.take(now, conn, vote)
            }
            Frame::Ping(token) => peer.ping = Some((token, now.tick)),
            Frame::Fetch(id) if !is_spared && self.withholds(&id) => {}
            frame => {
                match &frame {
                    Frame::Subscribe { inbox, .. } => {
                        self.subscribe(now, conn, inbox.clone());
                    }
                    Frame::Unsubscribe { inbox } => {
                        self.peers.entry(conn).and_modify(|peer| {
                            peer.inboxes.retain(|address| address.inbox != *inbox);
                        });
                    }
                    Frame::Receipt(receipt) if !is_spared => {
                        self.before_receipt(now, conn, receipt)
                    }
                    _ => {}
                }
                self.relay.handle_frame(now, conn, frame);
            }
        }
        self.advance(now);
    }

    fn handle_close(&mut self, now: Now, conn: ConnId) {
        // The honest relay takes nothing from a connection that has gone.
        while self.waiting.iter().any(|round| round.conn == conn) {
            self.release(now, true);
        }
        self.peers.remove(&conn);
        self.relay.handle_close(now, conn);
    }

    fn handle_disk(&mut self, now: Now, done: DiskDone) {
        self.relay.handle_disk(now, done);
    }

    fn handle_timeout(&mut self, now: Now) {
        self.checked = now.tick;
        self.relay.handle_timeout(now);
        self.advance(now);
        self.flood(now);
        for (&conn, peer) in &self.peers {
            if peer.outbox.next_due().into_iter().chain(peer.hang_up_at).any(|at| at <= now.tick) {
                self.woken.insert(conn);
            }
        }
    }

    fn handle_network(&mut self, network: Arc<Network>) {
        self.relay.handle_network(network);
    }

    fn handle_stop(&mut self) {
        self.relay.handle_stop();
    }

    fn poll_transmit(&mut self, now: Now, conn: ConnId) -> Option<Encoded> {
        loop {
            let outbox = &mut self.peers.get_mut(&conn)?.outbox;
            if let Some(frame) = outbox.pop(now.tick) {
                if frame.hostile {
                    self.plot.fire(&self.name);
                }
                return Some(frame.bytes);
            }
            let frame = outbox.has_room().then(|| self.relay.poll_frame(conn))??;
            self.emit(now, conn, frame);
        }
    }

    fn poll_wake(&mut self) -> Option<ConnId> {
        self.woken.pop_first().or_else(|| self.relay.poll_wake())
    }

    fn poll_disk(&mut self, now: Now) -> Option<DiskJob> {
        self.relay.poll_disk(now)
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let is_waiting = !self.waiting.is_empty() || self.peers.values().any(|p| p.ping.is_some());
        // A time that has been acted on must not ring again while its connection is blocked.
        let once = self.peers.values().flat_map(|peer| [peer.outbox.next_due(), peer.hang_up_at]);
        let once = once.flatten().filter(|&at| at > self.checked);
        let bursts = self.peers.values().filter_map(|peer| peer.burst_at);
        let latest = self.waiting.back().map_or(self.checked, |r| r.came_at.max(self.checked));
        let glance = is_waiting.then_some(latest + GLANCE);
        once.chain(bursts).chain(glance).chain(self.relay.poll_timeout()).min()
    }

    fn stats(&self) -> RelayStats {
        self.relay.stats()
    }

    fn flow(&self, conn: ConnId) -> Flow {
        match self.peers.get(&conn) {
            None => Flow::Paused,
            // A shutdown is no refusal, so the agent dials again at once.
            Some(peer) if peer.hang_up_at.is_some_and(|at| at <= self.checked) => {
                Flow::Close(Reason::new(Code::SHUTDOWN, "dial again"))
            }
            Some(_) => self.relay.flow(conn),
        }
    }
}
