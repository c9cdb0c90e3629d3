//! How `--trace` shows a frame.

use std::fmt;

use mirrornet_common::{Body, Frame};

/// A frame on one line, without its body.
pub(crate) struct FrameSummary<'a>(pub &'a Frame);

impl fmt::Display for FrameSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, vote) = match self.0 {
            Frame::Put(vote) => ("Put", vote),
            Frame::Vote(vote) => ("Vote", vote),
            Frame::Stored(id) => return write!(f, "Stored {}/{}", id.first, id.part),
            Frame::Fetch(id) => return write!(f, "Fetch {}/{}", id.first, id.part),
            Frame::Refused(id, why) => return write!(f, "Refused {}/{}: {why}", id.first, id.part),
            Frame::Receipt(r) => {
                let first = r.lane.message(r.numbers.start);
                return write!(f, "Receipt {first}..{} {:?}", r.numbers.end, r.verdict);
            }
            other => return write!(f, "{other:?}"),
        };
        let body = match vote.body {
            Body::Absent => "witnessed",
            Body::Stored => "stored",
            Body::Attached(_) => "attached",
        };
        let h = &vote.header;
        let hash = vote.body_hash;
        write!(f, "{kind} {}/{} of {}, ", h.round().first, h.part, h.parts)?;
        write!(f, "count {}, {hash:.6} {body}, expires {}", h.count, h.expires_at.0)?;
        h.after.iter().try_for_each(|after| write!(f, ", after {}:{}", after.lane, after.number))
    }
}
