//! The `--metrics` option.

use mirrornet_metrics::{Port, PortError};

use crate::AgentBuilder;
use crate::cli::failure::{Failure, Result};

#[derive(clap::Args)]
pub(crate) struct MetricsOptions {
    /// Serve /metrics, /healthz and /readyz over HTTP at this address. A port alone means 127.0.0.1
    #[arg(long, value_name = "ADDR", help_heading = "Monitoring")]
    metrics: Option<String>,
}

impl MetricsOptions {
    pub(crate) fn bind(&self) -> Result<Option<Port>> {
        self.metrics.as_deref().map(Port::bind).transpose().map_err(|error| match error {
            PortError::Address(..) => Failure::usage(error),
            PortError::Bind(..) => Failure::other(error),
        })
    }

    pub(crate) fn add_to(&self, builder: AgentBuilder) -> AgentBuilder {
        self.metrics.iter().fold(builder, AgentBuilder::metrics)
    }
}
