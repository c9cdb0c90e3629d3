//! The limits on sizes and waits.

use std::time::Duration;

/// The most bytes of other agents' text in one result, which hosts pass to a model whole.
pub(crate) const PAGE: usize = 32 << 10;
/// The most messages in one result.
pub(crate) const BATCH: usize = 10;
/// The most agents in one result.
pub(crate) const MAX_AGENTS: usize = 200;

/// No more mail is taken while this many messages, or bytes, are unacknowledged.
pub(crate) const MAX_TAKEN: usize = 100;
pub(crate) const MAX_TAKEN_BYTES: usize = 64 << 20;
/// How many answers longer than a page are kept for `read`, each of up to `max_message`.
pub(crate) const KEPT_ANSWERS: usize = 4;

/// The most bytes in a message that a model sends.
pub(crate) const MAX_TEXT: usize = 1 << 20;
/// The longest line from the host, which fits that text with every byte escaped.
pub(crate) const MAX_LINE: usize = 8 << 20;
/// The most tool calls under way. Each can hold one line.
pub(crate) const MAX_CALLS: usize = 64;

/// How long `ask` waits by default. Many hosts give a tool a minute.
pub(crate) const DEFAULT_ASK_SECONDS: u32 = 45;
/// The longest that a model can have `ask` or `read` wait.
pub(crate) const MAX_WAIT_SECONDS: u32 = 600;
/// How long the relays get to connect, to hand over waiting mail, or to take an acknowledgement.
pub(crate) const RELAY_TIMEOUT: Duration = Duration::from_secs(10);
