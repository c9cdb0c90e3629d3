//! A check reads one message and gives one verdict.

mod command;

use std::{ffi::OsString, fmt, pin::Pin, process::Stdio, sync::Arc, time::Duration};

use mirrornet_common::{Address, MessageId, Name, Payload, guard::Tier};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// The most runs of one check at once. A blocking run that outlasts its timeout still counts, so a
/// check that hangs cannot use up the threads.
const MAX_RUNS: usize = 16;

/// What a check makes of a message. The first 255 bytes of a reason are kept, and never logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Deliver it.
    Pass,
    /// Deliver it, with this reason among its flags.
    Flag(String),
    /// Keep it in quarantine until someone releases or discards it.
    Hold(String),
    /// Drop it, and tell its sender this reason.
    Reject(String),
}

/// A message that has passed its agent's other rules and is not delivered yet.
#[derive(Clone, Debug)]
pub struct Candidate {
    id: MessageId,
    to: Address,
    payload: Payload,
    tier: Tier,
}

impl Candidate {
    #[doc(hidden)]
    pub fn new(id: MessageId, to: Address, payload: Payload, tier: Tier) -> Self {
        Self { id, to, payload, tier }
    }

    pub fn id(&self) -> &MessageId {
        &self.id
    }

    pub fn sender(&self) -> &Name {
        &self.id.lane.sender
    }

    pub fn to(&self) -> &Address {
        &self.to
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Its effective tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}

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
    Async(Arc<dyn Fn(Candidate) -> Judging + Send + Sync>),
    Blocking(Arc<dyn Fn(&Candidate) -> Verdict + Send + Sync>),
}

type Judging = Pin<Box<dyn Future<Output = Verdict> + Send>>;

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

    /// Like [`command`](Self::command), with each run's standard error from `stderr`.
    #[doc(hidden)]
    pub fn command_with(
        name: &str,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
        stderr: command::Stderr,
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

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the check on one message.
    #[doc(hidden)]
    pub async fn run(&self, candidate: Candidate) -> Verdict {
        let run = async {
            let place = self.runs.clone().acquire_owned().await;
            let task = match self.judge.clone() {
                Judge::Async(judge) => {
                    tokio::spawn(async move { (judge(candidate).await, place).0 })
                }
                Judge::Blocking(judge) => {
                    tokio::task::spawn_blocking(move || (judge(&candidate), place).0)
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
