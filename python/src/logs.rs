//! The libraries' logs, queued until Python takes them for its `logging` module.

use std::{fmt::Debug, mem};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::Notify;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::format::{DefaultVisitor, Writer},
    layer::Context,
    prelude::*,
};

use crate::{call::Call, process::Process};

/// How many lines wait for Python, at about 200 bytes each. Later ones are counted and dropped.
const MAX_LINES: usize = 4096;

#[derive(Default)]
pub struct Logs {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    /// Each with its level, as `logging` numbers them.
    lines: Vec<(u8, String)>,
    dropped: u64,
    ended: bool,
}

/// Starts collecting. A forked child goes on at its parent's level.
#[pyfunction]
pub fn start_logs(debug: bool) {
    let level = if debug { Level::DEBUG } else { Level::INFO };
    let targets = Targets::new().with_target("mirrornet", level).with_default(Level::ERROR);
    tracing_subscriber::registry().with(targets).with(Collector).try_init().ok();
}

/// Waits for lines. There are none only after `end_logs`.
#[pyfunction]
pub fn next_logs() -> Call {
    let Logs { queue, changed } = &Process::current().logs;
    Call::new(async {
        loop {
            if let Some(lines) = queue.lock().take() {
                return Ok(lines);
            }
            changed.notified().await;
        }
    })
}

#[pyfunction]
pub fn end_logs() {
    let Logs { queue, changed } = &Process::current().logs;
    queue.lock().ended = true;
    changed.notify_one();
}

impl Queue {
    fn take(&mut self) -> Option<Vec<(u8, String)>> {
        if let dropped @ 1.. = mem::take(&mut self.dropped) {
            self.lines.push((number(Level::WARN), format!("{dropped} log lines were dropped")));
        }
        (self.ended || !self.lines.is_empty()).then(|| mem::take(&mut self.lines))
    }
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        let mut words = DefaultVisitor::new(Writer::new(&mut line), true);
        // The fields of our own events only repeat what their messages say.
        let is_foreign = !event.metadata().target().starts_with("mirrornet");
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if is_foreign || field.name() == "message" {
                words.record_debug(field, value);
            }
        });
        let Logs { queue, changed } = &Process::current().logs;
        let mut queue = queue.lock();
        if queue.lines.len() < MAX_LINES {
            queue.lines.push((number(*event.metadata().level()), line));
        } else {
            queue.dropped += 1;
        }
        drop(queue);
        changed.notify_one();
    }
}

fn number(level: Level) -> u8 {
    match level {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        _ => 10,
    }
}
