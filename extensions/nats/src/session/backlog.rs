//! The agent's questions about its backlog. An answer renews a consumer's lease, so each question
//! gets one only from a stream's leader that was asked after it, and they are answered in order.

#[derive(Debug, Default)]
pub(super) struct BacklogQueries {
    /// How many the request that is under way will answer.
    asked: usize,
    /// How many wait for the next request.
    due: usize,
}

impl BacklogQueries {
    pub(super) fn push(&mut self) {
        self.due += 1;
    }

    /// Says, once, that a request is to be sent.
    pub(super) fn poll_request(&mut self) -> bool {
        let is_due = self.asked == 0 && self.due > 0;
        if is_due {
            self.asked = std::mem::take(&mut self.due);
        }
        is_due
    }

    /// The request has been answered. Returns how many questions that answers.
    pub(super) fn take_answered(&mut self) -> usize {
        std::mem::take(&mut self.asked)
    }

    /// The request has been given up, so another must be sent.
    pub(super) fn handle_loss(&mut self) {
        self.due += std::mem::take(&mut self.asked);
    }
}
