//! The bodies that one connection has asked for, in the order that they are given.

use std::collections::VecDeque;

use bytes::Bytes;
use mirrornet_common::Body;

use crate::{interface::Seq, mailboxes::Mailboxes};

/// A body up to this long does not wait behind longer ones, here or for credit.
pub(crate) const SMALL_BODY: usize = 32 << 10;
/// The most bodies asked for and not yet sent, at 16 bytes each.
const MAX_REQUESTS: usize = 16_384;
/// The bytes read from disk at a time, give or take a round. At most two such reads are in memory.
const READ_BYTES: usize = 1 << 20;

/// A body is first requested, then read from disk unless it is in memory, and then ready to send.
#[derive(Debug, Default)]
pub(crate) struct Fetches {
    requests: RequestQueue,
    is_reading: bool,
    ready: VecDeque<(Seq, Bytes)>,
    ready_bytes: usize,
}

/// The connection has asked for more bodies than it may. All its requests have been dropped.
pub(crate) struct TooMany;

impl Fetches {
    pub(crate) fn request(&mut self, seq: Seq, mailboxes: &Mailboxes) -> Result<(), TooMany> {
        if self.requests.len() == MAX_REQUESTS {
            // A relay slower than its peers collects requests that they have long since met.
            self.requests.retain(|seq| mailboxes.get(seq).is_some());
            if self.requests.len() > MAX_REQUESTS / 2 {
                self.requests = RequestQueue::default();
                return Err(TooMany);
            }
        }
        if let Some(round) = mailboxes.get(seq) {
            self.requests.push(seq, round.vote().header.body_len);
        }
        Ok(())
    }

    /// Makes the next bodies ready, and returns those that must be read from disk first.
    pub(crate) fn start_read(&mut self, mailboxes: &Mailboxes) -> Option<Vec<Seq>> {
        let mut seqs = Vec::new();
        let mut bytes = 0;
        while !self.is_reading && bytes < READ_BYTES && self.ready_bytes < READ_BYTES {
            let Some(seq) = self.requests.pop() else { break };
            let Some(round) = mailboxes.get(seq) else { continue };
            match &round.vote().body {
                Body::Attached(body) => self.push_ready(seq, body.clone()),
                Body::Stored => {
                    bytes += cost(round.vote().header.body_len as usize);
                    seqs.push(seq);
                }
                Body::Absent => {}
            }
        }
        self.is_reading |= !seqs.is_empty();
        (!seqs.is_empty()).then_some(seqs)
    }

    pub(crate) fn finish_read(&mut self, bodies: Vec<(Seq, Bytes)>) {
        self.is_reading = false;
        bodies.into_iter().for_each(|(seq, body)| self.push_ready(seq, body));
    }

    /// Whether requests are left that do not wait for a read.
    pub(crate) fn can_advance(&self) -> bool {
        !self.is_reading && self.requests.len() > 0
    }

    pub(crate) fn pop_ready(&mut self) -> Option<(Seq, Bytes)> {
        self.ready.pop_front().inspect(|(_, body)| self.ready_bytes -= cost(body.len()))
    }

    fn push_ready(&mut self, seq: Seq, body: Bytes) {
        self.ready_bytes += cost(body.len());
        self.ready.push_back((seq, body));
    }
}

/// What a body in a queue costs. Even an empty one is not free.
fn cost(len: usize) -> usize {
    len + 128
}

/// Small bodies and large ones each keep their order. While both wait, each gets half the bytes.
#[derive(Debug, Default)]
struct RequestQueue {
    small: VecDeque<(Seq, u32)>,
    large: VecDeque<(Seq, u32)>,
    /// How many bytes of small bodies may go before the next large one.
    small_share: u32,
}

impl RequestQueue {
    fn len(&self) -> usize {
        self.small.len() + self.large.len()
    }

    fn push(&mut self, seq: Seq, len: u32) {
        let queue = if len as usize <= SMALL_BODY { &mut self.small } else { &mut self.large };
        queue.push_back((seq, len));
    }

    fn pop(&mut self) -> Option<Seq> {
        if let Some(&(seq, len)) = self.small.front()
            && (len <= self.small_share || self.large.is_empty())
        {
            self.small_share = self.small_share.saturating_sub(len.max(1));
            self.small.pop_front();
            return Some(seq);
        }
        let (seq, len) = self.large.pop_front()?;
        self.small_share = len;
        Some(seq)
    }

    fn retain(&mut self, keep: impl Fn(Seq) -> bool) {
        self.small.retain(|&(seq, _)| keep(seq));
        self.large.retain(|&(seq, _)| keep(seq));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_bodies_pass_large_ones_and_neither_starves() {
        let mut requests = RequestQueue::default();
        (0..3).for_each(|seq| requests.push(seq, 40_000));
        (10..15).for_each(|seq| requests.push(seq, 20_000));
        let order: Vec<_> = std::iter::from_fn(|| requests.pop()).collect();
        assert_eq!(order, [0, 10, 11, 1, 12, 13, 2, 14]);
    }
}
