//! All of an agent's checks, and what follows from their verdicts together.
//!
//! Each reads one message and gives one verdict. The `runner` has the [`Check`] type, which wraps a
//! function or a `command`. To add one that a topology can name, see `builtin`.

mod builtin;
mod command;
mod runner;
mod verdict;

use std::time::Duration;

use mirrornet_common::{Name, policy::Rules, wire::clip};

pub use self::{
    builtin::BUILTIN_CHECKS,
    runner::Check,
    verdict::{Candidate, Verdict},
};
use crate::{
    decision::{Finding, Refusal},
    incoming::Incoming,
};

/// A built-in check always finishes, so this only has to outlast the largest message on a busy
/// machine.
const BUILTIN_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct CheckSet {
    /// These run if the topology names them.
    builtin: Vec<Check>,
    /// The process supplied these. They all run, whether or not the topology names them.
    pub(crate) supplied: Vec<Check>,
}

/// The gravest verdict on a message.
pub(crate) enum Gravest {
    /// It can be delivered, with any flags.
    Pass,
    Hold,
    Reject(Refusal),
}

impl CheckSet {
    pub(crate) fn new(supplied: Vec<Check>) -> Self {
        let builtin = BUILTIN_CHECKS.iter().map(|&(name, judge)| {
            let judge = move |message: &Candidate| builtin::judge_message(message, judge);
            Check::blocking(name, judge).timeout(BUILTIN_TIMEOUT)
        });
        Self { builtin: builtin.collect(), supplied }
    }

    /// Fails if the topology names a check for `agent` that this process does not have.
    pub(crate) fn ensure_present(&self, agent: &Name, rules: &Rules) -> Result<(), String> {
        let is_missing = |name| find(&self.builtin, name).or(find(&self.supplied, name)).is_none();
        let Some(name) = named(rules).find(|name| is_missing(*name)) else { return Ok(()) };
        let builtin: Vec<&str> = self.builtin.iter().map(Check::name).collect();
        Err(format!(
            "the topology has {agent} run the check {name}, which this process was not given and \
             which is not built in ({})",
            builtin.join(", ")
        ))
    }

    /// Runs the checks in turn until one rejects the message, and adds their findings to it.
    pub(crate) async fn run(&self, rules: &Rules, message: &mut Incoming) -> Gravest {
        let candidate = Candidate::of(message);
        let mut findings = Vec::new();
        let mut must_hold = false;
        for (name, check) in self.due(rules) {
            let verdict = match check {
                Some(check) => check.run(candidate.clone()).await,
                None => Verdict::Hold("this process was not given that check".into()),
            };
            must_hold |= matches!(verdict, Verdict::Hold(_));
            match verdict {
                Verdict::Pass => {}
                Verdict::Flag(why) | Verdict::Hold(why) => findings.push(Finding::new(name, &why)),
                Verdict::Reject(detail) => {
                    let refusal = Refusal::new(name, format!("it failed the check {name}"));
                    return Gravest::Reject(Refusal { detail: clip(&detail).into(), ..refusal });
                }
            }
        }
        if let Some(quarantine) = &rules.quarantine {
            must_hold |= quarantine.hold_flagged && !findings.is_empty();
            if Some(message.tier()) <= quarantine.hold_up_to {
                let why = format!("{} messages wait for approval", message.tier());
                findings.push(Finding::new("hold_up_to", &why));
                must_hold = true;
            }
        }
        message.findings = findings;
        if must_hold { Gravest::Hold } else { Gravest::Pass }
    }

    /// The checks to run, in order, with `None` for one that is named and missing. A supplied check
    /// runs beside a built-in one of its name, and never in its place.
    fn due<'a>(&'a self, rules: &'a Rules) -> Vec<(&'a str, Option<&'a Check>)> {
        named(rules)
            .map(|name| (name, find(&self.builtin, name)))
            .filter(|&(name, builtin)| builtin.is_some() || find(&self.supplied, name).is_none())
            .chain(self.supplied.iter().map(|check| (check.name(), Some(check))))
            .collect()
    }
}

/// The checks that the topology asks for.
fn named(rules: &Rules) -> impl Iterator<Item = &str> {
    rules.quarantine.iter().flat_map(|quarantine| &quarantine.checks).map(Name::as_str)
}

fn find<'a>(checks: &'a [Check], name: &str) -> Option<&'a Check> {
    checks.iter().find(|check| check.name() == name)
}
