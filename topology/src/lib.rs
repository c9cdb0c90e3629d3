//! MIRROR's topology file and its shared-failure check.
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
pub mod draft;
mod error;
mod exposure;
mod graph;
pub mod keyfile;
mod model;
mod parse;
pub mod path;
mod plan;
pub mod revoked;
pub mod rotate;
mod scaffold;
mod shard;
mod signature;
mod suppose;
mod text;
mod textfile;

pub use check::{Culprit, DEVELOPMENT, PreviousReport, Report};
pub use deploy::{Deployment, Route, RouteSet};
pub use draft::Draft;
pub use error::TopologyError;
pub use exposure::{ExposedPath, Exposure};
pub use keyfile::KeyFileError;
pub use mirrornet_common::Protection;
pub use model::{
    AgentEntry, Group, PreviousHome, PreviousKey, Relay, RelayKind, Tolerate, Topology,
};
pub use plan::Plan;
pub use scaffold::{scaffold, scaffold_sets};
pub use shard::Shard;
pub use signature::Signature;
