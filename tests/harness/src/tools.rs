//! Where the `mirror` binary and other programs are.

use std::{
    env,
    io::{Write, stderr},
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
};

static MIRROR: OnceLock<PathBuf> = OnceLock::new();

/// The binary that was given to [`set_mirror_binary`], or else the one built with this program.
pub fn mirror_binary() -> &'static Path {
    MIRROR.get_or_init(|| {
        let program = env::current_exe().unwrap();
        // Cargo puts a test's binary in `deps`, one level below the others.
        let dir = program.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
        dir.unwrap().join("mirror")
    })
}

/// Chooses another binary, by its absolute path. Call it before any command is made.
pub fn set_mirror_binary(path: PathBuf) {
    MIRROR.set(path).expect("a `mirror` binary is already in use");
}

/// Looks for a program on the `PATH` and in `/usr/sbin`. Without it, the test is reported skipped.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = dirs.map(|dir| dir.join(name)).find(|file| file.is_file());
    if found.is_none() {
        report_skipped(&format!("the {name} command"));
    }
    found
}

/// Writes the line by which `scripts/test` lists this test as skipped, with what it `needs`.
pub fn report_skipped(needs: &str) {
    let test = thread::current().name().unwrap().to_owned();
    // Unlike `eprintln!`, this is shown for a test that passes.
    stderr().write_all(format!("SKIPPED {test}, which needs {needs}\n").as_bytes()).unwrap();
}
