//! What the two ends of a call have in common. `requests` is the caller's end, and `replies` the
//! end that answers.
//!
//! A call is a request, any number of chunks, and one end: a result or an error. Calls share
//! `lanes`, on which nothing has an order, so chunks are numbered. The answering end sends as far
//! as its [`Window`] allows, and the caller puts what comes in order in an [`Answer`]. Those two are
//! state machines with no clock, socket or disk.
//!
//! The caller reports its progress, and gives a call up, at an inbox beside the one that it asked.
//! A consumer that is too busy to take another request still reads that one.

mod answer;
mod early_cancels;
pub(crate) mod lanes;
mod window;

use std::time::Duration;

use mirrornet_common::{Address, Digest, Name};

pub use self::{
    answer::{Answer, Break, Part},
    window::Window,
};

pub(crate) use self::early_cancels::EarlyCancels;

/// Why a request is dropped, or its handler stopped, after a cancel.
pub(crate) const GIVEN_UP: &str = "its caller gave the call up";
/// The least time that anything after a request lives, and that a stream's caller may be silent.
pub(crate) const MIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The most time that a stream's caller may be silent, since its handler takes a place meanwhile.
/// One that has an idempotency key always gets this long to come back.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(60 * 60);

/// Where the callers of `asked` report their progress and give calls up.
pub fn control_address(asked: &Address) -> Address {
    let hash = Digest::of(asked.inbox.as_ref().map_or("", Name::as_str).as_bytes());
    let name = format!("calls.{hash:.32}").parse().expect("it is a valid name");
    Address { agent: asked.agent.clone(), inbox: Some(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_control_inbox_is_as_documented() {
        let vectors = include_str!("../../../tests/vectors/wire.md");
        for (asked, name) in [("bob/jobs", "control-inbox"), ("bob", "default-control-inbox")] {
            let (_, block) = vectors.split_once(&format!("```text {name}\n")).unwrap();
            let digits: String = block.split_whitespace().take(4).collect();
            let control = control_address(&asked.parse().unwrap());
            assert_eq!(control.to_string(), format!("bob/calls.{digits}"));
        }
    }
}
