//! Commands that run at another time.

use std::path::Path;

use crate::{command::Command, tools::find_tool, wait::until};

/// The library that `faketime` preloads. Using it directly leaves no process in between.
pub struct FakeClock(String);

impl FakeClock {
    /// Without the `faketime` command this is `None`, and the test is reported as skipped.
    pub fn find() -> Option<Self> {
        let faketime = find_tool("faketime")?;
        let mut library = String::new();
        // The command fails if it gets the id of a killed process that had the library loaded,
        // since that has left a semaphore of this name behind. The next try has another id.
        until("faketime to name its library", || {
            let mut run = Command::new(&faketime, ".").args("-m -f +0 printenv LD_PRELOAD").start();
            run.wait();
            library = run.text().trim().into();
            !library.is_empty()
        });
        Some(Self(library))
    }

    /// Moves a command's wall clock by an offset such as `+2d`, or to a time such as `@2027-01-01`.
    pub fn shift(&self, command: Command, offset: &str) -> Command {
        self.preload(command).env("FAKETIME", offset)
    }

    /// Has a command's wall clock follow the offset in a file, while it runs.
    pub fn follow(&self, command: Command, file: &Path) -> Command {
        self.preload(command).env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_NO_CACHE", "1")
    }

    fn preload(&self, command: Command) -> Command {
        command.env("LD_PRELOAD", &self.0).env("DONT_FAKE_MONOTONIC", "1")
    }
}
