//! The `mirror` command.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    mirrornet::run_command_line(env::args_os()).into()
}
