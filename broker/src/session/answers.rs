//! What becomes of a request: the cluster answers it, or it is given up.

use mirrornet_common::{
    Frame, Name, Now, Receipt,
    frame::{
        Code, Reason,
        backlog::{Backlog, Held},
    },
};

use super::{Incoming, LEADERLESS, Session, requests::Purpose};
use crate::{
    api::{Answer, Problem, State},
    layout::Bin,
};

impl Session {
    pub fn handle_answer(&mut self, now: Now, id: u64, message: Incoming) {
        self.heard_at = now.tick;
        let Some(purpose) = self.requests.purpose(id).cloned() else { return };
        let is_done = match (purpose, message.status) {
            (Purpose::Scan(bin, from), Some(404)) => {
                self.cursors[bin as usize].handle_found(from, None);
                true
            }
            (Purpose::Put(round, to), Some(_)) => {
                self.frames.push_back(Frame::Refused(round, self.no_mailbox(&to)));
                true
            }
            (Purpose::Info(_), Some(_)) => {
                let text = "the node does not pass this agent's requests on: reload it again";
                self.problem = Some((text.into(), false));
                false
            }
            (Purpose::Fetch(round, place), Some(404)) => {
                // The replica that answered lags, unless that copy has been deleted meanwhile.
                let is_kept = self.holdings.find(&round).is_some_and(|it| it.place == place);
                if is_kept {
                    self.requests.hurry(id)
                } else {
                    self.fetch(&round)
                }
                !is_kept
            }
            // The stream has no leader.
            (_, Some(_)) => false,
            (Purpose::Scan(bin, from), None) => self.scanned(now, bin, from, message),
            (Purpose::Fetch(round, _), None) => self.fetched(now, &round, message),
            (purpose, None) => self.answered(now, purpose, Answer::parse(&message.payload)),
        };
        if is_done {
            self.requests.finish(id);
        }
    }

    pub(super) fn give_up(&mut self, now: Now, purpose: Purpose) {
        match purpose {
            Purpose::Put(round, _) => {
                let text = "the recipient's stream has no leader, or has not been set up";
                self.frames.push_back(Frame::Refused(round, Reason::new(Code::DISK, text)));
            }
            Purpose::Receipt(receipt) => self.settle(now, receipt),
            Purpose::Scan(bin, from) => self.cursors[bin as usize].handle_found(from, None),
            Purpose::Delete => self.strays.note_untracked(now.wall),
            Purpose::Backlog => self.frames.push_back(Backlog::default().into_frame()),
            // The receiver asks again for a body, and `handle_timeout` after a stream.
            Purpose::Fetch(..) | Purpose::Info(_) => {}
        }
    }

    /// Takes an answer in JSON, and says whether that ends the request.
    fn answered(&mut self, now: Now, purpose: Purpose, answer: Answer) -> bool {
        match (purpose, answer.working_state(), answer.error) {
            (Purpose::Put(round, _), _, Some(problem)) => {
                self.frames.push_back(Frame::Refused(round, problem.refusal()));
            }
            (Purpose::Put(round, _), ..) if answer.seq > 0 => {
                self.memory.note_stored(&round);
                self.frames.push_back(Frame::Stored(round));
            }
            (Purpose::Receipt(receipt), _, None) if answer.seq > 0 => self.settle(now, receipt),
            (Purpose::Delete, _, problem) => {
                return problem.is_none_or(|it| !Problem::NOT_READY.contains(&it.err_code));
            }
            (Purpose::Backlog, state, _) => {
                let to = state.map(|state| Held { rounds: state.messages, bytes: state.bytes });
                self.frames.push_back(Backlog { to, ..Backlog::default() }.into_frame());
            }
            (Purpose::Info(bin), Some(state), _) => self.has_leader(now, bin, state),
            (Purpose::Info(_), _, problem) => {
                self.problem = problem.map(|problem| match problem.err_code {
                    Problem::NO_STREAM => ("`mirror nats setup` has not been run".into(), true),
                    _ => (problem.text(), false),
                });
                return false;
            }
            _ => return false,
        }
        true
    }

    fn has_leader(&mut self, now: Now, bin: Bin, state: State) {
        if bin == Bin::Receipts {
            let end = state.last_seq.saturating_add(1);
            self.memory.next_receipt = Some(end);
            self.cursors[bin as usize].read_from(end);
        } else {
            self.has_mailbox = true;
        }
        if self.is_open() {
            self.working_until = now.tick + LEADERLESS;
        }
    }

    /// Deletes the rounds that a receipt completes. Until the cluster has the receipt they stay, so
    /// that if the connection ends, the next one's votes bring it back.
    fn settle(&mut self, now: Now, receipt: Receipt) {
        self.holdings.settle(receipt).into_iter().for_each(|place| self.delete(now, place));
    }

    /// The server says only that nothing takes the subject. For an agent that is moving, that is
    /// what a home says that has not heard of the move.
    fn no_mailbox(&self, to: &Name) -> Reason {
        let home = self.network.homes.as_ref().and_then(|homes| homes.of.get(to));
        if home.is_some_and(|home| home.previous.is_some()) {
            let text = format!("its configuration does not have {to}'s move: print and reload it");
            return Reason::new(Code::NOT_HOME, text);
        }
        let text = "its configuration has no mailbox there that this agent may write to";
        Reason::new(Code::DISK, text)
    }
}
