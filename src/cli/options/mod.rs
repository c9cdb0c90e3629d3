//! The options that several subcommands share. Each group has its own heading in `--help`.

mod global;
pub(crate) mod guard;
mod identity;
mod metrics;
mod values;

pub(crate) use self::{
    global::{GlobalOptions, PIN_VARIABLE},
    identity::{AgentOptions, Identity},
    metrics::MetricsOptions,
    values::{PublicKeyParser, duration, duration_at_least},
};
