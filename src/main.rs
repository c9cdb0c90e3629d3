//! The `mirror` command.

use std::{env, process::ExitCode};

/// Before `main`, Rust puts `/dev/null` in the place of a closed standard stream, and `recv` would
/// then acknowledge all that it wrote there. Only a constructor runs early enough to see that.
// SAFETY: the loader calls each entry of this section once, as a C function. This one needs nothing
// of Rust's runtime.
#[allow(unsafe_code)]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
#[used]
static BEFORE_MAIN: extern "C" fn() = mirrornet::cli::note_closed_streams;

fn main() -> ExitCode {
    mirrornet::cli::run(env::args_os()).into()
}
