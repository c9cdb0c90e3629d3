//! Drives a [`Pool`] as the library's own task does, and wakes for the same reasons and no others.

use std::{iter, mem, sync::Arc, time::Duration};

use mirrornet_agent::pool::{
    Announcements, DirectSignals, Event, Pool, StateNeed, Timing, announcement_address,
    consumer_address,
    signal::{ConsumerId, Recipient, Signal},
};
use mirrornet_common::{Address, Arrival, Network, Now, Tick, Verdict};
use mirrornet_receiver::Receiver;

use super::{inbox::StateDir, links::SharedLinks, outbox::Outbox};

/// Its inboxes, in the order in which they are opened.
pub(super) const MAIN: usize = 0;
const ANNOUNCEMENTS: usize = 1;
const OWN: usize = 2;

const LOCK_POLL: Duration = Duration::from_millis(20);

pub(super) struct Membership {
    pub pool: Pool,
    pub links: SharedLinks,
    /// What the application has yet to be told.
    pub events: Vec<Event>,
    /// The signals that it has sent, until they are taken.
    pub sent: Vec<(Recipient, Signal)>,
    address: Address,
    id: ConsumerId,
    dir: Option<StateDir>,
    outbox: Outbox,
    /// What the pool last waited for: messages, the relays, and replies.
    awaited: [bool; 3],
    must_listen: bool,
    alarm: Option<Tick>,
    /// When a new leader next tries the lock, and when it goes on without it.
    locking: Option<(Tick, Tick)>,
    announced: Announcements,
    direct: DirectSignals,
    has_led: bool,
    /// How far it has got with leaving, and when it stops waiting for that step.
    leaving: Option<(Leaving, Tick)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Leaving {
    SendingReceipts,
    AskedRelays(Tick),
    Left,
    Announcing,
    Flushing,
    Ended,
}

impl Membership {
    pub(super) fn new(
        now: Now,
        network: Arc<Network>,
        address: Address,
        run: u128,
        is_shared: bool,
        dir: Option<StateDir>,
    ) -> Self {
        let mut links = SharedLinks::new(network, address.agent.clone(), run);
        links.open(now, address.clone(), run ^ 1);
        links.open(now, announcement_address(&address), run ^ 2);
        let main = &mut links.inboxes[MAIN];
        main.receiver().stand_by(now);
        dir.iter().for_each(|dir| main.lock(dir));
        let lock_id = main.lock_id();
        let id = ConsumerId(run);
        let pool =
            Pool::new(now, id, is_shared, dir.is_none() || lock_id.is_some(), main.receiver());
        links.inboxes[ANNOUNCEMENTS].receiver().set_consumer(lock_id);
        Self {
            pool,
            links,
            events: Vec::new(),
            sent: Vec::new(),
            outbox: Outbox::new(address.clone(), run),
            address,
            id,
            dir,
            awaited: [false; 3],
            must_listen: true,
            alarm: Some(now.tick),
            locking: None,
            announced: Announcements::default(),
            direct: DirectSignals::default(),
            has_led: false,
            leaving: None,
        }
    }

    /// Calls the pool, and carries out what that has made due.
    pub(super) fn drive<T>(
        &mut self,
        now: Now,
        call: impl FnOnce(&mut Pool, &mut Receiver) -> T,
    ) -> T {
        let Self { pool, links, outbox, .. } = self;
        let receiver = links.inboxes[MAIN].receiver();
        let result = call(pool, receiver);
        pool.advance(now, receiver);
        let timing = Timing::of(receiver.network());
        if pool.poll_question(now.tick, timing) {
            links.inboxes[ANNOUNCEMENTS].receiver().ask_relays(now);
        }
        while let Some((to, signal)) = pool.poll_signal() {
            outbox.send(now, to, &signal, &mut links.sender);
            self.sent.push((to, signal));
        }
        self.alarm = self.alarm.into_iter().chain(pool.poll_timeout(timing)).min();
        let awaited = [pool.awaits_messages(), pool.awaits_relays(), outbox.has_sent()];
        self.must_listen |= mem::replace(&mut self.awaited, awaited) != awaited;
        self.events.extend(pool.take_events());
        result
    }

    pub(super) fn stop(&mut self, now: Now) {
        self.drive(now, |pool, receiver| pool.close(now, receiver));
        self.links.inboxes[MAIN].stop();
        self.leaving = Some((Leaving::SendingReceipts, now.tick + self.timing().listen));
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.leaving, Some((Leaving::Ended, _)))
    }

