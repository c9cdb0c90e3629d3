//! A compromised relay's connections: who is subscribed to what, what each has yet to be sent, and
//! which it is not reading.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mirrornet_common::{
    Address, Name, Tick,
    frame::{Code, Reason},
};
use mirrornet_transport::{ConnId, Flow};

use crate::outbox::Outbox;

/// The time between the bursts of a flood.
const FLOOD_PERIOD: Duration = Duration::from_millis(10);
/// The most subscriptions on one connection that are attacked, at about 100 bytes each.
const MAX_ATTACKED_INBOXES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Connections {
    open: BTreeMap<ConnId, Connection>,
    woken: BTreeSet<ConnId>,
    paused_until: Option<Tick>,
    /// When the timers were last looked at.
    checked_at: Tick,
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub agent: Name,
    pub outbox: Outbox,
    inboxes: BTreeSet<Address>,
    closing: Option<(Tick, Reason)>,
    next_burst_at: Option<Tick>,
}

impl Connections {
    pub(crate) fn open(&mut self, conn: ConnId, agent: Name, outbox: Outbox) -> &mut Connection {
        let connection = Connection {
            agent,
            outbox,
            inboxes: BTreeSet::new(),
            closing: None,
            next_burst_at: None,
        };
        self.open.entry(conn).or_insert(connection)
    }

    pub(crate) fn close(&mut self, conn: ConnId) {
        self.open.remove(&conn);
    }

    pub(crate) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Connection> {
        self.open.get_mut(&conn)
    }

    /// A connection that is about to be given something to send.
    pub(crate) fn wake(&mut self, conn: ConnId) -> Option<&mut Connection> {
        let connection = self.open.get_mut(&conn)?;
        self.woken.insert(conn);
        Some(connection)
    }

    /// Wakes each connection that is subscribed to `to`, or to anything if that is `None`.
    pub(crate) fn wake_subscribers(
        &mut self,
        to: Option<&Address>,
    ) -> impl Iterator<Item = &mut Connection> {
        let subscribed = self.open.iter_mut().filter(move |(_, connection)| match to {
            Some(to) => connection.inboxes.contains(to),
            None => !connection.inboxes.is_empty(),
        });
        subscribed.map(|(&conn, connection)| {
            self.woken.insert(conn);
            connection
        })
    }

    /// Stops reading and writing on every connection.
    pub(crate) fn pause_until(&mut self, until: Tick) {
        self.paused_until = Some(until);
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// What the attack wants of a connection, if it does not leave that to the honest relay.
    pub(crate) fn flow(&self, conn: ConnId) -> Option<Flow> {
        match self.open.get(&conn).map(|connection| &connection.closing) {
            None => Some(Flow::Paused),
            Some(Some((at, why))) if *at <= self.checked_at => Some(Flow::Close(why.clone())),
            Some(_) => self.is_paused().then_some(Flow::Paused),
        }
    }

    /// Has `add_burst` fill the outbox of each flooded connection that has taken the last burst,
    /// and wakes the connections that have something due.
    pub(crate) fn handle_timeout(
        &mut self,
        now: Tick,
        mut add_burst: impl FnMut(&Address, &mut Outbox),
    ) {
        self.checked_at = now;
        let has_resumed = self.paused_until.take_if(|until| *until <= now).is_some();
        for (&conn, connection) in &mut self.open {
            if connection.next_burst_at.is_some_and(|at| at <= now) {
                connection.next_burst_at = Some(now + FLOOD_PERIOD);
                if connection.outbox.next_due().is_none() {
                    connection.inboxes.iter().for_each(|to| add_burst(to, &mut connection.outbox));
                }
            }
            if has_resumed || connection.deadlines().any(|at| at <= now) {
                self.woken.insert(conn);
            }
        }
    }

    pub(crate) fn checked_at(&self) -> Tick {
        self.checked_at
    }

    pub(crate) fn poll_wake(&mut self) -> Option<ConnId> {
        self.woken.pop_first()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Tick> {
        // A time that has been acted on must not come up again while its connection is blocked.
        let deadlines = self.open.values().flat_map(Connection::deadlines);
        let deadlines = deadlines.filter(|&at| at > self.checked_at);
        let bursts = self.open.values().filter_map(|connection| connection.next_burst_at);
        deadlines.chain(bursts).chain(self.paused_until).min()
    }
}

impl Connection {
    /// Notes a subscription that is to be attacked, and returns its address if there is room.
    pub(crate) fn subscribe(&mut self, inbox: Option<Name>) -> Option<Address> {
        (self.inboxes.len() < MAX_ATTACKED_INBOXES).then(|| {
            let to = Address { agent: self.agent.clone(), inbox };
            self.inboxes.insert(to.clone());
            to
        })
    }

    pub(crate) fn unsubscribe(&mut self, inbox: &Option<Name>) {
        self.inboxes.retain(|address| address.inbox != *inbox);
    }

    pub(crate) fn start_flood(&mut self, now: Tick) {
        self.next_burst_at = Some(now);
    }

    /// Ends the connection at a time. A shutdown is no refusal, so the agent dials again at once.
    pub(crate) fn hang_up_at(&mut self, at: Tick) {
        self.closing.get_or_insert_with(|| (at, Reason::new(Code::SHUTDOWN, "dial again")));
    }

    /// Ends the connection at once, with a false refusal.
    pub(crate) fn refuse(&mut self) {
        self.closing = Some((Tick::ZERO, Reason::new(Code::UNLISTED_KEY, "a false refusal")));
    }

    fn deadlines(&self) -> impl Iterator<Item = Tick> {
        self.outbox.next_due().into_iter().chain(self.closing.as_ref().map(|(at, _)| *at))
    }
}
