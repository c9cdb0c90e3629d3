//! The one place where the guard is asked about a message, and its decision is carried out.

use std::sync::Arc;

use mirrornet_common::{Network, Verdict, labels::Context};
use mirrornet_guard::{Decision, Guard, QuarantineError, Releases, Requirements, StreamHistory};
use mirrornet_receiver::{Inbox, InboxError};

use super::options::InboxOptions;
use crate::{
    calls::lanes::CallLanes,
    links::Roles,
    message::{Message, MessageExt},
    pool::membership::{Membership, PendingVerdict},
};

/// One address's messages. They come through its consumers' pool, or as releases from the quarantine,
/// and each is settled where it came from.
pub(crate) struct GuardedInbox {
    pub inbox: Arc<Inbox>,
    pub membership: Arc<Membership>,
    pub releases: Releases,
    pub guard: Arc<Guard>,
    pub roles: Arc<Roles>,
    requirements: Requirements,
}

impl GuardedInbox {
    /// Opens an inbox in memory, at an address that no other consumer can know.
    pub(crate) async fn open_private(
        roles: &Arc<Roles>,
        guard: &Arc<Guard>,
        options: InboxOptions,
    ) -> Result<Arc<Self>, InboxError> {
        let options = options.in_memory();
        let inbox = roles.receivers.open(options.receive).await?;
        Ok(Self::new(Membership::private(inbox.into()), roles, guard, options.requirements))
    }

    /// Opens an application's inbox.
    pub(super) async fn open(
        lanes: &Arc<CallLanes>,
        guard: &Arc<Guard>,
        options: InboxOptions,
    ) -> Result<Arc<Self>, InboxError> {
        if options.receive.in_memory && !options.is_shared {
            return Self::open_private(&lanes.roles, guard, options).await;
        }
        let inbox = lanes.roles.receivers.open(options.receive).await?;
        let membership = Membership::open(inbox.into(), lanes, options.is_shared).await?;
        Ok(Self::new(membership, &lanes.roles, guard, options.requirements))
    }

    fn new(
        membership: Arc<Membership>,
        roles: &Arc<Roles>,
        guard: &Arc<Guard>,
        requirements: Requirements,
    ) -> Arc<Self> {
        Arc::new(Self {
            releases: guard.releases(membership.inbox.address().clone()),
            inbox: membership.inbox.clone(),
            membership,
            guard: guard.clone(),
            roles: roles.clone(),
            requirements,
        })
    }

    pub(super) fn network(&self) -> Arc<Network> {
        self.roles.network()
    }

    /// Whether a message may go on to the consumer now. If not, it has been dealt with.
    pub(super) fn admit(
        &self,
        network: &Network,
        message: &mut Message,
    ) -> Result<bool, InboxError> {
        if message.refusal.is_some() {
            return Ok(true);
        }
        let decision = self.decide(network, &self.requirements, message)?;
        Ok(goes_on(&decision))
    }

    /// Like `admit`, for a message that has waited, and so may have expired.
    pub(super) fn readmit(
        &self,
        network: &Network,
        message: &mut Message,
    ) -> Result<bool, InboxError> {
        Ok(!self.has_lapsed(message)? && self.admit(network, message)?)
    }

    /// Takes a message through its contract and the checks.
    pub(super) async fn screen(&self, message: &mut Message) -> Decision {
        self.screen_under(&self.network(), &self.requirements, message).await
    }

    /// Takes a reply that a caller waits for through all of the guard, which settles it unless it
    /// is to be delivered. `context` is that of its request, and `stream` is there if it is a chunk.
    pub(crate) async fn check_reply(
        &self,
        reply: &mut Message,
        context: Option<Context>,
        stream: Option<&mut StreamHistory>,
    ) -> Result<Decision, InboxError> {
        let network = self.network();
        let requirements = Requirements { context, min_tier: None };
        if let Some(history) = &stream {
            self.guard.place_in_stream(&network, &requirements, history, &mut reply.incoming);
        }
        let mut decision = Decision::Deliver;
        if self.guard.screens(&network) {
            decision = Box::pin(self.screen_under(&network, &requirements, reply)).await;
        }
        if decision == Decision::Deliver {
            decision = self.decide(&network, &requirements, reply)?;
        }
        if let Some(history) = stream.filter(|_| decision == Decision::Deliver) {
            history.push(&mut reply.incoming);
        }
        Ok(decision)
    }

