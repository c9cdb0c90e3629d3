//! The other agents' streams that have stopped answering, and what each may have waiting.
//!
//! One may be electing a leader, or may never have been set up. Its requests are kept outside the
//! window, so that they hold up no other stream's.

use std::collections::BTreeMap;

/// The requests, and bytes of bodies, that may wait for one stream. It is a sender's whole window.
const BRIEF_LIMIT: (usize, usize) = (1024, 17 << 20);
/// The same once the silence has outlasted an election: enough to find out when it ends.
const LASTING_LIMIT: (usize, usize) = (16, 1 << 20);
/// The requests that may wait for all of them, at about 500 bytes each.
const MAX_WAITING: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct SilentStreams {
    by_subject: BTreeMap<String, SilentStream>,
    /// How many requests are set aside.
    pub waiting: usize,
}

#[derive(Debug, Default)]
struct SilentStream {
    state: Silence,
    requests: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Silence {
    /// It has answered, and some of what was set aside is still to be sent again.
    #[default]
    Over,
    Brief,
    Lasting,
}

impl SilentStreams {
    pub(crate) fn has(&self, subject: &str) -> bool {
        self.by_subject.get(subject).is_some_and(|stream| stream.state != Silence::Over)
    }

    /// A request was lost, and perhaps for the last time.
    pub(crate) fn note_loss(&mut self, subject: &str, is_last: bool) {
        let state = &mut self.by_subject.entry(subject.to_owned()).or_default().state;
        *state = (*state).max(if is_last { Silence::Lasting } else { Silence::Brief });
    }

    pub(crate) fn note_answer(&mut self, subject: &str) {
        let Some(stream) = self.by_subject.get_mut(subject) else { return };
        stream.state = Silence::Over;
        if stream.requests == 0 {
            self.by_subject.remove(subject);
        }
    }

    /// Sets a request for a silent subject aside, if there is room.
    pub(crate) fn admit(&mut self, subject: &str, weight: usize) -> bool {
        let Some(stream) = self.by_subject.get_mut(subject) else { return false };
        let (requests, bytes) =
            if stream.state == Silence::Lasting { LASTING_LIMIT } else { BRIEF_LIMIT };
        let fits = self.waiting < MAX_WAITING
            && stream.requests < requests
            && stream.bytes + weight <= bytes;
        if fits {
            stream.requests += 1;
            stream.bytes += weight;
            self.waiting += 1;
        }
        fits
    }

    pub(crate) fn release(&mut self, subject: &str, weight: usize) {
        let Some(stream) = self.by_subject.get_mut(subject) else { return };
        stream.requests -= 1;
        stream.bytes -= weight;
        self.waiting -= 1;
    }
}
