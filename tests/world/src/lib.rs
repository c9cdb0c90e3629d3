//! A network in memory: the production state machines, with models of their connections, disks
//! and clocks.
//!
//! A [`World`] never decides when anything happens. It hands out each piece of work that takes
//! time as a [`Task`], and reports what its machines did as [`Event`]s. [`ManualWorld`] does every
//! task at once, for tests that drive a network by hand. The simulator does them after random
//! delays, adds faults, and checks the events.
//!
//! As under the real drivers, a connection is polled only when it has been woken, has handled a
//! frame or has room again, and a timer fires only when it is due. A lost wake-up therefore fails
//! a test.

mod agent;
mod clock;
mod connections;
mod consumer;
mod keys;
mod ledger;
mod manual;
mod output;
mod receiver;
mod relay;
mod rounds;
mod sender;
mod world;

pub use agent::{AgentHost, Process};
pub use clock::{Clock, GAP_WAIT, GRACE, MILLISECOND, SECOND, START};
pub use connections::Connection;
pub use consumer::{ConsumerProcess, StateDir};
pub use keys::{key, with_keys};
pub use ledger::{LedgerDisk, Rows};
pub use manual::{Inbox, Lane, ManualWorld};
pub use output::{AgentId, Event, Link, RelayId, Side, Task};
pub use receiver::ReceiverProcess;
pub use relay::{Compromise, RelayHost, StoredRound};
pub use rounds::{after, fields, forged, network, nth, protected, receipt, round, strict_nth};
pub use sender::SenderProcess;
pub use world::{PendingWrite, World};
