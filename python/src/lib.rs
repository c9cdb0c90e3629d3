//! `mirrornet._native`: the Rust library as Python sees it. `_native.pyi` has the types.
//!
//! No Rust thread ever takes the GIL, and no Python thread ever waits inside Rust. Whatever takes
//! time is a [`call::Call`], which Python polls, waiting on a descriptor in between. Signals,
//! cancellation and the interpreter's exit therefore work as they do for any socket.

mod agent;
mod call;
mod failure;
mod guard;
mod inbox;
mod logs;
mod message;
mod payload;
mod process;
mod sending;
mod serve;
mod trust;
mod verify;

use std::{
    ffi::OsString,
    io::{self, Write},
    panic,
};

use pyo3::{call::PyCallArgs, prelude::*};

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        agent::{Agent, connect},
        call::{Bell, Call},
        guard::{Labelled, Quarantine, Question, Questions, frame},
        inbox::Inbox,
        logs::{end_logs, next_logs, start_logs},
        message::Message,
        process::{after_fork, close_all},
        run_command_line,
        sending::Sent,
        serve::{Attempt, Loop, Server},
        trust::{Grant, Trust},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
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

/// An instance of a class that the Python half defines.
fn instance<'py>(
    py: Python<'py>,
    class: &str,
    args: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("mirrornet")?.getattr(class)?.call1(args)
}
