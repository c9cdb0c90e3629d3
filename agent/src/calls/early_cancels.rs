//! The calls that were given up before their requests came, or before a worker took them.

use std::collections::{HashMap, HashSet, VecDeque};

use mirrornet_common::{MessageId, Name};

/// How many of one agent's cancels are kept, at about 130 bytes each. Past it the oldest is
/// forgotten, and its request is handled if it has not expired.
const MAX_EARLY_CANCELS: usize = 16_384;

#[derive(Debug, Default)]
pub(crate) struct EarlyCancels {
    requests: HashSet<MessageId>,
    oldest_first: HashMap<Name, VecDeque<MessageId>>,
}

impl EarlyCancels {
    pub(crate) fn insert(&mut self, request: &MessageId) {
        let own = self.oldest_first.entry(request.lane.sender.clone()).or_default();
        if own.len() == MAX_EARLY_CANCELS {
            own.pop_front().map(|oldest| self.requests.remove(&oldest));
        }
        own.push_back(request.clone());
        self.requests.insert(request.clone());
    }

    /// Says whether a request was given up.
    pub(crate) fn remove(&mut self, request: &MessageId) -> bool {
        self.requests.remove(request)
    }
}
