//! Finds what waits for an address, and has exactly that rejected.
//!
//! A message is in a preview only if t+1 relays of one set list it. One of them is honest, so no
//! minority can widen a purge to mail that is not counted in it, or that is yet to be sent.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mirrornet_common::{
    Address, Keyring, LaneId, LaneKey, Name, PublicKey, RelayIndex, RelaySet, Timestamp,
    frame::{
        backlog::Mailbox,
        query::{Page, Query, Response, WaitingRange},
    },
    protection::{Purge, SigningIdentity},
};
use mirrornet_transport::now;
use rangemap::RangeSet;
use serde::{Serialize, Serializer};

use super::{
    Inspector, LONG_PATIENCE,
    answers::Answers,
    asking::{Failure, Relays},
    error::InspectError,
    results::{RelayAnswer, text},
};

/// How long the other relays get to write a purge once a majority has.
const WRITE_PATIENCE: Duration = Duration::from_secs(3);
/// How many purges a relay is given at a time, so that they share its commits.
const PURGES_AT_ONCE: usize = 32;

/// The messages that [`Agent::purge`](crate::Agent::purge) would reject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PurgePreview {
    /// The address that they wait for.
    #[serde(serialize_with = "text")]
    pub to: Address,
    /// How many there are.
    pub messages: u64,
    /// How many each agent sent.
    #[serde(serialize_with = "by_name")]
    pub senders: BTreeMap<Name, u64>,
    /// False if more may be waiting, since too few relays have answered or agree, or they are in over
    /// 200,000 ranges.
    pub complete: bool,
    /// Every relay that was asked.
    pub relays: Vec<RelayAnswer>,
    #[serde(skip)]
    mailboxes: BTreeMap<Mailbox, Vec<(LaneId, Range<u64>)>>,
    /// When the last of them expires, or later.
    #[serde(skip)]
    until: Timestamp,
}

/// A purge that a majority of relays has on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Purged {
    /// The address that was purged.
    #[serde(serialize_with = "text")]
    pub to: Address,
    /// How many messages the preview had. Some may have been delivered since.
    pub messages: u64,
    /// Every relay that was asked. One that has a problem may keep its copies until the
    /// address is next read.
    pub relays: Vec<RelayAnswer>,
}

impl Inspector {
    pub(crate) async fn preview_purge(
        &self,
        to: Address,
        from: Option<Name>,
    ) -> Result<PurgePreview, InspectError> {
        self.check_listed(&[&to.agent]).await?;
        self.check_right().await?;
        let relays = &self.relays(Some(&to.agent));
        let query = |after| Query::Ranges { to: to.clone(), from: from.clone(), after };
        let page = |response| match response {
            Response::Ranges(page) => Some(page),
            _ => None,
        };
        let answers = relays.gather(LONG_PATIENCE, |relay| relays.list(relay, query, page)).await?;
        let preview = preview(&answers, &to, from.as_ref(), now().wall);
        // An agent that has left the topology may still have mail waiting.
        if preview.messages == 0 {
            self.check_listed(&Vec::from_iter(&from)).await?;
        }
        Ok(preview)
    }

    pub(crate) async fn purge(&self, preview: &PurgePreview) -> Result<Purged, InspectError> {
        self.check_right().await?;
        let purges = self.sign(preview);
        let relays = &self.relays(Some(&preview.to.agent));
        let unconfirmed = |error| InspectError::PurgeUnconfirmed(Box::new(error));
        let answers =
            relays.gather(WRITE_PATIENCE, |relay| hand_over(relays, relay, &purges)).await;
        let answers = answers.map_err(unconfirmed)?;
        if !answers.has_majorities(|()| true) {
            return Err(unconfirmed(InspectError::NoQuorum(answers.relays())));
        }
        Ok(Purged { to: preview.to.clone(), messages: preview.messages, relays: answers.relays() })
    }

    /// Before it refuses, it lets the relays hand over any newer topology.
    async fn check_right(&self) -> Result<(), InspectError> {
        let may_purge = || self.network().policy.rights(&self.name).may_purge;
        if !may_purge() {
            tokio::time::timeout(LONG_PATIENCE, self.links.settled()).await.ok();
        }
        may_purge().then_some(()).ok_or_else(|| InspectError::MayNotPurge(self.name.clone()))
    }

