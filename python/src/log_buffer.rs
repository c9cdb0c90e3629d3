//! Lines of the log that wait for Python to take them.

use std::mem;

use antidote::Mutex;
use tokio::sync::Notify;
use tracing::Level;

/// How many lines can wait, at about 200 bytes each. Later ones are counted and dropped.
const MAX_LINES: usize = 4096;

/// A line with its level, as Python's `logging` numbers them.
type Line = (u8, String);

#[derive(Default)]
pub(crate) struct LogBuffer {
    contents: Mutex<BufferedLines>,
    changed: Notify,
}

#[derive(Default)]
struct BufferedLines {
    lines: Vec<Line>,
    dropped: u64,
    ended: bool,
}

impl LogBuffer {
    pub(crate) fn push(&self, level: Level, line: String) {
        let mut contents = self.contents.lock();
        if contents.lines.len() < MAX_LINES {
            contents.lines.push((python_level(level), line));
        } else {
            contents.dropped += 1;
        }
        drop(contents);
        self.changed.notify_one();
    }

    /// Waits for lines. It returns none only after [`end`](Self::end).
    pub(crate) async fn take(&self) -> Vec<Line> {
        loop {
            if let Some(lines) = self.contents.lock().take() {
                return lines;
            }
            self.changed.notified().await;
        }
    }

    pub(crate) fn end(&self) {
        self.contents.lock().ended = true;
        self.changed.notify_one();
    }
}

impl BufferedLines {
    fn take(&mut self) -> Option<Vec<Line>> {
        if let dropped @ 1.. = mem::take(&mut self.dropped) {
            self.lines
                .push((python_level(Level::WARN), format!("{dropped} log lines were dropped")));
        }
        (self.ended || !self.lines.is_empty()).then(|| mem::take(&mut self.lines))
    }
}

fn python_level(level: Level) -> u8 {
    match level {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        _ => 10,
    }
}
