//! `mirror serve`, with `mirror request` and `mirror dead`.

mod attempts;
mod headers;
mod pools;
mod requests;
mod streams;

use std::fs;

use mirrornet_harness::{Command, Net, Process, until};
use rustix::process::Pid;

/// Runs until it is killed, beside a child of its own, and leaves both their ids in `pids`.
const HANG: &str = "sleep 300 & echo $$ $! > pids.new; mv pids.new pids; wait";

/// Has bob serve the inbox `job` with a shell script.
fn serve(net: &Net, options: &str, script: &str) -> Process {
    net.mirror("serve --as bob --inbox job").args(options).args("-- sh -c").arg(script).start()
}

/// Alice's request to that inbox.
fn request(net: &Net, words: &str) -> Command {
    net.mirror("request --as alice --to bob/job --timeout 2m").args(words)
}

/// Waits for a command to write process ids to a file, and removes that.
fn take_pids(net: &Net, file: &str) -> Vec<Pid> {
    until("a command to start", || net.path(file).exists());
    let pids = net.read(file);
    fs::remove_file(net.path(file)).unwrap();
    pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}
