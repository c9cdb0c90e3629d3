//! An inbox as the application has it: the receiver's, with the guard in front.
//!
//! With no rules, a message is passed straight on. The door's rules are applied in the same call.
//! Contracts and checks take time, so they run in a task (`screening`) that fills a short queue;
//! taking from that queue never waits, which keeps `recv` safe to cancel.

mod gate;
mod screening;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mirrornet_common::Address;
use mirrornet_guard::Terms;
use mirrornet_receiver::{Ack, Dissent, InboxError, InboxOptions, Message, Notice};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::gate::Gate;
use self::screening::Screening;
use crate::Agent;

/// How often an inbox looks whether a quarantine has come into being.
const HELD_POLL: Duration = Duration::from_secs(1);

/// The messages for one address. Dropping it leaves the unacknowledged ones with the relays.
pub struct Inbox {
    gate: Arc<Gate>,
    terms: Terms,
    runtime: Handle,
    /// Started once there is a need, and then kept, so that no message overtakes another.
    screening: OnceLock<(Arc<Screening>, AbortOnDropHandle<()>)>,
    _lookout: AbortOnDropHandle<()>,
}

impl Inbox {
    pub fn address(&self) -> &Address {
        self.gate.inbox.address()
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Message, InboxError> {
        tokio::task::coop::consume_budget().await;
        loop {
            let arrival = self.gate.inbox.arrival().notified();
            match self.try_recv()? {
                Some(message) => return Ok(message),
                None => arrival.await,
            }
        }
    }

    /// The next message, if there is one now.
    pub fn try_recv(&self) -> Result<Option<Message>, InboxError> {
        let (gate, network) = (&self.gate, self.gate.switch.network());
        if self.screening.get().is_some() || gate.guard.screens(&network) || gate.guard.has_held() {
            return self.screening().take(&network);
        }
        if network.policy.is_empty() && !self.terms.is_strict() {
            return gate.inbox.try_recv();
        }
        while let Some(mut message) = gate.inbox.try_recv()? {
            match gate.admit(&network, &mut message, self.terms) {
                Ok(()) => return Ok(Some(gate.pass(&network, message, self.terms))),
                Err(refusal) => gate.turn_away(&message, &refusal),
            }
        }
        Ok(None)
    }

    /// Says that a message has been dealt with. That takes effect whether or not the result is
    /// awaited; once it has been, the message cannot come again, even after a crash.
    pub fn ack(&self, message: &Message) -> Ack {
        match message.was_held() {
            true => self.settle_released(message),
            false => self.gate.inbox.ack(message),
        }
    }

    /// Like [`ack`](Self::ack), but a sender that is still waiting is told that the message was
    /// rejected, and the first 255 bytes of `reason`, which relays can read unless the network is
    /// `sealed`.
    pub fn reject(&self, message: &Message, reason: &str) -> Ack {
        match message.was_held() {
            true => self.settle_released(message),
            false => self.gate.inbox.reject(message, reason),
        }
    }

    /// What has gone wrong since the last call. Notices are also logged, through `tracing`.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.gate.inbox.take_notices()
    }

    /// Every relay that has contradicted a majority since the inbox was opened.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.gate.inbox.dissent()
    }

    /// Stops receiving, as dropping it does, and waits until the acknowledgements are on disk and
    /// its state is unlocked. A waiting `recv` fails.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.screening.get().inspect(|(_, task)| task.abort());
        self.gate.inbox.close().await
    }

    pub(crate) async fn open(agent: &Agent, options: InboxOptions) -> Result<Self, InboxError> {
        agent.guard.prepare(agent.switch.network()).await.map_err(InboxError::Guard)?;
        let (min_tier, context) = options.terms();
        let gate = Gate::open(agent, options).await?;
        Ok(Self {
            _lookout: AbortOnDropHandle::new(tokio::spawn(look_out(gate.clone()))),
            gate,
            terms: Terms { min_tier, context, asked: false },
            runtime: Handle::current(),
            screening: OnceLock::new(),
        })
    }

    fn screening(&self) -> &Screening {
        let start = || {
            let screening = Screening::new(self.gate.clone(), self.terms);
            (screening.clone(), AbortOnDropHandle::new(self.runtime.spawn(screening.run())))
        };
        &self.screening.get_or_init(start).0
    }

    /// Its sender had its receipt when it was held, so only its file is left to settle.
    fn settle_released(&self, message: &Message) -> Ack {
        let settle = || {
            let default = Address::from(message.to().agent.clone());
            if self.address() != if message.was_asked_for() { &default } else { message.to() } {
                return Err(InboxError::WrongInbox);
            }
            self.gate.inbox.ensure_open()?;
            self.screening().settle(&message.id())
        };
        self.gate.inbox.ack_nothing(settle())
    }
}

/// Wakes a waiting `recv` once anything has been held, so that it starts to follow releases. An
/// agent with no rules can hold a message too, by [`Agent::verify`] or from another process.
async fn look_out(gate: Arc<Gate>) {
    while gate.inbox.ensure_open().is_ok() && !gate.guard.look_for_held() {
        tokio::time::sleep(HELD_POLL).await;
    }
    gate.inbox.arrival().notify_waiters();
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.gate.inbox.stop();
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(self.address()).finish()
    }
}
