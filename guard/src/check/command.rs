//! One run of a program that checks a message.

use std::{ffi::OsString, io, process::Stdio, sync::Arc};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::{Candidate, Verdict};

/// The most output that is kept. The rest is read and dropped.
const MAX_OUTPUT: u64 = 4096;

/// Gives a run its standard error.
pub(super) type Stderr = fn() -> io::Result<Stdio>;

/// `line` is the program and its arguments.
pub(super) async fn run(line: Arc<[OsString]>, stderr: Stderr, candidate: Candidate) -> Verdict {
    let outcome = ask(&line, stderr, &candidate).await;
    outcome.unwrap_or_else(|error| Verdict::Hold(format!("cannot run {:?}: {error}", line[0])))
}

async fn ask(line: &[OsString], stderr: Stderr, candidate: &Candidate) -> io::Result<Verdict> {
    let payload = candidate.payload();
    let mut group = Group(
        Command::new(&line[0])
            .args(&line[1..])
            .env("MIRROR_FROM", candidate.sender().as_str())
            .env("MIRROR_TO", candidate.to().to_string())
            .env("MIRROR_ID", candidate.id().to_string())
            .env("MIRROR_FORMAT", payload.format().to_string())
            .env("MIRROR_TIER", candidate.tier().as_str())
            .env("MIRROR_KIND", payload.kind().map(ToString::to_string).unwrap_or_default())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr()?)
            .process_group(0)
            .spawn()?,
    );
    let (stdin, stdout) = (group.0.stdin.take(), group.0.stdout.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program need not read its input.
            stdin.write_all(payload.bytes()).await.ok();
        }
    };
    let mut output = Vec::new();
    let collect = async {
        let Some(mut stdout) = stdout else { return Ok(0) };
        (&mut stdout).take(MAX_OUTPUT).read_to_end(&mut output).await?;
        tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await
    };
    tokio::join!(feed, collect).1?;
    let status = group.0.wait().await?;
    if !status.success() {
        return Ok(Verdict::Hold(format!("the check failed ({status})")));
    }
    Ok(verdict(&String::from_utf8_lossy(&output)))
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
struct Group(Child);

impl Drop for Group {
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
