//! The refusal of an agent whose clock is too far from the relay's. The offset crosses the wire
//! only in the refusal's text, so the code that writes it and the code that reads it are both here.

use std::time::Duration;

use mirrornet_common::{
    Name, Timestamp,
    frame::{Code, Reason},
};

use crate::clock::now;

pub(crate) fn check_clock(
    agent: &Name,
    theirs: Timestamp,
    max_skew: Duration,
) -> Result<(), Reason> {
    let ours = now().wall;
    let (offset, direction) = match theirs > ours {
        true => (theirs.since(ours), "ahead of"),
        false => (ours.since(theirs), "behind"),
    };
    if offset <= max_skew {
        return Ok(());
    }
    let offset = Duration::from_secs((offset + Duration::from_millis(500)).as_secs());
    let [offset, max_skew] = [offset, max_skew].map(humantime::format_duration);
    let text = format!(
        "{agent}'s clock is {offset} {direction} the relay's, and limits.max_skew is {max_skew}; \
         set whichever clock is wrong"
    );
    Err(Reason::new(Code::CLOCK, text))
}

/// The relay's clock minus the agent's in milliseconds, from the words of [`check_clock`].
pub(crate) fn stated_offset(text: &str) -> Option<i64> {
    let (stated, _) = text.split_once("'s clock is ")?.1.split_once(" the relay's")?;
    let (offset, sign) = match stated.strip_suffix(" ahead of") {
        Some(offset) => (offset, -1),
        None => (stated.strip_suffix(" behind")?, 1),
    };
    Some(sign * i64::try_from(humantime::parse_duration(offset).ok()?.as_millis()).ok()?)
}
