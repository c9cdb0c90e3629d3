//! The `--metrics` option.

use mirrornet::AgentBuilder;
use mirrornet_metrics::{Port, PortError};

use crate::cli::Failure;

#[derive(Default, clap::Args)]
pub struct Metrics {
    /// Serve /metrics, /healthz and /readyz over HTTP here. A port alone is on 127.0.0.1
    #[arg(long, value_name = "ADDR", display_order = 99)]
    metrics: Option<String>,
}

impl Metrics {
    pub fn bind(&self) -> Result<Option<Port>, Failure> {
        self.metrics.as_deref().map(Port::bind).transpose().map_err(|error| match error {
            PortError::Address(..) => Failure::usage(error),
            PortError::Bind(..) => Failure::other(error),
        })
    }

    pub fn add_to(&self, builder: AgentBuilder) -> AgentBuilder {
        self.metrics.iter().fold(builder, AgentBuilder::metrics)
    }
}
