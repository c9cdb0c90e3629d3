//! Python processes, and among them a caller and a server. `python/end.py` is both of those.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
    process::ChildStdout,
};

use anyhow::{Context, Result, ensure};
use mirrornet_harness::{Command, Net, Process};
use serde::Deserialize;
use tempfile::TempDir;

use crate::{cpu::CpuClock, nats::Endpoint};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// An interpreter that has nats-py and `mirrornet`.
pub(crate) struct Python {
    interpreter: PathBuf,
    /// Where it runs, and looks first for a package.
    dir: TempDir,
}

/// What the caller does over and over.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// `call`, `send` or `stream`.
    pub(crate) verb: &'static str,
    pub(crate) in_flight: usize,
    /// How many chunks a reply has.
    pub(crate) chunks: usize,
}

/// The client that each end uses, and where it connects.
pub(crate) struct Clients {
    pub(crate) caller: [OsString; 3],
    pub(crate) server: [OsString; 3],
}

/// Both ends, while the caller is being timed.
pub(crate) struct Ends {
    caller: End,
    server: End,
}

/// What the caller measured. Times are in seconds.
#[derive(Deserialize)]
pub(crate) struct Figures {
    pub(crate) seconds: f64,
    /// How often the work was done in that time.
    pub(crate) timed: f64,
    /// The same, with the warm-up.
    sent: u64,
    pub(crate) median: f64,
    pub(crate) longest: f64,
}

/// One Python process.
pub(crate) struct End {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Python {
    /// An interpreter that is given brings its own `mirrornet`. The default one gets the checkout's,
    /// with the native half that is beside this program.
    pub(crate) fn find(given: Option<&Path>) -> Result<Self> {
        let program = env::current_exe()?;
        let default = program.with_file_name("../venv/bin/python");
        let interpreter = path::absolute(given.unwrap_or(&default))?;
        ensure!(interpreter.exists(), "there is no {interpreter:?}; scripts/bench sets one up");
        let dir = tempfile::tempdir()?;
        if given.is_none() {
            link_package(dir.path(), &program.with_file_name("libmirrornet_native.so"))?;
        }
        Ok(Self { interpreter, dir })
    }

    /// Starts both ends, and returns when they have warmed up.
    pub(crate) fn start(&self, work: Work, clients: &Clients) -> Result<Ends> {
        let mut server = self.start_end("server", work, &clients.server);
        server.read_line()?;
        let mut caller = self.start_end("caller", work, &clients.caller);
        caller.read_line().with_context(|| server.log())?;
        Ok(Ends { caller, server })
    }

    fn start_end(&self, role: &str, work: Work, client: &[OsString]) -> End {
        let Work { verb, in_flight, chunks } = work;
        self.start_script(&format!("end.py {role} {verb} {in_flight} {chunks}"), client)
    }

    /// `words` are a file of `python/` and its first arguments.
    pub(crate) fn start_script(&self, words: &str, client: &[OsString]) -> End {
        let (script, args) = words.split_once(' ').unwrap_or((words, ""));
        let command = Command::new(&self.interpreter, &self.dir)
            .env("PYTHONPATH", self.dir.path())
            .arg(Path::new(HERE).join("python").join(script))
            .args(args);
        let mut process = client.iter().fold(command, Command::arg).open_input().piped().start();
        End { output: BufReader::new(process.pipe()), process }
    }
}

impl Clients {
    pub(crate) fn mirror(network: &Net) -> Self {
        let agent = |name: &str| ["mirror".into(), network.topology().into(), name.into()];
        Self { caller: agent("alice"), server: agent("bob") }
    }

    /// `client` is one of the names in `python/clients.py`.
    pub(crate) fn nats(client: &str, caller: &Endpoint, server: &Endpoint) -> Self {
        let at = |to: &Endpoint| {
            [client.into(), to.address.to_string().into(), to.certificate.clone().into()]
        };
        Self { caller: at(caller), server: at(server) }
    }
}

impl Ends {
    /// A clock for the caller, and one for the server.
    pub(crate) fn cpu_clocks(&self) -> Result<[CpuClock; 2]> {
        Ok([CpuClock::start([&self.caller.process])?, CpuClock::start([&self.server.process])?])
    }

    /// Has the caller finish what is in flight.
    pub(crate) fn stop(&mut self) -> Result<Figures> {
        self.caller.write("stop\n");
        let line = self.caller.read_line().with_context(|| self.server.log())?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Waits until the server has checked all that was sent, and both ends have closed.
    pub(crate) fn close(mut self, figures: &Figures) -> Result<()> {
        self.server.write(&format!("{}\n", figures.sent));
        self.server.wait()?;
        self.caller.wait()
    }
}

impl End {
    /// Ends its input, and waits until it has exited.
    pub(crate) fn wait(&mut self) -> Result<()> {
        ensure!(self.process.wait().success(), self.log());
        Ok(())
    }

    /// One that has failed is found out by the next read.
    pub(crate) fn write(&mut self, line: &str) {
        if self.process.is_running() {
            self.process.write(line);
        }
    }

    pub(crate) fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, self.log());
        Ok(line)
    }

    fn log(&self) -> String {
        format!("a Python end failed, and this one logged:\n{}", self.process.log())
    }
}

/// Lets Python import the checkout's package from `dir`, with `native` as its native half.
fn link_package(dir: &Path, native: &Path) -> Result<()> {
    const NATIVE: &str = "_native.abi3.so";
    ensure!(native.exists(), "there is no {native:?}; scripts/bench builds it");
    let package = dir.join("mirrornet");
    fs::create_dir(&package)?;
    symlink(native, package.join(NATIVE))?;
    for entry in fs::read_dir(Path::new(HERE).join("../../python/mirrornet"))? {
        let entry = entry?;
        if entry.file_name() != NATIVE {
            symlink(entry.path(), package.join(entry.file_name()))?;
        }
    }
    Ok(())
}
