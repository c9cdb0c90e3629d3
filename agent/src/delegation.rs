//! Lending another agent some of what this one may do, and acting on what was lent.

use std::time::SystemTime;

use mirrornet_common::{Network, Timestamp};
use mirrornet_guard::{Desk, Grant, GrantError, GrantOptions};
use mirrornet_receiver::Message;

use crate::Agent;

impl Agent {
    /// Grants the agent `to` those of `scopes` that this one holds and that `to` may hold. It fails
    /// if that leaves none. Nothing is sent: [`attach`](Grant::attach) the grant to a message.
    pub fn grant(
        &self,
        to: &str,
        scopes: &[impl AsRef<str>],
        options: GrantOptions,
    ) -> Result<Grant, GrantError> {
        let keys = self.follower.held.lock().clone();
        self.desk().issue((&self.switch.network(), now()), &keys, (to, scopes), &options)
    }

    /// The grant that came with a message, to use or to pass on. That allows the message's sender
    /// nothing: see [`authorize`](Self::authorize).
    pub fn grant_in(&self, message: &Message) -> Result<Grant, GrantError> {
        Desk::read((&self.switch.network(), now()), message.grant_token().cloned())
    }

    /// The grant that a token stands for, as `Display` wrote it.
    pub fn read_grant(&self, token: &str) -> Result<Grant, GrantError> {
        Desk::parse((&self.switch.network(), now()), token)
    }

    /// Succeeds if the sender of `message` may use `scope`. Call it before acting for that sender.
    ///
    /// A message with a grant is judged by the grant alone, and takes one of its steps, on disk.
    /// The same message and scope are one step however often they come. A message with no grant is
    /// allowed only what its sender holds in the topology.
    pub async fn authorize(&self, message: &Message, scope: &str) -> Result<(), GrantError> {
        let message = (message.arrival(), message.tier());
        let scope = scope.to_owned();
        self.at_desk(move |desk, at| desk.authorize(at, message, &scope)).await
    }

    /// Makes [`authorize`](Self::authorize) refuse a grant for good, and all that were made under
    /// it, in every process that shares this agent's state directory. `grant` is its
    /// [`id`](Grant::id) or its token.
    ///
    /// Other agents must be told: see [`accept_revocation`](Self::accept_revocation). So an agent
    /// that may be the grant's issuer or grantee, and has never honoured it, gets
    /// [`GrantError::NotHonouredHere`].
    pub async fn revoke(&self, grant: &str) -> Result<(), GrantError> {
        let grant = grant.to_owned();
        self.at_desk(move |desk, at| desk.revoke(at, &grant)).await
    }

    /// Revokes the grant that came with `message`, if its sender issued that grant or one that it
    /// was made under.
    pub async fn accept_revocation(&self, message: &Message) -> Result<(), GrantError> {
        let by = message.sender().clone();
        let token = message.grant_token().cloned();
        // A clock that is ahead would take a live grant for expired, and leave it unrevoked.
        let sent_at = message.sent_at().into();
        self.at_desk(move |desk, (network, now)| {
            desk.revoke_for((network, now.min(sent_at)), &by, token)
        })
        .await
    }

    fn desk(&self) -> Desk {
        Desk::new(self.name().clone(), self.registry.state_dir())
    }

    async fn at_desk<T: Send + 'static>(
        &self,
        work: impl FnOnce(Desk, (&Network, Timestamp)) -> T + Send + 'static,
    ) -> T {
        let desk = self.desk();
        let network = self.switch.network();
        self.guard.blocking(move |_| work(desk, (&network, now()))).await
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
