//! What a process tells Prometheus and health checks, over HTTP.
//!
//! Nothing here is on the path of a message. Each role keeps plain counts under the locks that it
//! holds anyway, and is a [`Source`] that copies them onto a [`Page`] when a scrape comes.

pub mod catalog;
mod endpoints;
mod exporter;
mod http;
mod page;
mod port;

pub use exporter::Exporter;
pub use http::serve_http;
pub use page::{Page, Source};
pub use port::{Port, PortError};
pub use prometheus_client::metrics::histogram::Histogram;