    /// Does all that its tasks would do before they next wait.
    pub(super) fn run(&mut self, now: Now) {
        loop {
            self.links.commit(now.tick);
            for (to, session) in self.outbox.take_lost(&mut self.links.sender) {
                self.drive(now, |pool, receiver| pool.handle_unsent(now, to, session, receiver));
            }
            self.keep_state(now);
            while self.leave(now) {}
            if !self.poll_woken(now.tick) {
                return self.links.commit(now.tick);
            }
            self.listen(now);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        let leaving = self.leaving.filter(|_| !self.has_ended()).map(|(_, end)| end);
        [self.alarm, self.locking.map(|(at, _)| at), leaving].into_iter().flatten().min()
    }

    fn poll_woken(&mut self, now: Tick) -> bool {
        let [awaits_messages, awaits_relays, _] = self.awaited;
        let [main, announcements, own @ ..] = &mut self.links.inboxes[..] else { return false };
        let has_message = main.process.has_new_message();
        self.events.extend(has_message.then_some(Event::Ready));
        let reasons = [
            mem::take(&mut self.must_listen),
            self.alarm.take_if(|at| *at <= now).is_some(),
            has_message && awaits_messages,
            mem::take(&mut main.has_heard) && awaits_relays,
            mem::take(&mut announcements.has_heard),
            announcements.process.has_new_message(),
            own.iter_mut().any(|own| own.process.has_new_message()),
        ];
        let has_returned = matches!(
            self.leaving,
            Some((Leaving::Announcing | Leaving::Flushing | Leaving::Ended, _))
        );
        reasons.contains(&true) && !has_returned
    }

    fn listen(&mut self, now: Now) {
        if self.outbox.has_sent() && self.links.inboxes.len() == OWN {
            self.links.open(now, consumer_address(&self.address, self.id), self.id.0 ^ 3);
        }
        let announcements = self.links.inboxes[ANNOUNCEMENTS].receiver();
        let presence = announcements.presence();
        let mut signals = Vec::new();
        for arrival in iter::from_fn(|| announcements.poll_message(now)) {
            let signal = read(&arrival);
            self.announced.add(now.tick, arrival, Some(&signal.body));
            signals.push((Recipient::All, signal));
        }
        if let Some(own) = self.links.inboxes.get_mut(OWN) {
            while let Some(arrival) = own.receiver().poll_message(now) {
                let signal = read(&arrival);
                self.direct.add(now.tick, arrival, Some(&signal.body));
                signals.push((Recipient::One(self.id), signal));
            }
        }
        self.drive(now, |pool, receiver| {
            pool.handle_presence(now, presence, receiver);
            for (to, signal) in signals {
                pool.handle_signal(now, to, signal, receiver);
            }
        });
        let leads = self.pool.term().is_some();
        self.has_led = leads || self.has_led && self.links.inboxes[MAIN].is_stopping();
        let announced = self.announced.take_due(now.tick, self.timing());
        if leads {
            self.acknowledge(now, ANNOUNCEMENTS, announced);
        }
        let direct = self.direct.take_due(now.tick, self.links.inboxes[MAIN].receiver().network());
        self.acknowledge(now, OWN, direct);
    }

    fn acknowledge(&mut self, now: Now, inbox: usize, signals: Vec<Arrival>) {
        for signal in signals {
            self.links.inboxes[inbox].receiver().settle(now, &signal, Verdict::Accepted);
        }
    }

    /// Locks the state directory for a leader, and unlocks it for a follower.
    fn keep_state(&mut self, now: Now) {
        if self.pool.term().is_some() && self.dir.as_ref().is_some_and(StateDir::is_free) {
            self.drive(now, |pool, receiver| pool.handle_state_free(now, receiver));
        }
        let need = self.pool.state_need();
        let beat = self.timing().beat();
        let locking = self.locking.take();
        let main = &mut self.links.inboxes[MAIN];
        match (need, &self.dir) {
            (StateNeed::Lock, Some(dir)) if main.lock_id().is_none() => {
                main.lock(dir);
                let deadline = locking.map_or(now.tick + beat, |(_, deadline)| deadline);
                if main.lock_id().is_none() && now.tick < deadline {
                    self.locking = Some((now.tick + LOCK_POLL, deadline));
                    return;
                }
            }
            (StateNeed::Lock, _) => {}
            (StateNeed::Unlock, _) if main.lock_id().is_some() => main.unlock(),
            _ => return,
        }
        let id = main.lock_id();
        self.links.inboxes[ANNOUNCEMENTS].receiver().set_consumer(id);
        if need == StateNeed::Lock {
            self.drive(now, |pool, receiver| {
                pool.activate(now, receiver);
                pool.term().into_iter().for_each(|term| pool.work().handle_cancels_heard(term));
            });
        }
    }

    /// Takes the next step out of the pool, and says whether there was one to take.
    fn leave(&mut self, now: Now) -> bool {
        let Some((step, deadline)) = self.leaving else { return false };
        let is_late = deadline <= now.tick;
        let later = now.tick + 2 * self.timing().unit;
        let has_sent_receipts = self.links.is_finished(MAIN);
        let announcements = self.links.inboxes[ANNOUNCEMENTS].receiver();
        let presence = announcements.presence();
        let may_leave = match step {
            Leaving::SendingReceipts => is_late || has_sent_receipts && !self.pool.has_company(),
            Leaving::AskedRelays(at) => {
                is_late || (presence.connected - presence.answered_since(at)).is_empty()
            }
            _ => false,
        };
        self.leaving = Some(match step {
            _ if may_leave => {
                self.drive(now, |pool, _| pool.leave(now.tick));
                (Leaving::Left, later)
            }
            Leaving::SendingReceipts if has_sent_receipts => {
                announcements.ask_relays(now);
                (Leaving::AskedRelays(now.tick), deadline)
            }
            Leaving::Left if is_late || self.pool.is_gone() => (Leaving::Announcing, later),
            Leaving::Announcing if is_late || !self.outbox.is_announcing() => {
                if self.has_led {
                    let announced = self.announced.take_all();
                    self.acknowledge(now, ANNOUNCEMENTS, announced);
                }
                self.links.inboxes[ANNOUNCEMENTS].stop();
                (Leaving::Flushing, later)
            }
            Leaving::Flushing if is_late || self.links.is_finished(ANNOUNCEMENTS) => {
                (Leaving::Ended, later)
            }
            _ => return false,
        });
        true
    }

    fn timing(&self) -> Timing {
        Timing::of(self.links.inboxes[MAIN].process.receiver.network())
    }
}

fn read(arrival: &Arrival) -> Signal {
    Signal::decode(arrival.payload().bytes()).expect("only consumers write to these inboxes")
}
