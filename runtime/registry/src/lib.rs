//! Decides which topology a node runs on, at its start and while it runs.
//!
//! A [`Registry`] reads the node's file, holds it and whatever other nodes hand over to the pinned
//! operators' keys, and tells the node of each topology that it accepts.

mod current;
mod keys;
mod memory;
mod metrics;
mod registry;
mod state;
mod trust;

pub use current::{Current, expiry_warning};
pub use keys::Keys;
pub use memory::Memory;
pub use registry::{Options, Registry};
pub use trust::vouched;
