//! The `[cloak]` table of a topology: padding, jitter and cover traffic.

use std::time::Duration;

/// What a `sealed` network does to hide sizes and timing from its relays. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cloak {
    /// The smallest size class of a body, or 0 for no padding. Each class is twice the last.
    pub padding: u32,
    /// The longest that a round is held back, at random.
    pub jitter: Duration,
    /// The time between an open lane's rounds, which are empty when it has nothing to send.
    pub cover: Option<Duration>,
}

impl Cloak {
    /// The most that `padding` can be set to.
    pub const MAX_PADDING: u32 = 256 << 10;
    /// The class of every body that is too long for the others. A sender's fullest round fits it.
    pub const TOP_CLASS: usize = 258 << 10;
    /// The most that `jitter` and `cover` can be set to, which is well within a send's timeout.
    pub const MAX_DELAY: Duration = Duration::from_secs(5);

    /// The length that a body of `len` bytes is padded to.
    pub fn class_of(&self, len: usize) -> usize {
        let smallest = self.padding as usize;
        if smallest == 0 {
            return len;
        }
        let class = smallest * len.div_ceil(smallest).next_power_of_two();
        if class <= Self::MAX_PADDING as usize { class } else { len.max(Self::TOP_CLASS) }
    }
}
