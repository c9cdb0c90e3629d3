//! A sender batches messages into rounds, gives each round to t+1 carriers and t witnesses, and
//! believes what becomes of it only from a majority.
//!
//! [`Sender`] is the state machine. It has an `outbox` for each home, and one record of `links`
//! for all of them. In an outbox, a message joins a `batch` on its `lane`. When the lane's turn has
//! come (`turns`), the batch is cut into a `round`, which waits in the `queue` for each link. After
//! each answer, `progress` decides whether the message has been sent or has failed.
//!
//! [`Driver`] runs the machine on an agent's links, and [`Lane`] is what a caller holds.

pub mod anchors;
mod batch;
mod budget;
mod counts;
mod demand;
mod driver;
mod gathering;
mod handle;
mod lane;
mod lanes;
mod links;
mod machine;
mod options;
mod outbox;
mod outcome;
mod permits;
mod progress;
mod proofs;
mod queue;
mod receipts;
mod renumbering;
mod round;
mod timers;
mod turns;
mod window;

pub use budget::MAX_SMALL_CALL;
pub use counts::Counts;
pub use driver::{BRIEF_DRAIN_TIMEOUT, DRAIN_TIMEOUT, Driver, Finished, Observer, Pending, Posted};
pub use handle::{Lane, LaneExt};
pub use machine::Sender;
pub use options::{LaneOptions, LaneOptionsExt, Wait};
pub use outcome::{
    Answer, Outcome, Report, RouteReport, SendError, Sent, Unsent, check_max_message,
};
