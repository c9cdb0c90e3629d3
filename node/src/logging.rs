//! Collects the libraries' warnings and errors for JavaScript to take.

use std::mem;

use antidote::Mutex;
use mirrornet::cli::event_text;
use napi_derive::napi;
use tokio::sync::Notify;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use crate::call::Call;

/// How many lines can wait, at about 200 bytes each. Later ones are counted and dropped.
const MAX_LINES: usize = 4096;

static WAITING: Mutex<WaitingLines> = Mutex::new(WaitingLines { lines: Vec::new(), dropped: 0 });
static CHANGED: Notify = Notify::const_new();

struct WaitingLines {
    lines: Vec<String>,
    dropped: u64,
}

pub(crate) fn start() {
    let targets = Targets::new().with_target("mirrornet", Level::WARN).with_default(Level::ERROR);
    tracing_subscriber::registry().with(targets).with(Collector).try_init().ok();
}

/// Waits until there may be lines to take.
#[napi]
pub(crate) fn wait_for_logs() -> Call {
    Call::new(async {
        CHANGED.notified().await;
        Ok(())
    })
}

#[napi]
pub(crate) fn take_logs() -> Vec<String> {
    let mut waiting = WAITING.lock();
    if let dropped @ 1.. = mem::take(&mut waiting.dropped) {
        waiting.lines.push(format!("{dropped} log lines were dropped"));
    }
    mem::take(&mut waiting.lines)
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = event_text(event);
        let mut waiting = WAITING.lock();
        if waiting.lines.len() < MAX_LINES {
            waiting.lines.push(line);
        } else {
            waiting.dropped += 1;
        }
        drop(waiting);
        CHANGED.notify_one();
    }
}
