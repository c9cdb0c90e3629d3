//! One line of JSON for each verdict, with nothing of any payload.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::SystemTime,
};

use serde::Serialize;

use crate::{decision::Finding, incoming::Incoming};

const VERSION: u8 = 1;
/// A file is set aside when the next record would take it past this, and one such file is kept.
const MAX_FILE: u64 = 32 << 20;
/// The verdicts that are counted. `release` and `discard` are a person's, in any process.
const COUNTED: [&str; 5] = ["pass", "flag", "hold", "reject", "defer"];

/// An agent's audit log. Any number of processes can write to it.
#[derive(Clone, Debug)]
pub(crate) struct AuditLog {
    dir: PathBuf,
    max_file: u64,
    failing: Arc<AtomicBool>,
    counts: Arc<[AtomicU64; COUNTED.len()]>,
}

#[derive(Serialize)]
pub(crate) struct AuditRecord {
    version: u8,
    time: String,
    verdict: &'static str,
    id: String,
    #[serde(flatten)]
    subject: Option<Subject>,
    rules: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Serialize)]
struct Subject {
    from: String,
    to: String,
    tier: &'static str,
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
}

impl AuditRecord {
    pub(crate) fn of(verdict: &'static str, message: &Incoming) -> Self {
        let arrival = message.arrival();
        let subject = Subject {
            from: arrival.sender().to_string(),
            to: arrival.to().to_string(),
            tier: message.tier().as_str(),
            size: arrival.payload().bytes().len(),
            kind: arrival.payload().kind().map(ToString::to_string),
        };
        Self { subject: Some(subject), ..Self::bare(verdict, arrival.id().to_string()) }
    }

    /// A record of a message of which only the id is known.
    pub(crate) fn bare(verdict: &'static str, id: String) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Self { version: VERSION, time, verdict, id, subject: None, rules: Vec::new(), reason: None }
    }

    /// Names the checks, and leaves their words out.
    pub(crate) fn found(self, findings: &[Finding]) -> Self {
        Self { rules: findings.iter().map(|finding| finding.check.clone()).collect(), ..self }
    }

    pub(crate) fn because(self, rule: &str, reason: &str) -> Self {
        Self { rules: vec![rule.into()], reason: Some(reason.into()), ..self }
    }
}

impl AuditLog {
    pub(crate) fn new(state: &Path) -> Self {
        Self {
            dir: state.into(),
            max_file: MAX_FILE,
            failing: Arc::default(),
            counts: Arc::default(),
        }
    }

    /// How many of each verdict this process has given.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        COUNTED.into_iter().zip(self.counts.iter().map(|count| count.load(Ordering::Relaxed)))
    }

    /// A verdict stands even if it cannot be recorded. Only the first of a run of
    /// failures is logged.
    pub(crate) fn write(&self, record: AuditRecord) {
        if let Some(at) = COUNTED.iter().position(|verdict| *verdict == record.verdict) {
            self.counts[at].fetch_add(1, Ordering::Relaxed);
        }
        let result = self.append(&record);
        let was_failing = self.failing.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (result, was_failing) {
            tracing::error!("verdicts are missing from the audit log in {:?}: {error}", self.dir);
        }
    }

    fn append(&self, record: &AuditRecord) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        let path = self.dir.join("audit.jsonl");
        loop {
            let mut file = self.open(&path)?;
            file.lock()?;
            let own = file.metadata()?;
            // Another writer may have set it aside while this one waited for the lock.
            if !fs::metadata(&path).is_ok_and(|named| named.ino() == own.ino()) {
                continue;
            }
            if own.len() == 0 || own.len() + line.len() as u64 <= self.max_file {
                // Half a line, left by a full disk, would spoil the next one too.
                return file
                    .write_all(&line)
                    .or_else(|error| file.set_len(own.len()).and(Err(error)));
            }
            fs::rename(&path, self.dir.join("audit.1.jsonl"))?;
        }
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        let open = || File::options().append(true).create(true).mode(0o600).open(path);
        open().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            open()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_that_share_a_log_keep_it_whole_and_within_two_files() {
        let dir = tempfile::tempdir().unwrap();
        let audit = AuditLog { max_file: 4000, ..AuditLog::new(&dir.path().join("state")) };
        let write = || (0..200).for_each(|n| audit.write(AuditRecord::bare("pass", n.to_string())));
        std::thread::scope(|scope| drop([scope.spawn(write), scope.spawn(write)]));
        audit.write(AuditRecord::bare("discard", "last".into()));
        let read = |name| fs::read_to_string(audit.dir.join(name)).unwrap();
        let older = read("audit.1.jsonl");
        let newer = read("audit.jsonl");
        assert_eq!(fs::read_dir(&audit.dir).unwrap().count(), 2);
        assert!((3800..=4000).contains(&older.len()) && newer.len() <= 4000);
        let ids = (older.lines().chain(newer.lines()))
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].clone());
        assert_eq!(ids.collect::<Vec<_>>().last().unwrap(), "last");
    }
}
