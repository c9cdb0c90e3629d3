//! Joins one of the receiver's inboxes to the guard, and carries the guard's verdicts out.

use std::sync::{Arc, Weak};

use mirrornet_common::{
    Flags, Network,
    guard::{Context, Tier},
};
use mirrornet_guard::{Candidate, Entry, Guard, Outcome, Refusal, Terms};
use mirrornet_receiver::{InboxError, InboxOptions, Message};
use tokio::{runtime::Handle, sync::Semaphore};

use crate::{Agent, RequestError, dead, switch::Switch};

/// The memory for refused letters that are being stored again, and the least that one is charged.
const RETURNING_BYTES: usize = 256 << 20;
const RETURNING_MIN: usize = 4096;

pub(crate) struct Gate {
    pub inbox: mirrornet_receiver::Inbox,
    pub guard: Arc<Guard>,
    pub switch: Arc<Switch>,
    this: Weak<Self>,
    runtime: Handle,
    returning: Arc<Semaphore>,
}

/// Why a message goes no further.
pub(crate) enum Stop {
    Held,
    Rejected(String),
    /// It has no verdict yet, for this reason.
    Deferred(Box<Entry>, String),
}

impl Gate {
    pub async fn open(agent: &Agent, options: InboxOptions) -> Result<Arc<Self>, InboxError> {
        let inbox = agent.switch.receivers.open(options).await?;
        Ok(Arc::new_cyclic(|this| Self {
            inbox,
            guard: agent.guard.clone(),
            switch: agent.switch.clone(),
            this: this.clone(),
            runtime: Handle::current(),
            returning: Arc::new(Semaphore::new(RETURNING_BYTES)),
        }))
    }

    /// Rates a message, and holds it to the door's rules.
    pub fn admit(
        &self,
        network: &Network,
        message: &mut Message,
        terms: Terms,
    ) -> Result<(), Refusal> {
        let tier = message.rate(network);
        let route = (message.sender(), self.inbox.address());
        mirrornet_guard::admit(network, route, (message.payload(), tier), terms)
    }

    /// Whether a message has expired by this machine's clock, and the relays have yet to say if that
    /// is so. It can then be neither handled nor given up.
    pub fn is_in_doubt(&self, message: &Message) -> bool {
        let can_expire = !message.was_held() || message.reply_to().is_some();
        can_expire && self.inbox.has_passed(message.expires_at()).is_none()
    }

    /// Whether a message that has waited may still be handled. One that has expired since it was
    /// taken, or that the topology now bars, is settled.
    pub fn recheck(&self, network: &Network, message: &mut Message, terms: Terms) -> bool {
        !self.inbox.has_lapsed(message)
            && self
                .admit(network, message, terms)
                .map_err(|why| self.turn_away(message, &why))
                .is_ok()
    }

    /// Takes a message through the door, its contract and the checks.
    pub async fn screen(&self, mut message: Message, terms: Terms) -> Result<Message, Stop> {
        let network = self.switch.network();
        let outcome = match self.admit(&network, &mut message, terms) {
            Ok(()) => {
                self.guard.screen(&network, (message.arrival(), message.tier()), terms.asked).await
            }
            Err(refusal) => Outcome::Rejected(refusal),
        };
        self.carry_out(message, outcome, terms)
    }

    /// Takes in the reply that a caller waits for, and settles it. `context` is its request's.
    pub async fn take_reply(
        &self,
        mut reply: Message,
        context: Option<Context>,
    ) -> Result<Message, RequestError> {
        let network = self.switch.network();
        let terms = Terms { context, min_tier: None, asked: true };
        let id = reply.id();
        if self.guard.screens(&network) {
            reply = self.screen(reply, terms).await.map_err(|stop| match stop {
                Stop::Held => RequestError::Held(id),
                Stop::Rejected(why) | Stop::Deferred(_, why) => RequestError::Blocked(why),
            })?;
        } else if let Err(refusal) = self.admit(&network, &mut reply, terms) {
            self.turn_away(&reply, &refusal);
            return Err(RequestError::Blocked(refusal.reason));
        }
        self.inbox.ack(&reply);
        Ok(self.pass(&network, reply, terms).asked_for())
    }

    pub fn carry_out(
        &self,
        message: Message,
        outcome: Outcome,
        terms: Terms,
    ) -> Result<Message, Stop> {
        let refusal = match outcome {
            Outcome::Deliver(flags) => return Ok(message.flagged(flags)),
            Outcome::Held(findings) => {
                self.inbox.note_held(&message, &findings);
                self.inbox.ack(&message);
                return Err(Stop::Held);
            }
            Outcome::Known => {
                self.inbox.ack(&message);
                return Err(Stop::Held);
            }
            // A reply cannot come again, and a strict lane cannot go on without its message.
            Outcome::Deferred(entry, why)
                if terms.asked || entry.arrival.header.flags.has(Flags::STRICT) =>
            {
                self.inbox.note_deferred(&message, &why);
                Refusal::new("receiver", "the receiver can neither check nor hold it".into())
            }
            Outcome::Deferred(entry, why) => return Err(Stop::Deferred(entry, why)),
            Outcome::Rejected(refusal) => refusal,
        };
        self.turn_away(&message, &refusal);
        Err(Stop::Rejected(refusal.reason))
    }

    /// Records a pass, unless all that the message had to have was an allowed sender.
    pub fn pass(&self, network: &Network, message: Message, terms: Terms) -> Message {
        let to = self.inbox.address();
        let rules = network.policy.rules(&message.to().agent);
        if self.guard.screens(network)
            || terms.is_strict()
            || rules.min_tier_at(to.inbox.as_ref()) > Tier::Untrusted
            || !rules.max_size.is_empty()
        {
            self.guard.note_pass(&candidate(&message), message.flags());
        }
        message
    }

    pub fn turn_away(&self, message: &Message, refusal: &Refusal) {
        self.guard.note_refusal("reject", &candidate(message), refusal);
        match message.original() {
            Some(original) => self.return_letter(message, original.attempts, &refusal.reason),
            None => self.inbox.turn_away(message, &refusal.in_full(), &refusal.reason),
        }
    }

    /// Makes a dead letter that was tried again a dead letter once more, since rejecting it would
    /// tell nobody. If that fails it stays unacknowledged, and comes when the inbox is next opened.
    fn return_letter(&self, message: &Message, attempts: u32, why: &str) {
        let reason = format!("the guard refused it: {why}");
        let size = message.payload().bytes().len().clamp(RETURNING_MIN, RETURNING_BYTES);
        let Ok(room) = self.returning.clone().try_acquire_many_owned(size as u32) else {
            return self.inbox.note_deferred(message, &reason);
        };
        let Some(this) = self.this.upgrade() else { return };
        let message = message.clone();
        self.runtime.spawn(async move {
            let _room = room;
            match dead::store(&this.switch, &message, attempts, &reason).await {
                Ok(()) => {
                    dead::log(&message, attempts, &reason);
                    this.inbox.ack(&message);
                }
                Err(error) => this.inbox.note_deferred(&message, &format!("{reason}; {error}")),
            }
        });
    }
}

pub(super) fn candidate(message: &Message) -> Candidate {
    Candidate::new(message.id(), message.to().clone(), message.payload().clone(), message.tier())
}
