//! Remembers which relays have lied, from one check to the next.
//!
//! A relay that was compromised still is until it has a new key, however it behaves, so liars are
//! known by key and never forgotten.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_common::{Name, PublicKey, Timestamp};

use super::diagnosis::advice_to_retire;
use crate::{
    plan::{CheckPlan, PlannedRelay, PlannedSet},
    report::{Cause, DissentReport, Finding, RelayReport, RelayState},
};

/// On how many senders' rounds a relay must dissent to be a liar. One sender that gives the relays
/// different rounds can make an honest one dissent.
const MIN_SENDERS: usize = 2;

#[derive(Default)]
pub(crate) struct KnownLiars {
    /// The latest lie that each has told about a canary, and when.
    by_canary: BTreeMap<PublicKey, (Timestamp, String)>,
    by_dissent: BTreeSet<PublicKey>,
}

impl KnownLiars {
    /// Remembers the lie that a report shows, or else adds any earlier one to the report.
    pub(super) fn weigh_canary(&mut self, at: Timestamp, key: PublicKey, relay: &mut RelayReport) {
        if relay.observed_state == RelayState::Lying {
            self.by_canary.insert(key, (at, relay.findings[0].text.clone()));
        } else if let Some((at, lie)) = self.by_canary.get(&key) {
            let text = format!("lied at {at}: it {lie}");
            let advice = advice_to_retire(&relay.name);
            // Whatever else is wrong with it, mending that is not enough.
            relay.findings.iter_mut().for_each(|finding| finding.advice.clone_from(&advice));
            relay.findings.insert(0, Finding::new(Cause::LiedEarlier, text, advice));
            relay.state = RelayState::Lying;
        }
    }

    /// Dissent makes a relay a liar only if it is recent, is on several senders' rounds, and does
    /// not condemn a majority, which with at most t liars it cannot truly do. Only that last clears
    /// a relay that dissent has exposed before, and it is the finding that is returned.
    pub(super) fn weigh_dissent(
        &mut self,
        relays: &mut [RelayReport],
        plan: &CheckPlan,
    ) -> Option<Finding> {
        let is_suspect = |relay: &&RelayReport| {
            relay.dissent.as_ref().is_some_and(|dissent| dissent.recent_senders >= MIN_SENDERS)
        };
        let suspects: Vec<Name> =
            relays.iter().filter(is_suspect).map(|it| it.name.clone()).collect();
        let has_suspect_majority = |set: &&PlannedSet| {
            set.relays.iter().filter(|relay| suspects.contains(relay)).count()
                >= set.quorum.majority()
        };
        let cleared = plan.sets.iter().filter(has_suspect_majority).flat_map(|set| &set.relays);
        let cleared: Vec<&Name> = cleared.collect();
        for (relay, PlannedRelay { route, .. }) in relays.iter_mut().zip(&plan.relays) {
            let is_cleared = cleared.contains(&&relay.name);
            if is_cleared {
                self.by_dissent.remove(&route.key);
            } else if suspects.contains(&relay.name) {
                self.by_dissent.insert(route.key);
            }
            let is_liar = self.by_dissent.contains(&route.key);
            if is_liar {
                relay.state = RelayState::Lying;
            }
            let finding = dissent_finding(relay, is_cleared, is_liar);
            relay.findings.extend(finding);
        }
        let text = "the record of dissent condemns a majority, so it is not counted";
        let advice =
            "Look at the senders: two that give the relays different rounds can cause this.";
        (!cleared.is_empty()).then(|| Finding::new(Cause::Dissent, text, advice))
    }
}

fn dissent_finding(relay: &RelayReport, is_cleared: bool, is_liar: bool) -> Option<Finding> {
    let Some(DissentReport { rounds, senders, last, .. }) = &relay.dissent else {
        let text = "was exposed by dissent earlier";
        return is_liar
            .then(|| Finding::new(Cause::LiedEarlier, text, advice_to_retire(&relay.name)));
    };
    let whose = match &senders[..] {
        [sender] => sender.clone(),
        senders => format!("{} senders", senders.len()),
    };
    let rounds = format!("{rounds} round{}", if *rounds == 1 { "" } else { "s" });
    let text = format!("dissented on {rounds} from {whose}, last at {last}");
    let advice = if is_cleared {
        "So did a majority of its set, which points at the senders.".into()
    } else if is_liar {
        advice_to_retire(&relay.name)
    } else if senders.len() < MIN_SENDERS {
        "One sender can make an honest relay dissent, so this alone proves nothing.".into()
    } else {
        "Too little of that is from the last hour to say what it does now. It stays on record \
         until the relay has a new key."
            .into()
    };
    Some(Finding::new(Cause::Dissent, text, advice))
}
