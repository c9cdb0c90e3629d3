//! QUIC endpoints, and a connection as one ordered stream of bytes.
//!
//! quinn's state machines are driven from here rather than by its own tasks. Those send at most
//! ten packets in a system call, and pass every packet through a channel and a second task.
//!
//! This code is worth keeping only while it beats those tasks by a tenth on rate or latency. It was
//! measured against quinn 0.11.12's `Endpoint`, with the same settings and socket buffers, by
//! `scripts/bench --runs 1 --rows small-rate,latency,bulk` over loopback on two idle cores. The two
//! release builds took turns, nine times each. These are the medians, with the least and greatest:
//!
//! | Row | k | This code | quinn's tasks | Ratio |
//! |---|---|---|---|---|
//! | `small-rate`, thousands a second | 3 | 252 (200 to 336) | 208 (158 to 286) | 1.21 |
//! | `small-rate` | 5 | 174 (145 to 286) | 150 (112 to 196) | 1.16 |
//! | `latency`, µs | 3 | 327 (255 to 377) | 353 (295 to 407) | 0.93 |
//! | `latency` | 5 | 416 (352 to 477) | 496 (395 to 546) | 0.84 |
//! | `bulk`, MB/s | 3 | 114 (89 to 154) | 93 (77 to 132) | 1.22 |
//! | `bulk` | 5 | 67 (47 to 102) | 56 (41 to 78) | 1.19 |
//!
//! Core NATS's rate in the same runs differed by 2% between the two. With both cores taken by other
//! programs, this code showed no gain.

mod cipher;
mod config;
mod congestion;
mod duplicates;
mod endpoint;
mod engine;
mod socket;
mod state;
mod stream;

pub(crate) use cipher::aes_128_gcm;
pub(crate) use config::{MAX_WAITING, client_config};
pub(crate) use endpoint::{Endpoint, Incoming, connect, listen};
pub(crate) use stream::{QuicHandle, QuicStream};
