//! Gives a request the permit that lets its reply past the relays.

use mirrornet_common::{Content, LaneId, Now, protection::Permit};

use crate::Sender;

impl Sender {
    /// `None` unless `content` is a request on a network that limits who may talk to whom.
    pub(crate) fn with_permit(&self, now: Now, lane: LaneId, content: &Content) -> Option<Content> {
        let reply_to = content.reply_to.as_ref().filter(|_| self.network.policy.limits_talk())?;
        let lane = self.lanes.get(&lane)?;
        let identity = self.identity.as_ref()?;
        let permit =
            Permit::new(identity, &self.network, &lane.to.agent, reply_to, now.wall + lane.ttl);
        Some(Content { permit: Some(permit.into()), ..content.clone() })
    }
}
