//! QUIC endpoints, and a connection as one ordered stream of bytes.
//!
//! quinn's state machines are driven from here rather than by its own tasks. Those send at most
//! ten packets in a system call, and pass every packet through a channel and a second task.
//!
//! This code is worth keeping only while it beats those tasks by a tenth on rate or latency. It was
//! measured against quinn 0.11.12's `Endpoint`, with the same settings and socket buffers, by
//! `scripts/bench --runs 1 --rows small-rate,latency,bulk` on two cores over loopback. The two
//! release builds took turns, and a run counted only if other programs took under 5% of the
//! processors. These are the lowest and highest of three runs of this code and two of quinn's:
//!
//! | Row | k | This code | quinn's tasks |
//! |---|---|---|---|
//! | `small-rate`, messages a second | 3 | 405k to 423k | 279k to 286k |
//! | `small-rate`, messages a second | 5 | 188k to 301k | 172k to 220k |
//! | `latency`, µs | 3 | 225 to 233 | 248 to 292 |
//! | `latency`, µs | 5 | 324 to 345 | 367 to 420 |
//! | `bulk`, MB/s | 3 | 133 to 202 | 122 to 140 |
//! | `bulk`, MB/s | 5 | 71 to 112 | 78 to 90 |
//!
//! The case rests on `small-rate` at k = 3: 46% more by the medians, or 22% after dividing by NATS's
//! rate in the same runs. The gain in latency is no larger than NATS's own drift between the runs.
//! With both cores taken by other programs, this code showed no gain.

mod config;
mod endpoint;
mod engine;
mod socket;
mod state;
mod stream;

pub(crate) use config::{MAX_WAITING, client_config};
pub(crate) use endpoint::{Endpoint, Incoming, connect, listen};
pub(crate) use stream::{QuicHandle, QuicStream};
