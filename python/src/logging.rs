//! Collects the libraries' logs for Python's `logging` module.

use mirrornet::cli::event_text;
use pyo3::prelude::*;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use crate::{call::Call, process::Process};

/// Starts collecting. A forked child goes on at its parent's level.
#[pyfunction]
pub(crate) fn start_logs(debug: bool) {
    let level = if debug { Level::DEBUG } else { Level::INFO };
    let targets = Targets::new().with_target("mirrornet", level).with_default(Level::ERROR);
    tracing_subscriber::registry().with(targets).with(Collector).try_init().ok();
}

/// Waits for lines. There are none only after `end_logs`.
#[pyfunction]
pub(crate) fn next_logs() -> Call {
    Call::new(async { Ok(Process::current().logs.take().await) })
}

#[pyfunction]
pub(crate) fn end_logs() {
    Process::current().logs.end();
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = event_text(event);
        Process::current().logs.push(*event.metadata().level(), line);
    }
}
