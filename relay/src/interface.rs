//! The inputs and outputs of a relay's state machine.

use std::sync::Arc;

use bytes::Bytes;
use mirrornet_common::{Frame, Name, Network, Now, Tick, Vote, frame::Encoded};
use mirrornet_transport::{ConnId, Flow};

use crate::{expired::Expired, metrics::RelayStats};

/// A relay's state machine as its driver sees it: an honest one, or one that wraps it to misbehave.
/// After every call, the driver drains `poll_wake` and `poll_disk` and reads `poll_timeout`.
pub trait RelayMachine: Send + 'static {
    /// `agent` has proved its key on a new connection.
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name);
    /// A frame has arrived on an open connection.
    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame);
    /// A connection has ended, for whatever reason.
    fn handle_close(&mut self, now: Now, conn: ConnId);
    /// A job from `poll_disk` is done.
    fn handle_disk(&mut self, now: Now, done: DiskDone);
    /// The time from `poll_timeout` has come. An early call does no harm.
    fn handle_timeout(&mut self, now: Now);
    /// The topology has changed. What the relay stores stays, whatever the new limits are.
    fn handle_network(&mut self, network: Arc<Network>);
    /// The process is stopping, so nothing should wait any longer to be written.
    fn handle_stop(&mut self);

    /// The next bytes for a connection that can take more.
    fn poll_transmit(&mut self, now: Now, conn: ConnId) -> Option<Encoded>;
    /// A connection that has something new to send, or whose `flow` has changed.
    fn poll_wake(&mut self) -> Option<ConnId>;
    /// The next work for the disk. One write runs at a time, and one read for each connection.
    fn poll_disk(&mut self, now: Now) -> Option<DiskJob>;
    /// When `handle_timeout` is next due.
    fn poll_timeout(&self) -> Option<Tick>;
    /// What has expired since the last call. This one need not be called, since it is bounded.
    fn take_expired(&mut self) -> Expired {
        Expired::default()
    }
    /// Whether a connection may be read, must wait, or must end.
    fn flow(&self, conn: ConnId) -> Flow;
    /// The numbers for a scrape of the metrics.
    fn stats(&self) -> RelayStats;
}

/// The order in which a relay accepted its rounds and other records, and their key on disk.
pub type Seq = u64;

/// Work for the disk. Each job is answered with the [`DiskDone`] of the same name.
#[derive(Clone, Debug)]
pub enum DiskJob {
    /// Apply all of this or none of it, and sync.
    Write {
        /// The rounds to write, each with its body if this relay carries it.
        puts: Vec<(Seq, Vote)>,
        /// The other records to write: purges, and rounds' progress.
        records: Vec<(Seq, Bytes)>,
        /// The rounds to delete, with their bodies, and the other records.
        deletes: Vec<Seq>,
    },
    /// Read bodies.
    Read {
        /// The connection that fetched them.
        conn: ConnId,
        /// The rounds that they belong to.
        seqs: Vec<Seq>,
    },
}

/// The result of a [`DiskJob`].
#[derive(Clone, Debug)]
pub enum DiskDone {
    /// The error is for senders to read.
    Write(Result<(), String>),
    /// A read never fails as a whole.
    Read {
        /// The connection that the job named.
        conn: ConnId,
        /// The bodies that could be read.
        bodies: Vec<(Seq, Bytes)>,
    },
}
