//! Overlaps: the time after a change for which the previous route set or home still counts.

use std::time::Duration;

use mirrornet_common::Timestamp;
use mirrornet_topology::{AgentEntry, Draft, Rotation, Topology, wording};
use mirrornet_transport::now;

use crate::Name;
use crate::cli::failure::{Failure, Result};

/// An overlap that outlasts all mail, whatever its ttl, from senders that take a change within an
/// hour.
pub(crate) fn default_overlap(topology: &Topology) -> Duration {
    topology.limits().max_ttl + topology.limits().max_skew + Duration::from_secs(60 * 60)
}

/// The first whole second that is at least `span` away, since a topology keeps no fractions.
pub(crate) fn from_now(span: Duration) -> Timestamp {
    Timestamp((now().wall + span).0.next_multiple_of(1000))
}

pub(crate) fn is_over(deadline: Timestamp) -> bool {
    deadline <= now().wall
}

/// The set that an agent is still moving from, and until when.
pub(crate) fn previous_home(agent: &AgentEntry) -> Option<(&Name, Timestamp)> {
    let previous = agent.previous_home.as_ref().filter(|previous| !is_over(previous.until))?;
    Some((&previous.set, previous.until))
}

/// Drops the previous homes whose deadlines have passed, which would stand in a rotation's way.
pub(crate) fn end_lapsed_moves(draft: &mut Draft) {
    draft.end_moves(|agent| previous_home(agent).is_none());
}

/// Writes a rotation into the draft, with an overlap that lasts `until` then. A route set can have
/// only one previous set, so this fails during the overlap of an earlier rotation.
pub(crate) fn write_rotation(
    draft: &mut Draft,
    rotation: &Rotation,
    until: Option<Timestamp>,
) -> Result {
    let earlier = draft.topology().set(rotation.set.as_ref())?.previous_until();
    if let Some(earlier) = earlier.filter(|&earlier| !is_over(earlier)) {
        let retired = wording::list(&rotation.retired);
        return Err(Failure::usage(format!(
            "cannot retire {retired} yet: the route set before the last rotation counts until \
             {earlier}, and there can be only one previous set"
        ))
        .note(
            "Wait, or end that overlap with `mirror topology rotate --finish`. Mail from before \
             that rotation then counts the relays that joined as failed.",
        ));
    }
    end_lapsed_moves(draft);
    Ok(draft.rotate(rotation, until)?)
}
