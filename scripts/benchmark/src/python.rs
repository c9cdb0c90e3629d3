//! The Python package beside nats-py on JetStream. `python_rate.py` drives both.

use std::{env, ffi::OsString, fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    Bench,
    nats::Nats,
    relays,
    report::{Heading, Report},
    targets::KS,
};

const ROW: &str = "python-rate";
const HERE: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if !bench.wants(ROW) {
        return Ok(());
    }
    eprintln!("{ROW}");
    let program = env::current_exe()?;
    let python = program.with_file_name("../venv/bin/python");
    let package = package(&program.with_file_name("libmirrornet_native.so"))?;
    ensure!(python.exists(), "{ROW} needs {python:?}, which scripts/bench sets up");
    let run = |system: &[OsString]| -> Result<f64> {
        let mut command = Command::new(&python);
        command.arg(Path::new(HERE).join("python_rate.py")).env("PYTHONPATH", package.path());
        command.args([bench.window().to_string(), bench.span.as_secs_f64().to_string()]);
        let output = command.args(system).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?}: {errors}");
        Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
    };

    let nats = Nats::jetstream().await?;
    let mut theirs = Vec::new();
    let mut ours = Vec::new();
    for k in KS {
        ours.push((k, relays::start(k), Vec::new()));
    }
    for _ in 0..bench.runs {
        let (stream, consumer) = nats.leaders().await?;
        let [to, from] = [stream.address, consumer.address].map(|at| at.to_string().into());
        theirs.push(run(&["jetstream".into(), stream.certificate.into(), to, from])?);
        for (_, network, samples) in &mut ours {
            samples.push(run(&["mirror".into(), network.topology().into()])?);
        }
    }
    for (k, _, samples) in &ours {
        let heading = Heading { row: ROW, unit: "msg/s", against: "nats-py on JetStream R3" };
        report.add(heading, *k, None, samples, &theirs);
    }
    Ok(())
}

/// A directory from which Python imports the checkout's package, with `native` as its native half.
fn package(native: &Path) -> Result<TempDir> {
    const NATIVE: &str = "_native.abi3.so";
    ensure!(native.exists(), "{ROW} needs {native:?}, which scripts/bench builds");
    let dir = tempfile::tempdir()?;
    let package = dir.path().join("mirrornet");
    fs::create_dir(&package)?;
    symlink(native, package.join(NATIVE))?;
    for entry in fs::read_dir(Path::new(HERE).join("../../python/mirrornet"))? {
        let entry = entry?;
        if entry.file_name() != NATIVE {
            symlink(entry.path(), package.join(entry.file_name()))?;
        }
    }
    Ok(dir)
}
