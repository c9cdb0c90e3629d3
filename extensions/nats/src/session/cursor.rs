//! How far one stream has been read.
//!
//! New messages are announced, but an announcement can be lost and tells nothing of older mail.
//! So the stream is also scanned, in waves of requests for "the first message from here on".

use std::{collections::BTreeMap, ops::Range};

use crate::layout::StreamKind;

/// The most requests in a wave, and the bytes that it aims to stay under.
const MAX_WIDTH: u64 = 32;
const WAVE_BYTES: u64 = 4 << 20;

/// A cursor for each of the agent's streams.
#[derive(Debug, Default)]
pub(super) struct Cursors {
    /// The two streams that store rounds.
    pub mail: [Cursor; 2],
    pub receipts: Cursor,
}

impl Cursors {
    pub(crate) fn of(&mut self, kind: StreamKind) -> &mut Cursor {
        match kind {
            StreamKind::Mail => &mut self.mail[0],
            StreamKind::Volatile => &mut self.mail[1],
            StreamKind::Receipts => &mut self.receipts,
        }
    }

    pub(crate) fn is_scanning_mail(&self) -> bool {
        self.mail.iter().any(Cursor::is_scanning)
    }
}

#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// Every message before this one has been seen. It is 0 while the stream is not followed.
    next: u64,
    /// The latest unbroken run of announcements past `next`.
    ahead: Range<u64>,
    is_due: bool,
    /// Where to go back to, once the wave is over.
    rewind: Option<u64>,
    /// Whether to go back to the start, once the scan has reached the end.
    is_repeating: bool,
    width: u64,
    asked: Range<u64>,
    found: BTreeMap<u64, Option<u64>>,
    largest: u64,
}

impl Cursor {
    pub(crate) fn next(&self) -> u64 {
        self.rewind.unwrap_or(self.next)
    }

    pub(crate) fn is_following(&self) -> bool {
        self.next > 0 || self.rewind.is_some()
    }

    fn is_scanning(&self) -> bool {
        self.is_due || !self.asked.is_empty()
    }

    pub(crate) fn read_from(&mut self, seq: u64) {
        self.rewind = Some(seq.max(1));
        self.ahead = 0..0;
        self.is_due = true;
        self.is_repeating = false;
    }

    /// Reads the stream once more. A scan that is under way ends first, so that repeated calls
    /// cannot keep it from the later messages.
    pub(crate) fn read_again(&mut self) {
        self.is_repeating = self.is_following();
        self.look_again();
    }

    /// Asks whether there is more, in case the last announcement was lost.
    pub(crate) fn look_again(&mut self) {
        self.is_due |= self.is_following() && self.asked.is_empty();
    }

    pub(crate) fn handle_announced(&mut self, seq: u64) {
        if seq != self.ahead.end {
            self.ahead.start = seq;
        }
        self.ahead.end = seq.saturating_add(1);
        self.catch_up();
        self.is_due |= self.next < self.ahead.start;
    }

    /// The numbers to ask from, if it is time for a wave.
    pub(crate) fn poll_wave(&mut self) -> Range<u64> {
        if !self.is_due || !self.asked.is_empty() {
            return 0..0;
        }
        self.next = self.rewind.take().unwrap_or(self.next);
        self.catch_up();
        self.is_due = false;
        self.asked = self.next..self.next.saturating_add(self.width.max(1));
        self.asked.clone()
    }

    /// Takes the answer for `from`: a message's number and length, or that there is none.
    pub(crate) fn handle_found(&mut self, from: u64, found: Option<(u64, usize)>) {
        let found = found.filter(|&(seq, _)| seq >= from);
        self.largest = self.largest.max(found.map_or(0, |(_, len)| len as u64));
        self.found.insert(from, found.map(|(seq, _)| seq));
        if (self.found.len() as u64) < self.asked.end - self.asked.start {
            return;
        }
        // Any replica may answer, and one that lags sees the end early. So "none" ends the wave,
        // and nothing that was found beyond it moves the cursor.
        let mut reached = self.asked.start;
        let mut count = 0;
        while let Some(&Some(seq)) = self.found.get(&reached).filter(|_| reached < u64::MAX) {
            reached = seq.saturating_add(1);
            count += 1;
        }
        let has_more = !self.asked.contains(&reached);
        let affordable = WAVE_BYTES / std::mem::take(&mut self.largest).max(1);
        // Requests that fall in one gap all get the same message, so a sparse stream gets few.
        self.width = if has_more { (2 * count).min(affordable).min(MAX_WIDTH) } else { 1 };
        self.next = self.next.max(reached);
        self.asked = 0..0;
        self.found.clear();
        self.is_due |= has_more;
        if self.is_repeating && !has_more {
            self.read_from(1);
        }
        self.catch_up();
    }

    fn catch_up(&mut self) {
        if self.rewind.is_none() && self.next >= self.ahead.start {
            self.next = self.next.max(self.ahead.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn nothing_is_skipped_whatever_the_gaps_the_lag_and_the_lost_announcements() {
        for seed in 0..30 {
            let mut rng = StdRng::seed_from_u64(seed);
            let density = rng.random_range(0.05..1.0);
            let stream: BTreeSet<u64> = (1..300).filter(|_| rng.random_bool(density)).collect();
            let mut cursor = Cursor::default();
            let mut seen = BTreeSet::new();
            cursor.read_from(1);
            for last in 100..700 {
                if stream.contains(&last) && rng.random_bool(0.8) {
                    seen.insert(last);
                    cursor.handle_announced(last);
                }
                cursor.look_again();
                for from in cursor.poll_wave().rev() {
                    let end = if rng.random_bool(0.1) { last - 90 } else { last };
                    let found = stream.range(from..).next().copied().filter(|&seq| seq <= end);
                    seen.extend(found);
                    cursor.handle_found(from, found.map(|seq| (seq, 100)));
                }
                assert!(stream.range(..cursor.next).all(|seq| seen.contains(seq)), "seed {seed}");
            }
            assert_eq!(seen, stream, "seed {seed}");
        }
    }

    #[test]
    fn waves_widen_over_small_messages_and_stay_narrow_over_large_ones() {
        for (len, widest) in [(100, MAX_WIDTH), (1 << 20, 4)] {
            let mut cursor = Cursor::default();
            cursor.read_from(1);
            for _ in 0..8 {
                cursor.poll_wave().for_each(|from| cursor.handle_found(from, Some((from, len))));
            }
            assert_eq!(cursor.poll_wave().count() as u64, widest);
        }
    }
}
