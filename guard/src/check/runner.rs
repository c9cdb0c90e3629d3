//! One named check, and running it within its limits.

use std::{ffi::OsString, fmt, io, pin::Pin, process::Stdio, sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{
    command,
    verdict::{Candidate, Verdict},
};

/// The most runs of one check at once. A blocking run that outlasts its timeout still counts, so a
/// check that hangs cannot use up the threads.
const MAX_RUNS: usize = 16;

/// A named check. One that panics, fails or runs out of time holds the message.
#[derive(Clone)]
pub struct Check {
    name: String,
    timeout: Duration,
    judge: Judge,
    runs: Arc<Semaphore>,
}

#[derive(Clone)]
enum Judge {
    Async(Arc<dyn Fn(Candidate) -> PendingVerdict + Send + Sync>),
    Blocking(Arc<dyn Fn(&Candidate) -> Verdict + Send + Sync>),
}

type PendingVerdict = Pin<Box<dyn Future<Output = Verdict> + Send>>;

impl Check {
    /// A check that waits for something, such as a classifier's answer.
    pub fn new<F>(name: &str, judge: impl Fn(Candidate) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        Self::of(name, Judge::Async(Arc::new(move |candidate| Box::pin(judge(candidate)))))
    }

    /// A check that computes or blocks. It runs on a thread of its own.
    pub fn blocking(
        name: &str,
        judge: impl Fn(&Candidate) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        Self::of(name, Judge::Blocking(Arc::new(judge)))
    }

    /// A check that runs a program for each message, with no shell. It gets the payload on standard
    /// input, and must exit 0 with `pass`, `flag`, `hold` or `reject` as the first word of its
    /// output. The rest of that line is the reason.
    pub fn command(
        name: &str,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self::command_with(name, program, args, || Ok(Stdio::inherit()))
    }

    /// Like [`command`](Self::command), but `stderr` is called before each run for the program's
    /// standard error, which is otherwise this process's own.
    pub fn command_with(
        name: &str,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
        stderr: fn() -> io::Result<Stdio>,
    ) -> Self {
        let line: Arc<[OsString]> =
            [program.into()].into_iter().chain(args.into_iter().map(Into::into)).collect();
        Self::new(name, move |candidate| command::run(line.clone(), stderr, candidate))
    }

    /// How long it may take over one message. The default is 10 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The name that the topology, findings and the audit log know it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the check on one message.
    pub(super) async fn run(&self, candidate: Candidate) -> Verdict {
        let run = async {
            let permit = self.runs.clone().acquire_owned().await;
            let task = match self.judge.clone() {
                Judge::Async(judge) => {
                    tokio::spawn(async move { (judge(candidate).await, permit).0 })
                }
                Judge::Blocking(judge) => {
                    tokio::task::spawn_blocking(move || (judge(&candidate), permit).0)
                }
            };
            AbortOnDropHandle::new(task).await
        };
        match tokio::time::timeout(self.timeout, run).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(_)) => Verdict::Hold("the check panicked".into()),
            Err(_) => Verdict::Hold(format!("the check took longer than {:?}", self.timeout)),
        }
    }

    fn of(name: &str, judge: Judge) -> Self {
        let timeout = Duration::from_secs(10);
        let runs = Arc::new(Semaphore::new(MAX_RUNS));
        Self { name: name.into(), timeout, judge, runs }
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Check").field(&self.name).finish()
    }
}