    fn sign(&self, preview: &PurgePreview) -> Vec<Arc<Purge>> {
        let network = self.network();
        let mut earlier = self.key_files.secrets();
        let keys = Keyring { current: earlier.remove(0), earlier };
        let identity = SigningIdentity::new(&keys, rand::random());
        let purges = preview.mailboxes.iter().flat_map(|(mailbox, ranges)| {
            Purge::covering(&identity, &network, &self.name, mailbox, ranges, preview.until)
        });
        purges.map(Arc::new).collect()
    }
}

/// Gives a relay every purge, and waits until it has them on disk.
async fn hand_over(
    relays: &Relays<'_>,
    relay: PublicKey,
    purges: &[Arc<Purge>],
) -> Result<(), Failure> {
    for some in purges.chunks(PURGES_AT_ONCE) {
        let mut writing = FuturesUnordered::new();
        for purge in some {
            writing.push(relays.ask(relay, Query::Purge(purge.clone())));
        }
        while let Some(response) = writing.next().await {
            (response? == Response::Purged).then_some(()).ok_or_else(Failure::out_of_place)?;
        }
    }
    Ok(())
}

fn preview(
    answers: &Answers<Page<WaitingRange, u64>>,
    to: &Address,
    from: Option<&Name>,
    now: Timestamp,
) -> PurgePreview {
    let mut preview = PurgePreview {
        to: to.clone(),
        messages: 0,
        senders: BTreeMap::new(),
        complete: answers.has_majorities(|list| list.next.is_none()),
        relays: answers.relays(),
        mailboxes: BTreeMap::new(),
        until: now,
    };
    let Some(home) = answers.home_of(&to.agent) else { return preview };
    let mut lanes: BTreeMap<&LaneKey, BTreeMap<RelayIndex, RangeSet<u64>>> = BTreeMap::new();
    for relay in home.sets().members().iter() {
        let listed = answers.of(home, relay).into_iter().flat_map(|list| &list.rows);
        let wanted = listed
            .filter(|it| !it.numbers.is_empty() && from.is_none_or(|from| *from == it.lane.sender));
        for range in wanted {
            lanes
                .entry(&range.lane)
                .or_default()
                .entry(relay)
                .or_default()
                .insert(range.numbers.clone());
            // A liar can only have the purge kept for longer.
            preview.until = preview.until.max(range.expires_at);
        }
    }
    preview.until = preview.until.min(now + home.limits.max_ttl + home.limits.max_skew);
    let answered = answers.matching(home, |_| true);
    for (lane, listed) in lanes {
        for (numbers, listing) in pieces(&listed) {
            if !home.sets().is_met_by(listing) {
                preview.complete &= home.sets().iter().all(|set| set.is_met_by(answered - listing));
                continue;
            }
            preview.messages += numbers.end - numbers.start;
            *preview.senders.entry(lane.sender.clone()).or_default() += numbers.end - numbers.start;
            let mailbox = Mailbox { to: to.clone(), from: lane.sender.clone() };
            let ranges = preview.mailboxes.entry(mailbox).or_default();
            match ranges.last_mut() {
                Some((id, last)) if *id == lane.id && last.end == numbers.start => {
                    last.end = numbers.end
                }
                _ => ranges.push((lane.id, numbers)),
            }
        }
    }
    preview
}

/// Cuts a lane's numbers into ranges, each with the relays that list it.
fn pieces(listed: &BTreeMap<RelayIndex, RangeSet<u64>>) -> Vec<(Range<u64>, RelaySet)> {
    let mut edges = Vec::new();
    for (&relay, ranges) in listed {
        edges.extend(ranges.iter().flat_map(|range| [(range.start, relay), (range.end, relay)]));
    }
    edges.sort_unstable();
    let mut pieces = Vec::new();
    let mut listing = RelaySet::EMPTY;
    let mut start = 0;
    for (number, relay) in edges {
        if start < number && !listing.is_empty() {
            pieces.push((start..number, listing));
        }
        start = number;
        if !listing.remove(relay) {
            listing.insert(relay);
        }
    }
    pieces
}

fn by_name<S: Serializer>(counts: &BTreeMap<Name, u64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|(name, count)| (name.as_str(), count)))
}
