//! Decides which topology a node runs on, at its start and while it runs.
//!
//! A [`Registry`] reads the node's file and exchanges revisions with other nodes. It checks both
//! against the keys of the pinned operators, and tells the node of each topology that it accepts.

mod current;
mod exchange;
mod file_watch;
mod joining;
mod keys;
mod permissions;
mod registry;
mod trust;
mod trust_record;

pub use current::{CurrentTopology, expiry_warning};
pub use exchange::{RevisionStatus, RevisionStore};
pub use file_watch::FILE_CHECK;
pub use joining::{Admissions, FetchError, RelayProblems, announce, fetch_topology};
pub use keys::Keys;
pub use registry::{Options, Registry};
pub use trust::check_signature;
pub use trust_record::TrustRecord;
