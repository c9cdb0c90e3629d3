//! The shared-failure check, and its verdict.

use std::fmt;

use mirrornet_common::{MAX_RELAYS, Name, Quorum, RelaySet};
use serde::Serialize;

use crate::{
    Shard, Tolerate, Topology,
    cover::{Cover, union},
    text::{count, list, quoted},
};

/// What is said of a topology whose relays are on loopback.
pub const DEVELOPMENT: &str = "This is a development network: its relays on loopback share one \
                               machine, and whoever breaks into that has them all.";

/// The verdict on a topology. Its numbers are exact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether `worst_case` plus the tolerated crashes is at most `t`, and any previous route set
    /// is safe too.
    pub safe: bool,
    /// Whether a relay that votes is on loopback. The verdict then leaves out the machine that
    /// such relays share.
    pub development: bool,
    /// The number of voting relays.
    pub k: usize,
    /// How many of them may lie or fail.
    pub t: usize,
    pub tolerate: Tolerate,
    /// The most voting relays that `tolerate.groups` groups cover.
    pub worst_case: usize,
    /// Groups that cover that many.
    pub worst_groups: Vec<Culprit>,
    /// The fewest groups that cover a majority.
    pub groups_to_break: usize,
    /// One such combination.
    pub breaking_groups: Vec<Culprit>,
    /// Alternative ways to make an unsafe topology safe.
    pub mends: Vec<String>,
    pub warnings: Vec<String>,
    /// The verdict on the file's `[previous]` route set, which must pass by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<PreviousReport>>,
    /// The `[[set]]` that these fields are of. For a whole topology, that is its weakest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// The verdict on each `[[set]]` of a topology.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<Report>,
}

/// The verdict on the route set that a rotation replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PreviousReport {
    /// When it stops counting, in RFC 3339.
    pub until: String,
    #[serde(flatten)]
    pub report: Report,
}

/// A group in a combination that a [`Report`] names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Culprit {
    /// The group's name, which is free text, or the relay's if it stands alone.
    pub name: String,
    /// Whether this is a `[[group]]` or a shared host, and not a relay as a group of its own.
    pub declared: bool,
    /// Its voting relays.
    pub relays: Vec<String>,
}

impl Topology {
    /// Checks each route set by itself against `[tolerate]`.
    pub fn check(&self) -> Report {
        if !self.is_sharded() {
            return self.shards[0].check();
        }
        let checked = self.shards.iter().map(|it| Report { warnings: Vec::new(), ..it.check() });
        let sets: Vec<_> = checked.collect();
        let strength = |set: &&Report| {
            (set.safe, set.groups_to_break, set.t as isize - set.worst_case as isize)
        };
        let weakest = sets.iter().min_by_key(strength).expect("there is a set").clone();
        Report { sets, warnings: self.warnings.clone(), ..weakest }
    }

    pub(crate) fn is_safe(&self) -> bool {
        self.shards.iter().all(Shard::is_safe)
    }
}

impl Shard {
    /// Checks its current route set against `[tolerate]`, and any previous one by itself.
    pub fn check(&self) -> Report {
        let set = self.name.as_ref().map(Name::to_string);
        let mut report = Report { set, ..self.assess(self.quorum) };
        if !report.safe {
            report.mends = self.mends(&report);
        }
        if let Some(set) = self.previous {
            let mut verdict = Report { warnings: Vec::new(), ..self.assess(set.quorum) };
            if !verdict.safe {
                report.safe = false;
                verdict.mends.push("end it now, with `mirror topology rotate --finish`".into());
            }
            let until = set.until.to_string();
            report.previous = Some(Box::new(PreviousReport { until, report: verdict }));
        }
        report
    }

    /// The verdict alone, which takes one search for each route set.
    fn is_safe(&self) -> bool {
        [self.quorum].into_iter().chain(self.previous.map(|set| set.quorum)).all(|set| {
            let need = set.majority().saturating_sub(self.tolerate.crashes);
            self.cover(set).find(self.tolerate.groups, need).is_none()
        })
    }

