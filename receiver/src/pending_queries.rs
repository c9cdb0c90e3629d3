//! Remembers which inboxes have pinged a relay or asked it the time, since its answers name no inbox.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::{Frame, Name};
use mirrornet_transport::FIRST_PING;

/// More questions than the open inboxes can have asked.
const MAX_UNANSWERED: usize = 1 << 17;

type InboxName = Option<Name>;

#[derive(Debug, Default)]
pub(crate) struct PendingQueries {
    pings_sent: u64,
    /// Each inbox's unanswered ping: its token on the link, and the inbox's own.
    pings: BTreeMap<InboxName, (u64, u64)>,
    /// The inboxes that have asked the backlog question, in order. One that has closed leaves `None`.
    backlog: VecDeque<Option<InboxName>>,
}

impl PendingQueries {
    /// Takes note of a frame that an inbox is sending, and returns it as the link must carry it.
    pub(crate) fn note_sent(&mut self, inbox: &InboxName, frame: Frame) -> Frame {
        if matches!(frame, Frame::BacklogQuery { .. }) {
            self.backlog.push_back(Some(inbox.clone()));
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
            let asker = self.backlog.pop_front().flatten();
            return asker.map(|inbox| (inbox, frame.clone())).into_iter().collect();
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
        self.backlog.iter_mut().for_each(|asker| drop(asker.take_if(|asker| asker == inbox)));
        // A relay that never answers must not be remembered for every inbox that there has been.
        if self.backlog.len() > MAX_UNANSWERED {
            self.backlog.retain(Option::is_some);
        }
    }
}
