//! An agent's mailbox, as a server of the Model Context Protocol.
//!
//! The `server` speaks the protocol, and offers the `tools`. The `mailbox` carries them out, with a
//! `reader` that keeps each message until the model says that it has finished with it. Other agents'
//! words reach the model only through `show`, which frames them, and `advice` words the errors.

mod advice;
mod agents;
mod limits;
mod mailbox;
mod reader;
mod server;
mod show;
mod tools;

pub use server::{HandshakeError, Server};
