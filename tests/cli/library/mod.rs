//! The `mirrornet` crate, against relays that run as processes.

mod closing;
mod keys;
mod messages;
mod requests;
mod streams;
mod unfinished_sends;
