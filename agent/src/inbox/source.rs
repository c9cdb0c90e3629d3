//! Where an inbox's messages come from: the receiver, with the guard in front.
//!
//! With no rules, a message is passed straight on. The door's rules are applied in the same call.
//! Contracts and checks take time, so they run in a task (`screening`) that fills a short queue;
//! taking from that queue never waits, which keeps `recv` safe to cancel.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use mirrornet_common::Address;
use mirrornet_guard::Terms;
use mirrornet_receiver::{Ack, InboxError, InboxOptions, Message};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Gate, screening::Screening};
use crate::Agent;

/// How often an inbox looks whether a quarantine has come into being.
const HELD_POLL: Duration = Duration::from_secs(1);

pub(super) struct Source {
    gate: Arc<Gate>,
    terms: Terms,
    runtime: Handle,
    /// Started once there is a need, and then kept, so that no message overtakes another.
    screening: OnceLock<(Arc<Screening>, AbortOnDropHandle<()>)>,
    _lookout: AbortOnDropHandle<()>,
}

impl Source {
    pub async fn open(agent: &Agent, options: InboxOptions) -> Result<Self, InboxError> {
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

    pub fn inbox(&self) -> &mirrornet_receiver::Inbox {
        &self.gate.inbox
    }

    /// The next message that the guard lets through, if there is one now.
    pub fn try_next(&self) -> Result<Option<Message>, InboxError> {
        let gate = &self.gate;
        let network = gate.switch.network();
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

    /// See [`Gate::is_in_doubt`].
    pub fn is_in_doubt(&self, message: &Message) -> bool {
        self.gate.is_in_doubt(message)
    }

    /// Whether a message that came earlier may still be handled. If it has expired since, or the
    /// topology now bars it, this deals with it.
    pub fn recheck(&self, message: &mut Message) -> Result<bool, InboxError> {
        let network = self.gate.switch.network();
        let terms = Terms { asked: message.was_asked_for(), ..self.terms };
        if message.was_held() {
            return self.screening().recheck_released(&network, message, terms);
        }
        Ok(self.gate.recheck(&network, message, terms))
    }

    /// Acknowledges a message, or rejects it if there is a reason.
    pub fn settle(&self, message: &Message, reason: Option<&str>) -> Ack {
        match reason {
            // Its sender had its receipt when it was held, so only its file is left to settle.
            _ if message.was_held() => self.gate.inbox.ack_nothing(self.settle_released(message)),
            Some(reason) => self.gate.inbox.reject(message, reason),
            None => self.gate.inbox.ack(message),
        }
    }

    /// Whether a message came from this inbox, and has no verdict yet.
    pub fn is_unsettled(&self, message: &Message) -> bool {
        match message.was_held() {
            true => self.screening().has_released(&message.id()),
            false => self.gate.inbox.is_unsettled(message),
        }
    }

    pub fn stop(&self) {
        self.screening.get().inspect(|(_, task)| task.abort());
        self.gate.inbox.stop();
    }

    fn screening(&self) -> &Screening {
        let start = || {
            let screening = Screening::new(self.gate.clone(), self.terms);
            (screening.clone(), AbortOnDropHandle::new(self.runtime.spawn(screening.run())))
        };
        &self.screening.get_or_init(start).0
    }

    fn settle_released(&self, message: &Message) -> Result<(), InboxError> {
        let default = Address::from(message.to().agent.clone());
        let destination = if message.was_asked_for() { &default } else { message.to() };
        if self.gate.inbox.address() != destination {
            return Err(InboxError::WrongInbox);
        }
        self.gate.inbox.ensure_open()?;
        self.screening().settle(&message.id())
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
