//! Lanes that carry one message each: a request, a reply or a dead letter. Such a message waits for
//! no other, and has its own time to live.

use std::time::Duration;

use mirrornet_common::Address;
use mirrornet_sender::{Lane, LaneExt, LaneOptions, LaneOptionsExt, SendError};

use crate::links::Roles;

/// Opens a lane that no later one follows. `ttl` is cut down to what the topology allows.
pub(crate) fn lane(
    roles: &Roles,
    to: Address,
    options: LaneOptions,
    ttl: Duration,
) -> Result<Lane, SendError> {
    let ttl = ttl.min(roles.network().limits.max_ttl);
    roles.open_lane(to, options.ttl(ttl).unfollowed())
}

/// Once nobody waits for it, its message is worth neither sending nor the memory to send it again.
pub(crate) struct AbandonOnDrop(pub(crate) Lane);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
