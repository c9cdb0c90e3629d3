//! One call's answer at its caller: chunks in order, all from one run of the handler, and one end.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use mirrornet_common::{Arrival, CallHeader, Position, unshare_payload};

use super::window::{WINDOW, cost};

/// The most that is kept unread, besides the largest chunk. An honest handler stays within one
/// window, and a caller that rejoins its call may meet up to two more that it has had before.
const MAX_UNREAD: usize = 4 * WINDOW;

/// The replies to one request that have come from the agent that was asked.
#[derive(Debug, Default)]
pub struct Answer {
    /// The run that the first reply came from.
    run: Option<u64>,
    /// The index of the first that is ready.
    next: u64,
    ready: VecDeque<Arrival>,
    /// Those that have overtaken another.
    early: BTreeMap<u64, Arrival>,
    unread: usize,
    largest: usize,
    /// The cost of the chunks that have been read since progress was last reported.
    unreported: usize,
    /// Whether the handler's end has come, though perhaps not all before it.
    has_end: bool,
    /// Whether all is here that will ever be read.
    is_complete: bool,
    broken: Option<Break>,
    unwanted: Vec<Arrival>,
    /// Replies that show a second run. They are wanted until the close, since a caller that rejoins
    /// the call has no other way to learn of it.
    of_other_run: Vec<Arrival>,
}

/// The next piece of an answer.
#[derive(Debug)]
pub enum Part {
    /// More follows this.
    Chunk(Arrival),
    /// The result or the error. Nothing follows it.
    End(Arrival),
    /// The answer stops here, with no end of its own.
    Broken(Break),
}

/// Why an answer cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// The handler was lost, and has been started again.
    Restarted,
    /// The handler has sent far more than its window allows.
    Overrun,
    /// The call ended before this caller joined it, and the rest of its answer has been taken.
    Taken,
}

impl Answer {
    /// Takes a reply, in any order and any number of times.
    pub fn handle_reply(&mut self, mut reply: Arrival) {
        let at = match reply.call() {
            _ if self.is_complete => return self.unwanted.push(reply),
            Some(CallHeader::Chunk(at) | CallHeader::End(at)) => at,
            None => Position::default(),
            Some(_) => return self.unwanted.push(reply),
        };
        if *self.run.get_or_insert(at.run) != at.run {
            return self.handle_other_run(reply);
        }
        if at.index < self.awaited() || self.early.contains_key(&at.index) {
            return self.unwanted.push(reply);
        }
        // A chunk that waits must not keep its whole round, which `unread` does not count.
        if self.unread > 0 {
            unshare_payload(reply.payload_mut());
        }
        self.has_end |= !is_chunk(&reply);
        self.unread += cost(reply.payload());
        self.largest = self.largest.max(cost(reply.payload()));
        if at.index == self.awaited() {
            self.push(reply);
            self.advance();
        } else {
            self.early.insert(at.index, reply);
        }
        if self.unread.saturating_sub(self.largest) > MAX_UNREAD {
            self.handle_break(Break::Overrun);
        }
    }

    /// An earlier caller with the same key had dealt with all before `reached`. This comes before
    /// the first [`poll_part`](Self::poll_part).
    pub fn handle_resume(&mut self, reached: Position) {
        if *self.run.get_or_insert(reached.run) != reached.run {
            self.of_other_run.extend(self.ready.drain(..));
            self.is_complete = false;
            return self.handle_break(Break::Restarted);
        }
        while self.next < reached.index && self.ready.front().is_some_and(is_chunk) {
            self.next += 1;
            let read = self.ready.pop_front();
            self.discard(read);
        }
        self.next = self.next.max(reached.index);
        let later = self.early.split_off(&self.next);
        let read = mem::replace(&mut self.early, later);
        self.discard(read.into_values());
        self.advance();
    }

    /// No more will come. What is here in order can still be read.
    pub fn handle_break(&mut self, why: Break) {
        if !mem::replace(&mut self.is_complete, true) {
            self.broken = Some(why);
        }
    }

    /// The next part, if it is here. After an end or a break there is none.
    pub fn poll_part(&mut self) -> Option<Part> {
        let Some(reply) = self.ready.pop_front() else {
            return self.broken.take().map(Part::Broken);
        };
        if !is_chunk(&reply) {
            return Some(Part::End(reply));
        }
        self.next += 1;
        self.unread -= cost(reply.payload());
        self.unreported += cost(reply.payload());
        Some(Part::Chunk(reply))
    }

    /// The place to report to the handler, once enough has been read to be worth a message.
    pub fn poll_progress(&mut self) -> Option<Position> {
        if self.unreported < WINDOW / 2 || self.has_end {
            return None;
        }
        self.unreported = 0;
        self.position()
    }

    /// The replies that will never be read, and so can be acknowledged.
    pub fn poll_unwanted(&mut self) -> Vec<Arrival> {
        mem::take(&mut self.unwanted)
    }

    /// The caller reads no more, so all that is here or comes later is unwanted.
    pub fn handle_close(&mut self) {
        self.is_complete = true;
        self.unwanted.append(&mut self.of_other_run);
        self.unwanted.extend(self.ready.drain(..).chain(mem::take(&mut self.early).into_values()));
    }

    /// How far the answer has been read, if any of it has come.
    pub fn position(&self) -> Option<Position> {
        Some(Position { run: self.run?, index: self.next })
    }

    /// Whether the handler is known to have ended.
    pub fn has_end(&self) -> bool {
        self.has_end
    }

    /// Whether all is here that will ever be read.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Two runs are never spliced. Even if the first one's end has come, a chunk that it overtook
    /// may have been lost with its handler, and so is not waited for.
    fn handle_other_run(&mut self, reply: Arrival) {
        self.has_end = !is_chunk(&reply);
        if self.has_end && reply.is_error() {
            return self.push(reply);
        }
        self.of_other_run.push(reply);
        self.handle_break(Break::Restarted);
    }

    fn awaited(&self) -> u64 {
        self.next.saturating_add(self.ready.len() as u64)
    }

    fn push(&mut self, reply: Arrival) {
        self.is_complete = !is_chunk(&reply);
        self.ready.push_back(reply);
    }

    fn advance(&mut self) {
        while !self.is_complete
            && let Some(reply) = self.early.remove(&self.awaited())
        {
            self.push(reply);
        }
    }

    fn discard(&mut self, replies: impl IntoIterator<Item = Arrival>) {
        for reply in replies {
            self.unread -= cost(reply.payload());
            self.unwanted.push(reply);
        }
    }
}

fn is_chunk(reply: &Arrival) -> bool {
    matches!(reply.call(), Some(CallHeader::Chunk(_)))
}
