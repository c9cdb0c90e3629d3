//! Commands that run at another time.

use std::{path::Path, process::Command};

use super::{Mirror, skipped_for_want_of};

/// The library that `faketime` preloads. Using it directly leaves no process in between.
pub struct FakeClock(String);

impl FakeClock {
    pub fn find() -> Option<Self> {
        let ask = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
        let answer = Command::new("faketime").args(ask).output().ok();
        let library = answer.filter(|answer| answer.status.success()).map(|answer| answer.stdout);
        if library.is_none() {
            skipped_for_want_of("the faketime command on Linux");
        }
        Some(Self(String::from_utf8(library?).unwrap().trim().into()))
    }

    pub fn shift(&self, command: Mirror, offset: &str) -> Mirror {
        command.env("LD_PRELOAD", &self.0).env("FAKETIME", offset).env("DONT_FAKE_MONOTONIC", "1")
    }

    /// A command whose clocks follow the offset in a file, while it runs.
    pub fn follow(&self, command: Mirror, file: &Path) -> Mirror {
        let command = command.env("LD_PRELOAD", &self.0).env("DONT_FAKE_MONOTONIC", "1");
        command.env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_NO_CACHE", "1")
    }
}