    /// Whether a message can be neither handled nor given up for now. Another consumer may have been
    /// given it, or it has expired by this machine's clock and the relays have yet to say so too.
    pub(super) fn is_in_doubt(&self, message: &Message) -> bool {
        !self.membership.may_start()
            || can_expire(message) && self.inbox.has_passed(message.expires_at()).is_none()
    }

    /// Acknowledges a message, or rejects it if there is a reason.
    pub(super) fn settle(&self, message: &Message, reason: Option<&str>) -> PendingVerdict {
        // Its sender had its receipt when it was held, so only its file is left to settle.
        if message.was_held() {
            return self.inbox.pending_commit(self.settle_released(message)).into();
        }
        let verdict = reason.map_or(Verdict::Accepted, Verdict::rejected);
        self.membership.settle(message.arrival(), verdict, false)
    }

    /// Whether a message came from this inbox, and has no verdict yet.
    pub(super) fn is_unsettled(&self, message: &Message) -> bool {
        match message.was_held() {
            true => self.releases.is_unsettled(&message.id()),
            false => self.membership.is_unsettled(message.arrival()),
        }
    }

    fn decide(
        &self,
        network: &Network,
        requirements: &Requirements,
        message: &mut Message,
    ) -> Result<Decision, InboxError> {
        let decision = self.guard.decide(network, requirements, &mut message.incoming);
        let decision = decision.map_err(unusable)?;
        self.carry_out(message, &decision);
        Ok(decision)
    }

    async fn screen_under(
        &self,
        network: &Arc<Network>,
        requirements: &Requirements,
        message: &mut Message,
    ) -> Decision {
        let decision = self.guard.screen(network, requirements, &mut message.incoming).await;
        self.carry_out(message, &decision);
        decision
    }

    fn carry_out(&self, message: &mut Message, decision: &Decision) {
        match decision {
            Decision::Deliver | Decision::Defer(_) => {}
            Decision::Held => {
                let checks = message.flags().iter().map(|finding| finding.check.clone());
                self.inbox.report_held(message.id(), checks.collect());
                self.membership.settle(message.arrival(), Verdict::Accepted, false);
            }
            Decision::AlreadyHeld => {
                drop(self.membership.settle(message.arrival(), Verdict::Accepted, false))
            }
            Decision::Withdrawn => self.releases.forget(&message.id()),
            Decision::Reject(refusal) => {
                if let Some(fault) = &refusal.own_fault {
                    self.inbox.report_deferred(message.id(), fault.clone());
                }
                self.inbox.report_rejected(message.id(), refusal.reason.to_string());
                let verdict = Verdict::rejected(&refusal.for_sender());
                self.membership.settle(message.arrival(), verdict, true);
            }
            Decision::ReturnToDeadLetters(reason) => message.refusal = Some(reason.as_str().into()),
        }
    }

    /// Settles a message if it has expired, or its strict lane has failed, since it was taken.
    fn has_lapsed(&self, message: &Message) -> Result<bool, InboxError> {
        if !message.was_held() {
            return Ok(self.membership.has_lapsed(message.arrival()));
        }
        let has_expired =
            can_expire(message) && self.inbox.has_passed(message.expires_at()) == Some(true);
        if has_expired && self.releases.settle(&message.id()).map_err(unusable)? {
            self.inbox.report_expired(message.arrival());
        }
        Ok(has_expired)
    }

    fn settle_released(&self, message: &Message) -> Result<(), InboxError> {
        if !self.releases.is_for_this_inbox(&message.incoming) {
            return Err(InboxError::WrongInbox);
        }
        self.inbox.ensure_open()?;
        self.releases.settle(&message.id()).map(drop).map_err(unusable)
    }
}

/// Whether the consumer is to have the message, either to deliver it or to store it again.
pub(super) fn goes_on(decision: &Decision) -> bool {
    matches!(decision, Decision::Deliver | Decision::ReturnToDeadLetters(_))
}

/// A held message may wait for its reviewer as long as that takes, unless it has a caller, who has
/// gone by then.
fn can_expire(message: &Message) -> bool {
    !message.was_held() || message.reply_to().is_some()
}

fn unusable(error: QuarantineError) -> InboxError {
    InboxError::State(error.to_string())
}
