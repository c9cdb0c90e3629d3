//! Puts what a check saw of each relay together into a report, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_common::{Name, PublicKey, Timestamp};

use crate::{
    Backlog, Cause, Dissent, Finding, RelayReport, Report, SetReport, State,
    compare::compare,
    diagnosis::{Observation, Terms, retire},
    roster::{Member, Roster, Set},
};

/// One sender that gives the relays different rounds can make an honest one dissent.
const CORROBORATED: usize = 2;
const MISSING: &str = "lacks mail that waits at the other relays, and counts as failed for it";
const AWAIT_MAIL: &str = "It was emptied, restored, replaced or away. It counts again once that mail \
                          is read or has expired: run its receivers before you stop another relay.";

/// Judges check after check, and remembers who has lied. A relay that was compromised still is
/// until it has a new key, however it behaves, so liars are known by key and never forgotten.
#[derive(Default)]
pub(crate) struct Judge {
    /// The latest lie that each has told about a canary.
    lies: BTreeMap<PublicKey, (Timestamp, String)>,
    /// Those that dissent has exposed.
    exposed: BTreeSet<PublicKey>,
}

/// What was seen of each of a roster's members, and what is on record against it.
pub(crate) struct Evidence {
    pub at: Timestamp,
    pub observed: Vec<Observation>,
    pub lacks_mail: Vec<bool>,
    pub dissent: Vec<Option<Dissent>>,
}

impl Judge {
    pub(crate) fn report(&mut self, roster: &Roster, evidence: Evidence, terms: &Terms) -> Report {
        let Evidence { at, observed, lacks_mail, dissent } = evidence;
        let each = roster.members.iter().zip(&observed).zip(dissent);
        let mut relays: Vec<_> = each
            .map(|((member, observed), dissent)| self.relay(at, member, observed, dissent, terms))
            .collect();
        let mut findings = compare(&mut relays, &observed, roster.revision);
        findings.extend(self.weigh_dissent(&mut relays, roster));
        for (relay, lacks_mail) in relays.iter_mut().zip(lacks_mail) {
            if lacks_mail && relay.state.is_working() {
                relay.state = State::Incomplete;
                relay.findings.insert(0, Finding::new(Cause::MissingMail, MISSING, AWAIT_MAIL));
            }
        }

        let sets: Vec<_> = roster.sets.iter().map(|set| margin(set, roster, &relays)).collect();
        if sets.iter().any(|set| !set.safe) {
            let text = "the topology fails its shared-failure check";
            let advice = "`mirror topology check` says how to mend it.";
            findings.push(Finding::new(Cause::Unsafe, text, advice));
        }
        let current = sets.iter().filter(|set| !set.previous);
        let faults_left = current.map(|set| set.faults_left).min().flatten();
        Report {
            version: 1,
            at,
            network: roster.network.clone(),
            agent: roster.agent.clone(),
            revision: roster.revision,
            healthy: faults_left.is_some(),
            faults_left,
            sets,
            relays,
            findings,
        }
    }

    fn relay(
        &mut self,
        at: Timestamp,
        member: &Member,
        observed: &Observation,
        dissent: Option<Dissent>,
        terms: &Terms,
    ) -> RelayReport {
        let route = &member.route;
        let contact = observed.contact.as_ref();
        let (shown, mut findings) = observed.diagnose(member, terms);
        if shown == State::Lying {
            self.lies.insert(route.key, (at, findings[0].text.clone()));
        } else if let Some((at, lie)) = self.lies.get(&route.key) {
            let text = format!("lied at {at}: it {lie}");
            let advice = retire(route.name.as_str());
            // Whatever else ails it, mending it is not the cure.
            findings.iter_mut().for_each(|finding| finding.advice.clone_from(&advice));
            findings.insert(0, Finding::new(Cause::LiedEarlier, text, advice));
        }
        RelayReport {
            name: route.name.clone(),
            address: route.address.clone(),
            role: member.role,
            state: if self.lies.contains_key(&route.key) { State::Lying } else { shown },
            shown,
            via: contact.map(|contact| contact.via.label()),
            round_trip_ms: observed.seen.round_trip.map(|took| took.as_micros() as f64 / 1e3),
            software: contact.map(|contact| contact.software.clone()),
            clock_offset_ms: observed.clock().map(|clock| clock.millis),
            revision: contact.and_then(|contact| contact.revision).filter(|&it| it > 0),
            backlog: observed.seen.backlog.as_ref().map(|it| Backlog {
                to_rounds: it.to.map(|held| held.rounds),
                to_bytes: it.to.map(|held| held.bytes),
                from_rounds: it.from.map(|held| held.rounds),
                from_bytes: it.from.map(|held| held.bytes),
                full_percent: it.full_percent,
            }),
            dissent,
            findings,
        }
    }

