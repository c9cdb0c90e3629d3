//! A progress bar for a long transfer.

use std::{cell::Cell, io, time::Duration};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use mirrornet_agent::AgentExt;
use tokio::time::sleep;

use crate::Agent;
use crate::cli::log;

/// A transfer is long once it has taken this much time and has this many bytes.
const LONG_TIME: Duration = Duration::from_millis(500);
const LONG_BYTES: u64 = 1 << 20;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_DRAWS_PER_SECOND: u8 = 20;

/// Draws nothing until the transfer is long, or ever if standard error is no terminal. Dropping it
/// clears the line.
pub(crate) struct TransferBar(ProgressBar);

impl TransferBar {
    /// `streaming` means that the total is not known.
    pub(crate) fn new(streaming: bool) -> Self {
        let template = match streaming {
            true => "{spinner} {bytes} stored, {bytes_per_sec}",
            false => "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self(ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// Shows how much of the `submitted` bytes the relays have stored. It never returns.
    pub(crate) async fn follow(&self, agent: &Agent, submitted: &Cell<u64>) {
        sleep(LONG_TIME).await;
        while submitted.get() < LONG_BYTES {
            sleep(REDRAW_INTERVAL).await;
        }
        let terminal = Term::read_write_pair(io::stdin(), log::Stderr);
        self.0.set_draw_target(ProgressDrawTarget::term(terminal, MAX_DRAWS_PER_SECOND));
        loop {
            self.0.update(|state| {
                state.set_len(submitted.get());
                state.set_pos(agent.stored_bytes().min(submitted.get()));
            });
            sleep(REDRAW_INTERVAL).await;
        }
    }

    /// Takes the bar off the screen while `log` runs.
    pub(crate) fn suspend(&self, log: impl FnOnce()) {
        self.0.suspend(log);
    }
}
