//! Has the receiver hold back the senders whose tasks wait with the leader, and no others.

use std::collections::BTreeSet;

use mirrornet_common::{Name, Now};
use mirrornet_receiver::Receiver;

use crate::pool::tasks::Tasks;

#[derive(Debug, Default)]
pub(super) struct Pacing {
    paused: BTreeSet<Name>,
}

impl Pacing {
    pub(super) fn follow(&mut self, now: Now, tasks: &Tasks, receiver: &mut Receiver) {
        self.paused.retain(|sender| {
            let waits = tasks.has_queued(sender);
            if !waits {
                receiver.resume(now, sender);
            }
            waits
        });
        for sender in tasks.queued_senders() {
            if self.paused.insert(sender.clone()) {
                receiver.pause(now, sender);
            }
        }
    }
}
