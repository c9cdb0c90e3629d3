//! Metrics, health checks, alert rules and JSON logs, as an operator's tools see them.

mod agents;
mod catalog;
mod http;
mod logs;
mod relays;
