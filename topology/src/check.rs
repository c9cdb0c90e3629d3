//! The shared-failure check: can the failure groups that a topology tolerates take a majority?

use std::fmt;

use mirrornet_common::{MAX_RELAYS, Name, Quorum, RelaySet, RouteKind};
use serde::Serialize;

use crate::{
    cover::{Cover, union},
    entries::{Contents, SetEntry, Tolerate},
    error::TopologyError,
    wording::{count, list, quoted},
};

/// What is said of a topology whose relays are on loopback.
pub const DEVELOPMENT_WARNING: &str = "This is a development network: its relays on loopback share one \
                               machine, and whoever breaks into that has them all.";

/// The result of checking a topology. Its numbers are exact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Whether `worst_case` plus the tolerated crashes is at most `t`, and any previous route set
    /// is safe too.
    pub safe: bool,
    /// Whether a relay that votes is on loopback. The check then leaves out the machine that
    /// such relays share.
    pub development: bool,
    /// The number of voting relays.
    pub k: usize,
    /// How many of them may lie or fail.
    pub t: usize,
    /// What the topology says that it must survive.
    pub tolerate: Tolerate,
    /// The most voting relays that `tolerate.groups` groups cover.
    pub worst_case: usize,
    /// Groups that cover that many.
    pub worst_groups: Vec<ReportedGroup>,
    /// The fewest groups that cover a majority.
    pub groups_to_break: usize,
    /// One such combination.
    pub breaking_groups: Vec<ReportedGroup>,
    /// What the set's NATS routes cost it in forward secrecy, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward_secrecy: Option<ForwardSecrecy>,
    /// Alternative ways to make an unsafe topology safe.
    pub mends: Vec<String>,
    /// What looks like an oversight in the file, but is allowed.
    pub warnings: Vec<String>,
    /// The report on the file's `[previous]` route set, which must pass by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<PreviousSetReport>>,
    /// The `[[set]]` that these fields are of. For a whole topology, that is its weakest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// The report on each `[[set]]` of a topology.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<CheckReport>,
}

/// The report on the route set that a rotation replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PreviousSetReport {
    /// When it stops counting, in RFC 3339.
    pub until: String,
    /// The check of that set by itself.
    #[serde(flatten)]
    pub report: CheckReport,
}

/// Sealed mail is forward secret while at most t relays are compromised or still hold their share. A
/// NATS route cannot be made to erase every copy of one, so it always counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ForwardSecrecy {
    /// The voting relays that may keep their shares.
    pub kept_by: Vec<String>,
    /// How many other relays may be compromised. `None` if those alone are more than t.
    pub tolerates: Option<usize>,
}

/// A group in a combination that a [`CheckReport`] names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReportedGroup {
    /// The group's name, which is free text, or the relay's if it stands alone.
    pub name: String,
    /// Whether this is a `[[group]]` or a shared host, and not a relay as a group of its own.
    pub declared: bool,
    /// Its voting relays.
    pub relays: Vec<String>,
}

impl CheckReport {
    /// Checks each route set of a file by itself.
    pub(crate) fn of(file: &Contents) -> Self {
        let sets: Vec<_> = file.sets.iter().map(Self::of_set).collect();
        let strength =
            |set: &&Self| (set.safe, set.groups_to_break, set.t as isize - set.worst_case as isize);
        let weakest = sets.iter().min_by_key(strength).expect("there is a set").clone();
        let sets = if weakest.set.is_some() { sets } else { Vec::new() };
        Self { sets, warnings: file.warnings.clone(), ..weakest }
    }

    /// Checks one entry's current route set, and any previous one by itself. The report has no
    /// warnings, since those are about the whole file.
    pub fn of_set(set: &SetEntry) -> Self {
        let mut report = Self::of_choice(set, set.quorum);
        report.set = set.name().map(Name::to_string);
        if !report.safe {
            report.mends = mends(set, &report);
        }
        if let Some(previous) = set.previous {
            let mut earlier = Self::of_choice(set, previous.quorum);
            if !earlier.safe {
                report.safe = false;
                earlier.mends.push("end it now, with `mirror topology rotate --finish`".into());
            }
            let until = previous.until.to_string();
            report.previous = Some(Box::new(PreviousSetReport { until, report: earlier }));
        }
        report
    }

    /// Checks any choice among an entry's relays, and suggests no mends.
    pub(crate) fn of_choice(set: &SetEntry, quorum: Quorum) -> Self {
        let mut cover = cover(set, quorum);
        let worst_case = cover.most(set.tolerate.groups);
        let breaking = cover.fewest(quorum.majority());
        Self {
            safe: worst_case + set.tolerate.crashes <= quorum.t(),
            development: quorum.members().iter().any(|at| set.relays[at].is_on_loopback()),
            k: quorum.k(),
            t: quorum.t(),
            tolerate: set.tolerate,
            worst_case,
            worst_groups: reported_groups(set, quorum, &cover.fewest(worst_case)),
            groups_to_break: breaking.len(),
            breaking_groups: reported_groups(set, quorum, &breaking),
            forward_secrecy: ForwardSecrecy::of(set, quorum),
            mends: Vec::new(),
            warnings: Vec::new(),
            previous: None,
            set: None,
            sets: Vec::new(),
        }
    }

