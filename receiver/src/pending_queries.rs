//! Remembers which inboxes have pinged a relay or asked it the time, since its answers name no inbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use mirrornet_common::{Frame, Name};
use mirrornet_transport::FIRST_PING;

type InboxName = Option<Name>;

#[derive(Debug, Default)]
pub(crate) struct PendingQueries {
    pings_sent: u64,
    /// Each inbox's unanswered ping: its token on the link, and the inbox's own.
    pings: BTreeMap<InboxName, (u64, u64)>,
    /// The inboxes that have asked the backlog question, for the clock in its answer.
    backlog: BTreeSet<InboxName>,
}

impl PendingQueries {
    /// Takes note of a frame that an inbox is sending, and returns it as the link must carry it.
    pub(crate) fn note_sent(&mut self, inbox: &InboxName, frame: Frame) -> Frame {
        if matches!(frame, Frame::BacklogQuery { .. }) {
            self.backlog.insert(inbox.clone());
        }
        let Frame::Ping(own) = frame else { return frame };
        let token = FIRST_PING + self.pings_sent;
        self.pings_sent += 1;
        self.pings.insert(inbox.clone(), (token, own));
        Frame::Ping(token)
    }

    /// The inboxes that a frame answers, each with its answer.
    pub(crate) fn take_answered(&mut self, frame: &Frame) -> Vec<(InboxName, Frame)> {
        if matches!(frame, Frame::Backlog(_)) {
            return mem::take(&mut self.backlog)
                .into_iter()
                .map(|it| (it, frame.clone()))
                .collect();
        }
        let Frame::Pong(last) = frame else { return Vec::new() };
        // A relay that has several pings answers only the last.
        let mut answered = Vec::new();
        self.pings.retain(|inbox, (token, own)| {
            let is_answered = *token <= *last;
            if is_answered {
                answered.push((inbox.clone(), Frame::Pong(*own)));
            }
            !is_answered
        });
        answered
    }

    pub(crate) fn forget(&mut self, inbox: &InboxName) {
        self.pings.remove(inbox);
        self.backlog.remove(inbox);
    }
}
