//! What a cluster's operator does: write each node's configuration, and make the streams.

mod accounts;
mod cluster;
mod config;
mod reloads;
mod streams;

pub use self::{
    cluster::{Cluster, ClusterError},
    config::Node,
    reloads::{RunningConfig, answers_at, running_at},
    streams::set_up_streams,
};