    fn write_one_set(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { k, t, worst_case, tolerate: Tolerate { groups, crashes }, .. } = *self;
        let safe = worst_case + crashes <= t;
        if let Some(set) = &self.set {
            write!(f, "Set {set} is ")?;
        } else if self.previous.is_some() {
            write!(f, "The current route set is ")?;
        }
        write!(
            f,
            "{}: {} can take {worst_case} of {}",
            if safe { "safe" } else { "unsafe" },
            count(groups, "compromised group"),
            count(k, "voting relay"),
        )?;
        if crashes > 0 {
            write!(f, " with {crashes} more down")?;
        }
        write!(f, ", {} the quorum tolerates {t}", if safe { "and" } else { "but" })?;
        if !self.worst_groups.is_empty() {
            write!(f, "\n  worst case: {}", list(&self.worst_groups))?;
        }
        write!(
            f,
            "\n  a majority falls to {}: {}",
            count(self.groups_to_break, "group"),
            list(&self.breaking_groups)
        )?;
        if let Some(forward_secrecy) = &self.forward_secrecy {
            write!(f, "\n  {forward_secrecy}")?;
        }
        if !self.mends.is_empty() {
            write!(f, "\nTo mend it, do one of these:")?;
        }
        self.mends.iter().try_for_each(|mend| write!(f, "\n  - {mend}"))?;
        if let Some(PreviousSetReport { until, report }) = self.previous.as_deref() {
            write!(f, "\nThe previous one, which counts until {until}, is ")?;
            report.write_one_set(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sets.first().unwrap_or(self).write_one_set(f)?;
        for set in self.sets.iter().skip(1) {
            writeln!(f)?;
            set.write_one_set(f)?;
        }
        if self.development || self.sets.iter().any(|set| set.development) {
            write!(f, "\n{DEVELOPMENT_WARNING}")?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

impl ForwardSecrecy {
    fn of(set: &SetEntry, quorum: Quorum) -> Option<Self> {
        let members = quorum.members().iter();
        let kept_by =
            set.names(members.filter(|&at| set.relays[at].kind == RouteKind::Nats).collect());
        let tolerates = quorum.t().checked_sub(kept_by.len());
        (!kept_by.is_empty()).then_some(Self { kept_by, tolerates })
    }
}

impl fmt::Display for ForwardSecrecy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NATS may keep its shares at {}, so sealed mail ", list(&self.kept_by))?;
        match self.tolerates {
            None => write!(f, "has no forward secrecy"),
            Some(0) => write!(f, "is forward secret only if no other relay is compromised"),
            Some(more) => {
                write!(f, "is forward secret with up to {} compromised", count(more, "other relay"))
            }
        }
    }
}

impl fmt::Display for ReportedGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.declared {
            return write!(f, "relay {}", self.name);
        }
        write!(f, "{} ({})", quoted(&self.name), self.relays.join(", "))
    }
}

/// Fails unless every route set is safe. Passing takes one search for each, and makes no report.
pub(crate) fn require_safe(file: &Contents, origin: &str) -> Result<(), TopologyError> {
    let is_safe = |set: &SetEntry| {
        let previous = set.previous.map(|previous| previous.quorum);
        [set.quorum].into_iter().chain(previous).all(|quorum| {
            let need = quorum.majority().saturating_sub(set.tolerate.crashes);
            cover(set, quorum).find(set.tolerate.groups, need).is_none()
        })
    };
    if file.sets.iter().all(is_safe) {
        return Ok(());
    }
    Err(TopologyError::failed_check(origin, CheckReport::of(file)))
}

fn cover(set: &SetEntry, quorum: Quorum) -> Cover {
    Cover::new(quorum.members(), &set.group_members())
}

/// Puts names to the sets that a search chose, in the file's order.
fn reported_groups(set: &SetEntry, quorum: Quorum, chosen: &[RelaySet]) -> Vec<ReportedGroup> {
    let mut unnamed = chosen.to_vec();
    let mut named = Vec::new();
    for (group, members) in set.groups.iter().zip(set.group_members()) {
        if let Some(at) = unnamed.iter().position(|&chosen| chosen == members & quorum.members()) {
            let relays = set.names(unnamed.swap_remove(at));
            named.push(ReportedGroup { name: group.name.clone(), declared: true, relays });
        }
    }
    for name in set.names(union(&unnamed)) {
        named.push(ReportedGroup { relays: vec![name.clone()], declared: false, name });
    }
    named
}

/// The ways to make an unsafe set safe, any one of which is enough.
fn mends(set: &SetEntry, report: &CheckReport) -> Vec<String> {
    let CheckReport { k, t, worst_case, tolerate: Tolerate { groups, crashes }, .. } = *report;
    let mut cover = cover(set, set.quorum);
    let mut mends = Vec::new();
    if groups + crashes <= t {
        let shared = report.worst_groups.iter().filter(|group| group.relays.len() > 1);
        mends.push(format!(
            "move at least {} out of {}, until no {} more than {}",
            count(worst_case + crashes - t, "relay"),
            list(shared.map(|group| quoted(&group.name))),
            if groups == 1 { "group holds".to_owned() } else { format!("{groups} groups hold") },
            count(t - crashes, "voting relay"),
        ));
    }
    let larger = 2 * (cover.most_with(groups, groups) + crashes) + 1;
    if larger <= MAX_RELAYS {
        let added = larger - k;
        mends.push(format!(
            "add {added} relays that share no group with any other, for k = {larger}"
        ));
    }
    // Give up crashes before groups: a crash delays messages, and a compromise forges them.
    let groups = groups.min(report.groups_to_break - 1);
    let crashes = crashes.min(t - cover.most(groups));
    mends.push(format!(
        "accept less: `groups = {groups}` and `crashes = {crashes}` in [tolerate]{}",
        if groups == 0 { ", which promises nothing once any group is compromised" } else { "" }
    ));
    mends
}
