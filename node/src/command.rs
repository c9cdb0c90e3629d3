//! The `mirror` command, which the package installs and its test networks run.

use std::{
    ffi::OsString,
    io::{self, Write},
    panic, process, thread,
};

use napi_derive::napi;

/// Runs the command, and returns the exit code that the binary would have.
#[napi]
pub(crate) fn run_command_line(args: Vec<String>) -> u32 {
    const PANICKED: u8 = 101;
    let args = args.into_iter().map(OsString::from);
    let code = panic::catch_unwind(|| mirrornet::cli::run(args)).unwrap_or(PANICKED);
    io::stdout().flush().ok();
    code.into()
}

/// Ends the process when its standard input does. A test that is killed cannot stop its relays, but
/// the system closes its end of their pipes.
#[napi]
pub(crate) fn exit_with_parent() {
    thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        process::exit(1);
    });
}
