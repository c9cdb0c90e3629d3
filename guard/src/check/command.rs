//! One run of a program that checks a message.

use std::{collections::BTreeMap, ffi::OsString, future::pending, io, process::Stdio, sync::Arc};

use mirrornet_common::labels::Source;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::verdict::{Candidate, Verdict};

/// The most output that is kept. The rest is read and dropped.
const MAX_OUTPUT: usize = 4096;

/// Gives a run its standard error.
type Stderr = fn() -> io::Result<Stdio>;

/// `line` is the program and its arguments.
pub(super) async fn run(line: Arc<[OsString]>, stderr: Stderr, candidate: Candidate) -> Verdict {
    let outcome = ask(&line, stderr, &candidate).await;
    outcome.unwrap_or_else(|error| Verdict::Hold(format!("cannot run {:?}: {error}", line[0])))
}

async fn ask(line: &[OsString], stderr: Stderr, candidate: &Candidate) -> io::Result<Verdict> {
    let payload = candidate.payload();
    let sources: Vec<&str> = payload.sources().iter().map(Source::name).collect();
    let headers: BTreeMap<&str, &str> = candidate.headers().iter().collect();
    let key = candidate.idempotency_key().map_or("", |key| key.as_str());
    let mut group = ProcessGroup(
        Command::new(&line[0])
            .args(&line[1..])
            .env_remove("MIRROR_CREDENTIALS")
            .env_remove("MIRROR_KEY")
            .env("MIRROR_FROM", candidate.sender().as_str())
            .env("MIRROR_TO", candidate.to().to_string())
            .env("MIRROR_ID", candidate.id().to_string())
            .env("MIRROR_FORMAT", payload.format().to_string())
            .env("MIRROR_TIER", candidate.tier().as_str())
            .env("MIRROR_KIND", payload.kind().map(ToString::to_string).unwrap_or_default())
            .env("MIRROR_SOURCES", serde_json::to_string(&sources)?)
            .env("MIRROR_HEADERS", serde_json::to_string(&headers)?)
            .env("MIRROR_IDEMPOTENCY_KEY", key)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr()?)
            .process_group(0)
            .spawn()?,
    );
    let mut stdin = group.0.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut stdout = group.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // This closes the input once it is written. A program need not read it.
    let feed = async move { stdin.write_all(payload.bytes()).await.ok() };
    let mut output = Vec::new();
    let collect = async {
        let mut chunk = [0; MAX_OUTPUT];
        while let Ok(len @ 1..) = stdout.read(&mut chunk).await {
            keep(&mut output, &chunk[..len]);
        }
    };
    // The pipes do not say when the program ends, since what it leaves running may hold them.
    let status = tokio::select! {
        status = group.0.wait() => status?,
        _ = async { tokio::join!(feed, collect, pending::<()>()) } => unreachable!("it never ends"),
    };
    // All that the program wrote is in the pipe by now, which does not block.
    let mut chunk = [0; MAX_OUTPUT];
    let len = rustix::io::read(&stdout, &mut chunk).unwrap_or(0);
    keep(&mut output, &chunk[..len]);
    if !status.success() {
        return Ok(Verdict::Hold(format!("the check failed ({status})")));
    }
    Ok(verdict(&String::from_utf8_lossy(&output)))
}

fn keep(output: &mut Vec<u8>, more: &[u8]) {
    output.extend(more.iter().take(MAX_OUTPUT - output.len()));
}

fn verdict(output: &str) -> Verdict {
    let line = output.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default();
    let (word, reason) = line.split_once([' ', '\t', ':']).unwrap_or((line, ""));
    let reason = reason.trim().to_owned();
    match word.to_ascii_lowercase().as_str() {
        "pass" => Verdict::Pass,
        "flag" => Verdict::Flag(reason),
        "hold" => Verdict::Hold(reason),
        "reject" => Verdict::Reject(reason),
        _ => Verdict::Hold("the check did not print pass, flag, hold or reject".into()),
    }
}

/// A program that is given up on is ended with all that it started.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_first_word_is_a_verdict() {
        assert_eq!(verdict("\u{feff}PASS\r\n"), Verdict::Pass);
        assert_eq!(verdict("flag: looks odd\r\npass"), Verdict::Flag("looks odd".into()));
        assert_eq!(verdict("reject"), Verdict::Reject(String::new()));
        for unclear in ["", "passed", "ok\npass"] {
            assert!(matches!(verdict(unclear), Verdict::Hold(_)), "{unclear:?}");
        }
    }
}
