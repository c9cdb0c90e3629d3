//! A file for each subcommand, with its arguments and its `run`.

pub mod adversary;
pub mod dead;
pub mod demo;
pub mod grant;
pub mod init;
pub mod keygen;
pub mod manuals;
pub mod nats;
pub mod quarantine;
pub mod recv;
pub mod relay;
pub mod request;
pub mod send;
pub mod serve;
pub mod status;
pub mod topology;
pub mod tunnel;
pub mod up;
