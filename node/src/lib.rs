//! The Rust library as Node sees it. `lib/native.ts` has the types.
//!
//! Whatever takes time or can fail is a [`call::Call`], which JavaScript polls on its own thread. So
//! cancelling one loses nothing, and no Rust thread ever runs JavaScript or keeps Node alive.

mod agent;
mod attempt;
mod call;
mod command;
mod convert;
mod error;
mod executor;
mod inbox;
mod inspect;
mod logging;
mod message;
mod payload;
mod running_agent;
mod sending;
mod stream;
