//! Whether a consumer's receiver is subscribed to the address, and how many terms it has had there.

use std::{collections::BTreeSet, mem};

use mirrornet_common::{MessageId, Name, Now};
use mirrornet_receiver::Receiver;

#[derive(Debug, Default)]
pub(super) struct Reception {
    /// A consumer that has just started is subscribed, in the hope of being alone.
    is_subscribed: bool,
    terms: u64,
    /// The senders that the application has paused, which outlasts a term.
    paused: BTreeSet<Name>,
}

impl Reception {
    /// That of a receiver which never stands by.
    pub(super) fn sole() -> Self {
        Self { terms: 1, ..Self::default() }
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    /// How many times it has begun to receive as the leader.
    pub(super) fn terms(&self) -> u64 {
        self.terms
    }

    pub(super) fn subscribe(&mut self, now: Now, receiver: &mut Receiver) {
        if !mem::replace(&mut self.is_subscribed, true) {
            receiver.take_over(now);
        }
    }

    pub(super) fn begin_term(&mut self, now: Now, receiver: &mut Receiver) {
        self.subscribe(now, receiver);
        self.terms += 1;
        self.paused.iter().for_each(|sender| receiver.pause(now, sender));
    }

    /// Returns the messages that the receiver has given out, and that have no verdict.
    pub(super) fn stand_by(
        &mut self,
        now: Now,
        receiver: &mut Receiver,
    ) -> impl Iterator<Item = MessageId> + use<> {
        let delivered = mem::take(&mut self.is_subscribed).then(|| receiver.stand_by(now));
        let runs = delivered.into_iter().flatten();
        runs.flat_map(|(lane, run)| run.map(move |number| lane.message(number)))
    }

    pub(super) fn pause(&mut self, now: Now, sender: &Name, receiver: &mut Receiver) {
        self.paused.insert(sender.clone());
        receiver.pause(now, sender);
    }

    pub(super) fn resume(&mut self, now: Now, sender: &Name, receiver: &mut Receiver) {
        if self.paused.remove(sender) {
            receiver.resume(now, sender);
        }
    }
}