    /// Dissent makes a relay a liar only if it is recent, is on several senders' rounds, and does not
    /// condemn a majority, which with at most t liars it cannot truly do. Only that last
    /// clears a relay that was exposed before.
    fn weigh_dissent(&mut self, relays: &mut [RelayReport], roster: &Roster) -> Option<Finding> {
        let is_exposed = |relay: &&RelayReport| {
            relay.dissent.as_ref().is_some_and(|dissent| dissent.recent_senders >= CORROBORATED)
        };
        let exposed: Vec<Name> =
            relays.iter().filter(is_exposed).map(|it| it.name.clone()).collect();
        let is_false = |set: &&Set| {
            set.relays.iter().filter(|relay| exposed.contains(relay)).count()
                >= set.quorum.majority()
        };
        let framed: Vec<&Name> =
            roster.sets.iter().filter(is_false).flat_map(|set| &set.relays).collect();
        for (relay, Member { route, .. }) in relays.iter_mut().zip(&roster.members) {
            if framed.contains(&&relay.name) {
                self.exposed.remove(&route.key);
            } else if exposed.contains(&relay.name) {
                self.exposed.insert(route.key);
            }
            let is_liar = self.exposed.contains(&route.key);
            if is_liar {
                relay.state = State::Lying;
            }
            let Some(Dissent { rounds, senders, last, .. }) = &relay.dissent else {
                let text = "was exposed by dissent earlier";
                let advice = retire(relay.name.as_str());
                relay
                    .findings
                    .extend(is_liar.then(|| Finding::new(Cause::LiedEarlier, text, advice)));
                continue;
            };
            let whose = match &senders[..] {
                [sender] => sender.clone(),
                senders => format!("{} senders", senders.len()),
            };
            let rounds = format!("{rounds} round{}", if *rounds == 1 { "" } else { "s" });
            let text = format!("dissented on {rounds} from {whose}, last at {last}");
            let advice = if framed.contains(&&relay.name) {
                "So did a majority of its set, which points at the senders.".into()
            } else if is_liar {
                retire(relay.name.as_str())
            } else if senders.len() < CORROBORATED {
                "One sender can make an honest relay dissent, so this alone proves nothing.".into()
            } else {
                "Too little of that is from the last hour to say what it does now. It stays on \
             record until the relay has a new key."
                    .into()
            };
            relay.findings.push(Finding::new(Cause::Dissent, text, advice));
        }
        let text = "the record of dissent condemns a majority, so it is not counted";
        let advice =
            "Look at the senders: two that give the relays different rounds can cause this.";
        (!framed.is_empty()).then(|| Finding::new(Cause::Dissent, text, advice))
    }
}

fn margin(set: &Set, roster: &Roster, relays: &[RelayReport]) -> SetReport {
    let working = relays.iter().filter(|it| it.state.is_working() && set.relays.contains(&it.name));
    let working: Vec<_> = working.map(|relay| &relay.name).collect();
    let faults_left = working.len().checked_sub(set.quorum.majority());
    let breaking = roster.groups.iter().filter(|group| {
        let taken = working.iter().filter(|relay| group.relays.contains(relay)).count();
        faults_left.is_some_and(|left| taken > left)
    });
    SetReport {
        name: set.name.as_ref().map(Name::to_string),
        previous: set.is_previous,
        k: set.quorum.k(),
        majority: set.quorum.majority(),
        working: working.len(),
        healthy: faults_left.is_some(),
        faults_left,
        safe: set.is_safe,
        relays: set.relays.iter().map(Name::to_string).collect(),
        breaking_groups: breaking.map(|group| group.name.clone()).collect(),
    }
}

#[cfg(test)]
mod tests;
