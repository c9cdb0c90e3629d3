//! What the command's tests, the transport's tests and the benchmark share: a network of real
//! relays in a temporary directory, its processes, a proxy that spoils a path, and ways to wait.
//!
//! It depends on no other crate of MIRROR, it needs Linux, and it panics when something fails.

mod address;
mod clock;
mod command;
mod data;
mod net;
mod process;
mod proxy;
mod tools;
mod wait;

pub use address::ReservedAddress;
pub use clock::FakeClock;
pub use command::{Command, is_rerun, mirror};
pub use data::{copy_dir, copy_fixture, fixture, numbered, random_bytes};
pub use net::{Net, RECV, SEND};
pub use process::Process;
pub use proxy::{Proxy, ProxyOptions};
pub use tools::{find_tool, mirror_binary, report_skipped, set_mirror_binary};
pub use wait::{TIMEOUT, until, until_async, until_ended};