    /// The report on any choice of voters, without mends.
    pub(crate) fn assess(&self, quorum: Quorum) -> Report {
        let mut cover = self.cover(quorum);
        let worst_case = cover.most(self.tolerate.groups);
        let breaking = cover.fewest(quorum.majority());
        Report {
            safe: worst_case + self.tolerate.crashes <= quorum.t(),
            development: quorum.members().iter().any(|at| self.relays[at].is_on_loopback()),
            k: quorum.k(),
            t: quorum.t(),
            tolerate: self.tolerate,
            worst_case,
            worst_groups: self.culprits(quorum, &cover.fewest(worst_case)),
            groups_to_break: breaking.len(),
            breaking_groups: self.culprits(quorum, &breaking),
            mends: Vec::new(),
            warnings: self.warnings.clone(),
            previous: None,
            set: None,
            sets: Vec::new(),
        }
    }

    /// The members of each declared group, by their place among the relays.
    pub(crate) fn group_sets(&self) -> Vec<RelaySet> {
        let place = |name: &Name| self.relays.iter().position(|relay| relay.name == *name);
        self.groups.iter().map(|group| group.relays.iter().filter_map(place).collect()).collect()
    }

    pub(crate) fn names(&self, relays: RelaySet) -> Vec<String> {
        relays.iter().map(|relay| self.relays[relay].name.to_string()).collect()
    }

    fn cover(&self, quorum: Quorum) -> Cover {
        Cover::new(quorum.members(), &self.group_sets())
    }

    /// Puts names to the sets that a search chose, in the file's order.
    fn culprits(&self, quorum: Quorum, chosen: &[RelaySet]) -> Vec<Culprit> {
        let mut unnamed = chosen.to_vec();
        let mut culprits = Vec::new();
        for (group, members) in self.groups.iter().zip(self.group_sets()) {
            if let Some(at) = unnamed.iter().position(|&set| set == members & quorum.members()) {
                let relays = self.names(unnamed.swap_remove(at));
                culprits.push(Culprit { name: group.name.clone(), declared: true, relays });
            }
        }
        for name in self.names(union(&unnamed)) {
            culprits.push(Culprit { relays: vec![name.clone()], declared: false, name });
        }
        culprits
    }

    fn mends(&self, report: &Report) -> Vec<String> {
        let Report { k, t, worst_case, tolerate: Tolerate { groups, crashes }, .. } = *report;
        let mut cover = self.cover(self.quorum);
        let mut mends = Vec::new();
        if groups + crashes <= t {
            let shared = report.worst_groups.iter().filter(|group| group.relays.len() > 1);
            mends.push(format!(
                "move at least {} out of {}, until no {} more than {}",
                count(worst_case + crashes - t, "relay"),
                list(shared.map(|group| quoted(&group.name))),
                if groups == 1 {
                    "group holds".to_owned()
                } else {
                    format!("{groups} groups hold")
                },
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
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sets[..] {
            [] => self.write_verdict(f)?,
            [first, rest @ ..] => {
                first.write_verdict(f)?;
                for set in rest {
                    writeln!(f)?;
                    set.write_verdict(f)?;
                }
            }
        }
        if self.development || self.sets.iter().any(|set| set.development) {
            write!(f, "\n{DEVELOPMENT}")?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

impl Report {
    fn write_verdict(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        if !self.mends.is_empty() {
            write!(f, "\nTo mend it, do one of these:")?;
        }
        self.mends.iter().try_for_each(|mend| write!(f, "\n  - {mend}"))?;
        if let Some(PreviousReport { until, report }) = self.previous.as_deref() {
            write!(f, "\nThe previous one, which counts until {until}, is ")?;
            report.write_verdict(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.declared {
            return write!(f, "relay {}", self.name);
        }
        write!(f, "{} ({})", quoted(&self.name), self.relays.join(", "))
    }
}
