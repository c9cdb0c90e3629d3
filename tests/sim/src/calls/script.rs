//! What the two ends of one call are going to do.

use std::time::Duration;

use mirrornet_common::Payload;

use crate::{
    plan::PART,
    random::{Random, ms},
};

/// A payload with more bytes than this gets a lane to itself, as in the library.
pub(super) const LARGE: usize = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub request_size: usize,
    /// How long the request may take to reach a handler.
    pub timeout: Duration,
    pub chunk_sizes: Vec<usize>,
    pub conclusion: Conclusion,
    /// The most time that the handler takes over a chunk, and that the reader does.
    pub handler_pace: Duration,
    pub reader_pace: Duration,
    /// After how many chunks the reader stops, until every other call has had its time.
    pub stops_after: Option<u64>,
    pub gives_up_after: Option<Duration>,
    /// Whether its caller keeps bookmarks, and comes back for the rest after a crash.
    pub is_keyed: bool,
}

/// What the server does in the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conclusion {
    Result,
    Error,
    /// It rejects the request, and runs no handler.
    Refusal,
    /// The handler runs until it is cancelled.
    Never,
}

impl Script {
    pub(super) fn draw(random: &mut Random) -> Self {
        let chunk_sizes = draw_chunk_sizes(random);
        let is_keyed = !chunk_sizes.is_empty() && random.one_in(3);
        let gives_up_after = random.one_in(4).then(|| {
            let most = random.pick(&[0, 5, 100, 2000]);
            random.up_to(ms(most))
        });
        // The model's keyed caller does not repeat its request, and so would miss a verdict on it.
        let conclusion = match random.below(10) {
            0 => Conclusion::Error,
            1 if !is_keyed => Conclusion::Refusal,
            2..=6 if !is_keyed && gives_up_after.is_some() => Conclusion::Never,
            _ => Conclusion::Result,
        };
        let is_hurried = !is_keyed && random.one_in(5);
        Self {
            request_size: if random.one_in(60) { PART + 1 } else { random.below(48) },
            timeout: if is_hurried { ms(random.below(1000) as u64) } else { ms(1_800_000) },
            stops_after: random.one_in(5).then(|| random.below(3) as u64),
            chunk_sizes,
            conclusion,
            handler_pace: ms(random.pick(&[0, 5, 300])),
            reader_pace: ms(random.pick(&[0, 5, 300])),
            gives_up_after,
            is_keyed,
        }
    }
}

/// Random bytes, which repeat with a period that divides no round.
pub(super) fn draw_payload(random: &mut Random, size: usize) -> Payload {
    let mut bytes = random.id().to_be_bytes()[..15].repeat(size / 15 + 1);
    bytes.truncate(size);
    bytes.into()
}

fn draw_chunk_sizes(random: &mut Random) -> Vec<usize> {
    match random.below(40) {
        // These are more than a window has room for.
        0 => vec![LARGE; 10 + random.below(8)],
        1 | 2 => (0..4).map(|_| random.pick(&[9, 9, LARGE + 1, PART + 1])).collect(),
        3..=20 => (0..=random.below(10)).map(|_| random.below(48)).collect(),
        _ => Vec::new(),
    }
}
