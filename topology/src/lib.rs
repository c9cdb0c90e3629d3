//! MIRROR's topology file and its shared-failure check.
//!
//! [`Topology`] reads a file. From there, [`CheckReport`] says whether its failure groups can take
//! a majority, [`Plan`] and [`Rotation`] choose better relays, and [`Deployment`] is what a node
//! runs on. With the `edit` feature, a `Draft` changes the file and signs it.
//!
//! ```
//! let text = r#"
//!     relay = [{ name = "r1" }, { name = "r2" }, { name = "r3" }]
//!     group = [{ name = "cloud-a", relays = ["r1", "r2"] }]
//! "#;
//! let report = mirrornet_topology::Topology::parse(text, "example")?.check();
//! assert!(!report.safe);
//! assert_eq!(report.breaking_groups[0].name, "cloud-a");
//! # Ok::<(), mirrornet_topology::TopologyError>(())
//! ```

mod check;
mod cover;
mod deploy;
pub mod disk;
#[cfg(feature = "edit")]
mod draft;
mod endpoint;
mod entries;
mod error;
mod exposure;
pub mod graph;
mod invitation;
pub mod keyfile;
mod parse;
pub mod path;
mod plan;
pub mod revoked;
mod rotation;
mod scaffold;
mod signature;
mod topology;
pub mod wording;

pub use check::{
    CheckReport, DEVELOPMENT_WARNING, ForwardSecrecy, PreviousSetReport, ReportedGroup,
};
pub use deploy::{Deployment, RouteSet};
#[cfg(feature = "edit")]
pub use draft::Draft;
pub use entries::{
    AgentEntry, FailureGroup, PreviousHome, PreviousKey, RelayEntry, SetEntry, Tolerate,
};
pub use error::{TopologyError, file_error};
pub use exposure::{ExposedPath, Exposure};
pub use invitation::{Invitation, InvitationError};
pub use keyfile::KeyFileError;
pub use mirrornet_common::RouteKind;
pub use plan::Plan;
pub use rotation::Rotation;
pub use scaffold::scaffold;
pub use signature::SignatureStatus;
pub use topology::Topology;
