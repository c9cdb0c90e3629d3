//! The `mirrornet` crate, against relays that run as processes.

mod closing;
mod keys;
mod messages;
mod pools;
mod requests;
mod streams;
mod takeovers;
mod unfinished_sends;
