//! What becomes of a request: the cluster answers it, or it is given up.

use mirrornet_common::{
    Frame, Name, Now, Receipt,
    frame::{
        Code, Reason,
        backlog::{Backlog, BacklogSize},
    },
};

use super::{Incoming, LEADERLESS, Request, Session, requests::Purpose};
use crate::{
    api::{Answer, NO_RESPONDERS, NOT_FOUND, Problem, State, TOO_MANY_REQUESTS, status_text},
    layout::Bin,
};

impl Session {
    pub fn handle_answer(&mut self, now: Now, id: u64, message: Incoming) {
        self.heard_at = now.tick;
        let Some(purpose) = self.requests.purpose(id).cloned() else { return };
        let is_done = match (purpose, message.status) {
            (Purpose::Scan(bin, from), Some(NOT_FOUND)) => {
                self.cursors[bin as usize].handle_found(from, None);
                true
            }
            (Purpose::Put(round, to), Some(status)) => {
                let refusal = match status {
                    NO_RESPONDERS => self.no_mailbox(&to),
                    TOO_MANY_REQUESTS => Reason::new(Code::RATE, status_text(status)),
                    _ => Reason::new(Code::DISK, status_text(status)),
                };
                self.frames.push_back(Frame::Refused(round, refusal));
                true
            }
            (Purpose::Info(_), Some(status)) => {
                let text = match status {
                    NO_RESPONDERS => {
                        "the node does not pass this agent's requests on: reload it again".into()
                    }
                    _ => status_text(status),
                };
                self.problem = Some((text, false));
                false
            }
            (Purpose::Stamp, Some(_)) => {
                self.clock.handle_stamp(None);
                true
            }
            (_, Some(TOO_MANY_REQUESTS)) => {
                self.requests.postpone(id);
                false
            }
            (Purpose::Fetch(round, place), Some(NOT_FOUND)) => {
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
            (purpose, None) => self.answered(now, id, purpose, Answer::parse(&message.payload)),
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
            Purpose::Backlog => self.frames.push_back(Frame::Backlog(Backlog::default().into())),
            Purpose::Stamp => self.clock.handle_stamp(None),
            // The receiver asks again for a body, and `handle_timeout` after a stream.
            Purpose::Fetch(..) | Purpose::Info(_) => {}
        }
    }

    /// Takes an answer in JSON, and says whether that ends the request.
    fn answered(&mut self, now: Now, id: u64, purpose: Purpose, answer: Answer) -> bool {
        self.clock.handle_answer(now.tick, &answer);
        match (purpose, answer.working_state(), answer.error) {
            (Purpose::Put(round, _), _, Some(problem)) => {
                self.frames.push_back(Frame::Refused(round, problem.refusal()));
            }
            (Purpose::Put(round, _), ..) if answer.seq > 0 => {
                self.memory.note_stored(&round);
                self.frames.push_back(Frame::Stored(round));
            }
            (Purpose::Receipt(receipt), _, None) if answer.seq > 0 => self.settle(now, receipt),
            (Purpose::Receipt(_) | Purpose::Delete, _, Some(it)) if it.is_too_many_requests() => {
                self.requests.postpone(id);
                return false;
            }
            (Purpose::Stamp, _, problem) => {
                self.clock.handle_stamp(Some(answer.seq).filter(|&it| it > 0 && problem.is_none()));
                self.ask_after_silent_streams();
            }
            (Purpose::Delete, _, problem) => {
                return problem.is_none_or(|it| !Problem::NOT_READY.contains(&it.err_code));
            }
            (Purpose::Backlog, state, _) => {
                let to =
                    state.map(|state| BacklogSize { rounds: state.messages, bytes: state.bytes });
                let clock = self.clock.time(now.tick);
                self.frames
                    .push_back(Frame::Backlog(Backlog { to, clock, ..Backlog::default() }.into()));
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
            self.follow_receipts(state.last_seq);
            self.read_clock(now, state.last_seq);
        } else {
            self.has_mailbox = true;
        }
        if self.is_open() {
            self.problem = None;
            self.working_until = now.tick + LEADERLESS;
        }
    }

    fn follow_receipts(&mut self, last_seq: u64) {
        let cursor = &mut self.cursors[Bin::Receipts as usize];
        if !cursor.is_following() {
            let end = last_seq.saturating_add(1);
            self.memory.next_receipt = Some(end);
            cursor.read_from(end);
        }
    }

    fn read_clock(&mut self, now: Now, last_receipt: u64) {
        if let Some(stamp) = self.clock.handle_receipts(last_receipt) {
            self.delete(now, (Bin::Receipts, stamp));
        }
        if self.clock.poll_stamp() {
            let subject = self.subject(Bin::Receipts, &self.me);
            let stamp = Request { subject, frame: None, payload: Default::default() };
            self.requests.push(stamp, Purpose::Stamp, 0);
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
