//! `mirrornet._native`: the Rust library as Python sees it. `_native.pyi` has the types.
//!
//! No Rust thread ever takes the GIL, and no Python thread ever waits inside Rust. Whatever takes
//! time is a [`call::Call`], which Python polls, waiting on a descriptor in between. Signals,
//! cancellation and the interpreter's exit therefore work as they do for any socket.

mod agent;
mod attachments;
mod call;
mod convert;
mod error;
mod guard;
mod handle;
mod inbox;
mod inspect;
mod json;
mod log_buffer;
mod logging;
mod message;
mod payload;
mod process;
mod running_agent;
mod sending;
mod stream;
mod wakeup;

use std::{
    ffi::OsString,
    io::{self, Write},
    panic,
};

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        agent::{Agent, connect},
        call::Call,
        frame,
        guard::{CheckQueue, CheckRequest, Grant, Quarantine},
        inbox::{Attempt, Inbox, Loop, Server},
        inspect::PurgePreview,
        logging::{end_logs, next_logs, start_logs},
        message::Message,
        payload::Labelled,
        process::after_fork,
        run_command_line,
        running_agent::{close_all, drain_all},
        sending::Sent,
        stream::Stream,
        wakeup::Wakeup,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}

#[pyfunction]
fn frame(content: &str, source: &str) -> String {
    mirrornet::frame(content, source)
}

/// Runs the `mirror` command, and returns the exit code that the binary would have.
#[pyfunction]
fn run_command_line(py: Python<'_>, args: Vec<OsString>) -> u8 {
    const PANICKED: u8 = 101;
    py.detach(|| {
        let code = panic::catch_unwind(|| mirrornet::cli::run(args)).unwrap_or(PANICKED);
        io::stdout().flush().ok();
        code
    })
}
